"""The mean image: the part of a forecast that is fitted without the U-Net."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tcd_fast.cohort.pairs import Conditioning
from tcd_fast.formats import grid
from tcd_fast.model.association import Association


class Fit(NamedTuple):
    means: Tensor  # (P, 14, H, W): each training patient's mean image, as if they were new.
    covariance: Tensor  # (14, 14): that of the follow-ups' residuals about it, between slices.


class MeanImage(nn.Module, ABC):
    """Maps what P patients' forecasts are conditioned on to (P, 14, H, W) uptake ratios."""

    @abstractmethod
    def forward(self, given: Conditioning[Tensor]) -> Tensor: ...

    @abstractmethod
    def fit(self, given: Conditioning[Tensor], followup: Tensor, weights: Tensor) -> Fit:
        """From the training patients, whose ROI `weights` are (P, H, W)."""

    @abstractmethod
    def cohort_mean(self) -> Tensor:
        """(14, H, W): the mean image of a patient of whom nothing is known."""

    def association(self) -> Association | None:
        return None


class FlatMean(MeanImage):
    """The publication's model has no mean image. This one is level, and learns nothing."""

    def __init__(self, level: float) -> None:
        super().__init__()
        self.level = nn.Buffer(torch.tensor(level), persistent=False)

    def forward(self, given: Conditioning[Tensor]) -> Tensor:
        return self.cohort_mean().expand(len(given), -1, -1, -1)

    def fit(self, given: Conditioning[Tensor], followup: Tensor, weights: Tensor) -> Fit:
        return Fit(self(given), torch.eye(grid.SLICES).to(self.level))

    def cohort_mean(self) -> Tensor:
        return self.level.expand(grid.SLICES, *grid.PLANE)
