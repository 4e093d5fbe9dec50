"""A patient's anatomy: what their scans would show without noise.

    anatomy = anchor + U-Net(scan − mean screening, anchor − mean follow-up, mean follow-up)

`scan` is the mean of the patient's scans, and the anchor is its linear forecast. The U-Net starts
at zero and works on 4 mm pixels, since a camera resolves nothing finer.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tcd_fast.formats import grid
from tcd_fast.model.anchor import AnatomicalForecast
from tcd_fast.model.config import AnatomyConfig
from tcd_fast.model.unet import UNet

OFFSETS = (-4, -2, -1, 0, 1, 2, 4)  # The slices of the scan that one slice is made from.
PADDING = (2, 3, 1, 2)  # Left, right, top and bottom: to 112 × 96.
COARSE_PLANE = (56, 48)
INPUT_UNIT, OUTPUT_UNIT = 0.2, 0.05  # Uptake ratios.
SCAN_SLICES = grid.SCREENING_SHAPE[0]


def coarsened(slabs: Tensor) -> Tensor:
    """(N, 109, 91) to (N, 56, 48)."""
    return F.avg_pool2d(F.pad(slabs.float(), PADDING, "replicate"), 2)


def refined(slabs: Tensor) -> Tensor:
    """(N, 56, 48) to (N, 109, 91)."""
    fine = F.interpolate(slabs[None].float().contiguous(), scale_factor=2, mode="bicubic")[0]
    return F.pad(fine, [-width for width in PADDING])


class Anatomy(nn.Module):
    def __init__(self, config: AnatomyConfig) -> None:
        super().__init__()
        self.linear = AnatomicalForecast()
        self.unet = UNet(config, len(OFFSETS) + 2, 2)
        self.offsets = nn.Buffer(torch.tensor(OFFSETS) + grid.MARGIN, persistent=False)

    def deviations(self, scan: Tensor, anchor: Tensor) -> Tensor:
        """(18 + 14, 56, 48): all that the U-Net sees of a patient."""
        both = scan - self.linear.mean_screening, anchor - self.linear.mean_followup
        return coarsened(torch.cat(both)) / INPUT_UNIT

    def planes(self, deviations: Tensor, patients: Tensor, slices: Tensor) -> Tensor:
        """The U-Net's inputs for N (patient, slice) pairs, from each patient's `deviations`."""
        near = (slices[:, None] + self.offsets).clamp(0, SCAN_SLICES - 1)
        own = deviations[patients[:, None], torch.cat([near, SCAN_SLICES + slices[:, None]], 1)]
        return torch.cat([own, coarsened(self.linear.mean_followup[slices])[:, None] - 1], 1)

    def forward(self, planes: Tensor, code: Tensor) -> Tensor:
        """(N, 1, 56, 48): what to add to the anchor, in OUTPUT_UNITs."""
        modulation = self.unet.modulate(code.new_zeros(len(code)), code)
        return self.unet.unfold(self.unet(self.unet.fold(planes), modulation))

    def correction(self, deviations: Tensor, code: Tensor) -> Tensor:
        """(14, 109, 91) uptake ratios to add to one patient's anchor."""
        slices = torch.arange(grid.SLICES, device=code.device)
        planes = self.planes(deviations[None], torch.zeros_like(slices), slices)
        return OUTPUT_UNIT * refined(self(planes, code.expand(grid.SLICES, -1))[:, 0])

    def estimates(self, scan: Tensor, code: Tensor) -> tuple[Tensor, Tensor]:
        """The anchor and the anatomy, from a float32 (18, 109, 91) scan."""
        anchor = self.linear(scan[None])[0]
        return anchor, anchor + self.correction(self.deviations(scan, anchor), code)
