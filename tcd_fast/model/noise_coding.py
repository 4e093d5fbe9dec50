"""Codes what a scan adds to the patient's anatomy, which is mostly their camera's noise.

    diffused = (scan − mean image) / (size × √uptake)

The forward process adds noise of that camera's own grain. An untrained U-Net therefore draws scans
of the right noise already, and training has only to learn where real ones differ from that.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tcd_fast.formats.grid import Matrix
from tcd_fast.imaging.noise import FIGURES, FLOOR, grain_widths
from tcd_fast.model.coding import Coding
from tcd_fast.model.config import Config

CODE_SIZE = 3  # The noise's size, and the widths of its grain within and between slices in voxels.
RIDGE = (
    0.02  # With few patients or one camera, a later scan's figures follow the scan's one to one.
)


class NoiseCoding(Coding):
    """The planes are the mean image and the unit."""

    plane_count = 2

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        # A residual's noise figures, less the scan's, are (1, the scan's) times this.
        self.regression = nn.Buffer(torch.zeros(1 + FIGURES, FIGURES))

    def fit(self, scans: Matrix, residuals: Matrix) -> None:
        """Takes the noise figures of each training patient's scan, and of a later residual."""
        centred, gaps = scans - scans.mean(0), residuals - scans
        slopes = np.linalg.solve(centred.T @ centred + RIDGE * np.eye(FIGURES), centred.T @ gaps)
        intercepts = gaps.mean(0) - scans.mean(0) @ slopes
        self.regression.copy_(torch.from_numpy(np.vstack([intercepts, slopes])))

    def code(self, scan: Matrix) -> Tensor:
        """From the noise figures of the patient's scan."""
        figures = scan + np.append(1, scan) @ self.regression.cpu().numpy()
        return self.regression.new_tensor(np.append(np.exp(figures[0]), grain_widths(figures)))

    def planes(self, means: Tensor, code: Tensor) -> Tensor:
        """(N, 2, H, W) for N slices of mean images. `code` is one for all, or one for each."""
        means = means.float()
        return torch.stack([means, code[..., 0, None, None] * (means + FLOOR).sqrt()], 1)

    def conditions(self, planes: Tensor) -> Tensor:
        return self.pad(torch.stack([planes[:, 0] - 1, 10 * planes[:, 1] - 1], 1))

    def origin_and_unit(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        return planes[:, :1], planes[:, 1:]

    def grained(self, noise: Tensor, code: Tensor) -> Tensor:
        rows, columns = (_smoothing(length, code[..., 1]) for length in noise.shape[2:])
        return (rows @ noise[:, 0] @ columns.mT)[:, None]

    def shape_noise(self, noise: Tensor, code: Tensor) -> Tensor:
        across = _smoothing(len(noise), code[2]) @ noise.flatten(1)
        return self.grained(across.view(noise.shape), code)


def _smoothing(length: int, widths: Tensor) -> Tensor:
    """(..., length, length): Gaussian blurs that keep white noise at unit variance."""
    place = torch.arange(length, device=widths.device)
    distance = (place[:, None] - place) / widths[..., None, None]
    kernel = torch.exp(-distance.square().clamp(max=30) / 2) * (distance.abs() < 4)
    return kernel / kernel.norm(dim=-1, keepdim=True)
