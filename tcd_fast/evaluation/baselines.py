"""The forecasts that a model must beat. They are fitted on its training patients."""

import torch
from torch import Tensor, nn

from tcd_fast.cohort.pairs import Pairs
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image
from tcd_fast.model.linear import Blur, LinearForecast

BASELINES = ("copy", "smooth", "linear")
BASELINES_FILE = "baselines.safetensors"
SIGMAS = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0)  # Voxels, in three dimensions.


class Baselines(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = LinearForecast()
        self.blurs = nn.ModuleList(map(Blur, SIGMAS))
        self.best_blur = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def fit(self, training: Pairs) -> None:
        parts = training.given.screening, training.followup, training.weights
        screening, followup, weights = map(torch.from_numpy, parts)
        self.linear.fit(screening, followup, weights)
        errors = torch.zeros(len(SIGMAS))
        for scan, later, weight in zip(screening, followup, weights, strict=True):
            blurred = torch.stack([blur(scan.float())[grid.CORE] for blur in self.blurs])
            errors += blurred.sub_(later).square_().mul_(weight).sum((1, 2, 3))
        self.best_blur.copy_(errors.argmin())

    def forward(self, screening: Tensor) -> dict[str, Image]:
        """Each baseline's forecast from one float32 (18, 109, 91) scan."""
        smooth = self.blurs[int(self.best_blur)](screening)
        images = screening[grid.CORE], smooth[grid.CORE], self.linear(screening[None])[0]
        return {name: image.numpy() for name, image in zip(BASELINES, images, strict=True)}
