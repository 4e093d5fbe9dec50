"""How uptake ratios are coded for the U-Net: as the image itself, or as a residual about the mean.

diffused = (image − origin) / unit, padded to the canvas
"""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tcd_fast.formats import grid
from tcd_fast.model.config import Config

NEIGHBOURS = 2 * grid.MARGIN + 1  # A slice and those below and above it.


class Coding(nn.Module, ABC):
    """A slice is forecast from its *planes*: `plane_count` images in uptake ratios."""

    plane_count: int

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.canvas, self.max_ratio = config.canvas, config.max_ratio
        self.top, self.left = ((a - b) // 2 for a, b in zip(config.canvas, grid.PLANE, strict=True))

    @abstractmethod
    def conditions(self, planes: Tensor) -> Tensor:
        """The U-Net's inputs beside the noisy image, (N, plane_count, *canvas)."""

    @abstractmethod
    def origin_and_unit(self, planes: Tensor) -> tuple[Tensor | float, Tensor | float]: ...

    def grained(self, noise: Tensor, code: Tensor) -> Tensor:
        """The forward process's noise, from white noise (N, 1, *canvas) and each slice's code."""
        return noise

    def shape_noise(self, noise: Tensor, code: Tensor) -> Tensor:
        """A draw's starting noise, from white noise (14, 1, *canvas) and the patient's code."""
        return noise

    def gate(self, signal: Tensor, alpha: Tensor) -> Tensor:
        """What the U-Net is shown of the noisy image, or of the code, at signal level α."""
        return signal

    def encode(self, images: Tensor, planes: Tensor) -> Tensor:
        """Uptake ratios (N, C, 109, 91) to the diffused quantity on the canvas."""
        origin, unit = self.origin_and_unit(planes)
        return self.pad((images - origin) / unit)

    def decode(self, encoded: Tensor, planes: Tensor) -> Tensor:
        """The inverse of `encode`. Uptake is never negative."""
        origin, unit = self.origin_and_unit(planes)
        rows, columns = grid.PLANE
        cropped = encoded.narrow(2, self.top, rows).narrow(3, self.left, columns)
        return (origin + unit * cropped).clamp(min=0)

    def pad(self, images: Tensor) -> Tensor:
        """Edges repeat outwards, which draws no artificial border."""
        rows, columns = (a - b for a, b in zip(self.canvas, grid.PLANE, strict=True))
        return F.pad(
            images, (self.left, columns - self.left, self.top, rows - self.top), "replicate"
        )


class ScanCoding(Coding):
    """For one-year models, whose planes are cut from the screening scan."""

    @abstractmethod
    def planes(
        self, screening: Tensor, means: Tensor, cohort: Tensor, patients: Tensor, slices: Tensor
    ) -> Tensor:
        """(N, plane_count, H, W) for N (patient, slice) pairs.

        They are cut from (P, 18, H, W) scans, their mean images, and the cohort's.
        """

    @abstractmethod
    def fit(self, covariance: Tensor) -> None:
        """Takes the covariance between slices of the residuals about the mean image."""


class ImageCoding(ScanCoding):
    """The publication's: ratios from 0 to `max_ratio` become −1 to 1, given the screening slice."""

    plane_count = 1

    def planes(
        self, screening: Tensor, means: Tensor, cohort: Tensor, patients: Tensor, slices: Tensor
    ) -> Tensor:
        return screening[patients, slices + grid.MARGIN][:, None].float()

    def conditions(self, planes: Tensor) -> Tensor:
        return self.encode(planes, planes)

    def origin_and_unit(self, planes: Tensor) -> tuple[float, float]:
        return self.max_ratio / 2, self.max_ratio / 2

    def fit(self, covariance: Tensor) -> None:
        """Its scale is fixed."""


class ResidualCoding(ScanCoding):
    """The difference from the mean image, in units of its spread among the training patients.

    The planes are five screening slices, the patient's mean image, and the cohort's.
    """

    plane_count = NEIGHBOURS + 2

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.spread = nn.Buffer(torch.ones(()))  # The residuals' root mean square.
        # A Cholesky factor of the residuals' correlation between slices.
        self.slice_mixing = nn.Buffer(torch.eye(grid.SLICES))

    def planes(
        self, screening: Tensor, means: Tensor, cohort: Tensor, patients: Tensor, slices: Tensor
    ) -> Tensor:
        near = slices[:, None] + torch.arange(NEIGHBOURS, device=slices.device)
        own = [screening[patients[:, None], near], means[patients, slices][:, None]]
        return torch.cat([*own, cohort[slices][:, None]], 1)

    def conditions(self, planes: Tensor) -> Tensor:
        means = self.pad(2 * planes[:, NEIGHBOURS:] / self.max_ratio - 1)
        return torch.cat([self.encode(planes[:, :NEIGHBOURS], planes), means], 1)

    def origin_and_unit(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        return planes[:, NEIGHBOURS : NEIGHBOURS + 1], self.spread

    def fit(self, covariance: Tensor) -> None:
        variances = covariance.diagonal()
        self.spread.copy_(variances.mean().sqrt())
        root = torch.linalg.cholesky((covariance + 1e-5 * variances.diag()).double())
        self.slice_mixing.copy_(root / root.norm(dim=1, keepdim=True))

    def shape_noise(self, noise: Tensor, code: Tensor) -> Tensor:
        """Correlates the slices as residuals are. Each slice's own noise stays white and normal."""
        return (self.slice_mixing @ noise.flatten(1)).view(noise.shape)

    def gate(self, signal: Tensor, alpha: Tensor) -> Tensor:
        """The expected image is taken at α = 0, so neither noise nor doses reach it this way.

        Doses must not: a U-Net learns to recognise patients by their regimens, and so invents
        associations. They reach the expected image through the mean image alone.
        """
        return signal * alpha
