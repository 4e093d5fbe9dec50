"""The whole model, and the coding between uptake ratios and what its U-Net sees."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tcd_fast.config import Config
from tcd_fast.data import grid
from tcd_fast.model.anchor import Anchor
from tcd_fast.model.association import Association
from tcd_fast.model.schedule import noise_levels
from tcd_fast.model.treatment import TreatmentEncoder
from tcd_fast.model.unet import UNet

NEIGHBOURS = 2 * grid.MARGIN + 1
ANCHOR = slice(NEIGHBOURS, NEIGHBOURS + 1)


class Forecaster(nn.Module):
    """Forecasts one slice at a time from its *planes*, (N, K, 109, 91) in uptake ratios.

    Unanchored, the only plane is the screening slice. Anchored, they are the screening slices
    from two below to two above, the anchor, and the cohort's mean follow-up.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.anchor = Anchor() if config.anchored else None
        self.treatment = TreatmentEncoder(config.treatment).requires_grad_(False)
        self.plane_count = NEIGHBOURS + 2 if config.anchored else 1
        self.unet = UNet(config.unet, 1 + self.plane_count, config.treatment.latent)
        self.levels = nn.Buffer(noise_levels().float(), persistent=False)
        self.top, self.left = ((a - b) // 2 for a, b in zip(config.canvas, grid.PLANE, strict=True))

    def place(self, device: torch.device) -> Self:
        """Move to `device`, with the convolutions in channels-last memory."""
        self.to(device).unet.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self

    def forward(
        self, noisy: Tensor, timesteps: Tensor, conditions: Tensor, treatment: Tensor
    ) -> Tensor:
        """The velocity, (N, 1, *canvas)."""
        noisy, conditions = self.unet.fold(noisy), self.unet.fold(conditions)
        modulation = self.modulate(timesteps, treatment)
        return self.unet.unfold(
            self.velocity(noisy, self.levels[timesteps, 0], conditions, modulation)
        )

    def modulate(self, timesteps: Tensor, treatment: Tensor) -> Tensor:
        if self.anchor is not None:
            # A U-Net learns to recognise patients by their regimens, and so invents associations.
            # Scaled by α, doses reach the expected image through the anchor alone.
            treatment = treatment * self.levels[timesteps][..., :1]
        return self.unet.modulate(timesteps, treatment)

    def velocity(
        self, noisy: Tensor, alpha: Tensor, conditions: Tensor, modulation: Tensor
    ) -> Tensor:
        """`forward` on folded images, with the modulation already worked out."""
        if self.anchor is not None:
            # Scaled by α, pure noise cannot leak into the expected image.
            noisy = noisy * alpha[:, None, None, None]
        return self.unet(torch.cat([noisy, conditions], 1), modulation)

    def anchors(self, screening: Tensor, doses: Tensor) -> Tensor | None:
        return None if self.anchor is None else self.anchor(screening, doses)

    def association(self) -> Association | None:
        return None if self.anchor is None else self.anchor.dose.estimate()

    def shape_noise(self, noise: Tensor) -> Tensor:
        """Correlates (14, 1, *canvas) across slices. Each slice's noise stays white and normal."""
        if self.anchor is None:
            return noise
        return (self.anchor.slice_mixing @ noise.flatten(1)).view(noise.shape)

    def planes(
        self, screening: Tensor, anchors: Tensor | None, patients: Tensor, slices: Tensor
    ) -> Tensor:
        """Planes of N (patient, slice) pairs, from (P, 18, H, W) scans and their anchors."""
        if self.anchor is None or anchors is None:
            return screening[patients, slices + grid.MARGIN][:, None].float()
        near = slices[:, None] + torch.arange(NEIGHBOURS, device=slices.device)
        own = [screening[patients[:, None], near], anchors[patients, slices][:, None]]
        return torch.cat([*own, self.anchor.image.mean_followup[slices][:, None]], 1)

    def conditions(self, planes: Tensor) -> Tensor:
        """The U-Net's inputs beside the noisy image, (N, K, *canvas)."""
        if self.anchor is None:
            return self.encode(planes, planes)
        forecasts = self.pad(2 * planes[:, NEIGHBOURS:] / self.config.max_ratio - 1)
        return torch.cat([self.encode(planes[:, :NEIGHBOURS], planes), forecasts], 1)

    def encode(self, images: Tensor, planes: Tensor) -> Tensor:
        """Uptake ratios (N, C, 109, 91) to the diffused quantity on the canvas."""
        origin, unit = self._coding(planes)
        return self.pad((images - origin) / unit)

    def decode(self, encoded: Tensor, planes: Tensor) -> Tensor:
        """The inverse of `encode`. Uptake is never negative."""
        origin, unit = self._coding(planes)
        rows, columns = grid.PLANE
        cropped = encoded.narrow(2, self.top, rows).narrow(3, self.left, columns)
        return (origin + unit * cropped).clamp(min=0)

    def pad(self, images: Tensor) -> Tensor:
        """Edges repeat outwards, which draws no artificial border."""
        rows, columns = (a - b for a, b in zip(self.config.canvas, grid.PLANE, strict=True))
        return F.pad(
            images, (self.left, columns - self.left, self.top, rows - self.top), "replicate"
        )

    def _coding(self, planes: Tensor) -> tuple[Tensor | float, Tensor | float]:
        if self.anchor is None:
            return self.config.max_ratio / 2, self.config.max_ratio / 2
        return planes[:, ANCHOR], self.anchor.spread
