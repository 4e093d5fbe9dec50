"""What a model foresees for one patient under one course of doses. Each kind has its own."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tcd_fast.cohort.history import History
from tcd_fast.forecast.drawer import Job
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.model.calibration import Ratio

ROUND_STRIATUM = (slice(29, 58), slice(26, 65))  # Rows and columns.


class Trajectory(NamedTuple):
    """MEASURES at each of `months` after the latest scan, with their 90% intervals."""

    months: np.ndarray
    expected: Matrix  # (months, 5)
    low: Matrix
    high: Matrix


class Prospect(ABC):
    """Months count from the latest scan. Images are (14, 109, 91) uptake ratios."""

    history: History
    trajectory: Trajectory
    present: Image  # What change is measured from: month 0, without noise if the model can tell.

    @abstractmethod
    def expected(self, month: int) -> Image: ...

    @abstractmethod
    def anchor(self, month: int) -> Image | None:
        """The expected image without any U-Net, if the model has one."""

    @abstractmethod
    def ratios(self, month: int) -> dict[str, Ratio]: ...

    @abstractmethod
    def job(self, month: int, number: int, seed: int, stream: str) -> Job:
        """A draw's randomness follows from its `number`, the `seed` and the patient's `stream`."""

    @abstractmethod
    def drawn_ratios(self, count: int, seed: int, stream: str) -> Matrix | None:
        """(count, 61, 5), by month: those of the first draws, if they are known undrawn."""

    @abstractmethod
    def flags(self, month: int) -> list[str]:
        """How the doses, the covariates or the horizon lie outside the training range."""


def copied_share(trust: float) -> Image:
    """(109, 91): how far an image leans on the patient's own scan, which is 1 − `trust`.

    A copy is noisy, so away from the striatum the model counts double.
    """
    share = np.full(grid.PLANE, max(1 - 2 * trust, 0), np.float32)
    share[ROUND_STRIATUM] = 1 - trust
    return ndimage.gaussian_filter(share, 2)
