"""One split of a cohort, held on the training device and served as single slices."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tcd_fast.data import grid
from tcd_fast.data.cohort import Arrays
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.training.augmentation import FILL_QUANTILE


class Batch(NamedTuple):
    planes: Tensor  # (N, K, H, W): see Forecaster.
    target: Tensor  # (N, 1, H, W)
    weights: Tensor  # (N, 1, H, W)
    doses: Tensor  # (N, 12)
    fill: Tensor  # (N,)


@dataclass
class Slices:
    screening: Tensor
    followup: Tensor
    weights: Tensor
    doses: Tensor
    fill: Tensor
    anchors: Tensor | None = None

    @classmethod
    def of(cls, arrays: Arrays, device: torch.device) -> Self:
        fill = np.array([np.quantile(scan.astype("f"), FILL_QUANTILE) for scan in arrays.screening])
        parts = (arrays.screening, arrays.followup, arrays.weights, arrays.doses, fill)
        return cls(*(torch.from_numpy(part).to(device) for part in parts))

    def __len__(self) -> int:
        return len(self.doses) * grid.SLICES

    def batch(self, model: Forecaster, indices: Tensor) -> Batch:
        patients, slices = indices // grid.SLICES, indices % grid.SLICES
        return Batch(
            model.planes(self.screening, self.anchors, patients, slices),
            self.followup[patients, slices][:, None].float(),
            self.weights[patients][:, None],
            self.doses[patients],
            self.fill[patients],
        )
