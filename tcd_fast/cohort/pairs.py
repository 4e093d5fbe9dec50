"""The publication's view of patients: one scan, twelve doses, and the scan a year later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tcd_fast.cohort.history import History
from tcd_fast.doses.course import MONTHS
from tcd_fast.formats import grid


@dataclass(frozen=True)
class Conditioning[Array: Any]:
    """What a one-year model is given, for P patients. Indexing it picks patients.

    Its arrays are NumPy's or PyTorch's.
    """

    screening: Array  # (P, 18, 109, 91) uptake ratios.
    doses: Array  # (P, 12) monthly LEDD in mg a day.

    @staticmethod
    def of(patients: Sequence[History]) -> "Conditioning[np.ndarray]":
        doses = np.array([patient.doses[:MONTHS] for patient in patients], np.float32)
        return Conditioning(np.stack([patient.scan(0) for patient in patients]), doses)

    def map[Other: Any](self, change: Callable[[Array], Other]) -> "Conditioning[Other]":
        return Conditioning(change(self.screening), change(self.doses))

    def __getitem__(self, patients: object) -> "Conditioning[Array]":
        return self.map(lambda array: array[patients])

    def __len__(self) -> int:
        return len(self.screening)


@dataclass(frozen=True)
class Pairs:
    given: Conditioning[np.ndarray]
    followup: np.ndarray  # (P, 14, 109, 91)
    weights: np.ndarray  # (P, 109, 91)

    @classmethod
    def of(cls, patients: Sequence[History]) -> Self:
        """Each patient's first two scans."""
        followup = np.stack([patient.scan(1)[grid.CORE] for patient in patients])
        return cls(Conditioning.of(patients), followup, np.stack([p.weights for p in patients]))
