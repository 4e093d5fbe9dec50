"""Forecasts for patients already in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from tcd_fast.data import grid
from tcd_fast.data.grid import Image
from tcd_fast.data.patients import Doses
from tcd_fast.forecast.sampler import Sampler
from tcd_fast.model.device import sampling_dtype
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.graphs import Capturer
from tcd_fast.model.seeds import stream

GPU_SLABS = 8


class Case(NamedTuple):
    subject: str
    screening: Image  # grid.SCREENING_SHAPE, in uptake ratios.
    doses: Doses


@dataclass(frozen=True)
class Forecast:
    """Uptake ratios a year after screening."""

    expected: Image  # (14, 109, 91)
    draws: Image  # (draws, 14, 109, 91): possible scans, each with its own scan noise.


@dataclass(frozen=True)
class Settings:
    steps: int
    draws: int = 1
    seed: int = 0


class Predictor:
    """Takes over `model`: moves it to `device` and casts it for sampling."""

    def __init__(self, model: Forecaster, device: torch.device, slabs: int | None = None) -> None:
        model.place(device).unet.cast_convolutions(sampling_dtype(device))
        self.model, self.device = model, device
        self.sampler = Sampler(model, Capturer() if device.type == "cuda" else None)
        # How many 14-slice slabs go through the network at once.
        self.slabs = slabs or (GPU_SLABS if device.type == "cuda" else 1)

    @torch.no_grad()
    def __call__(
        self,
        cases: Sequence[Case],
        settings: Settings,
        on_step: Callable[[int], None] = lambda slabs: None,
    ) -> list[Forecast]:
        """Noise comes from the seed, the subject and the draw's number, never from the batch."""
        expected = self._sample([(case, 0) for case in cases], 1, settings.seed, on_step)
        numbered = [(case, draw + 1) for case in cases for draw in range(settings.draws)]
        draws = self._sample(numbered, settings.steps, settings.seed, on_step)
        draws = draws.reshape(len(cases), settings.draws, grid.SLICES, *grid.PLANE)
        return [Forecast(*images) for images in zip(expected, draws, strict=True)]

    def _sample(
        self, slabs: list[tuple[Case, int]], steps: int, seed: int, on_step: Callable[[int], None]
    ) -> Image:
        images = np.empty((len(slabs), grid.SLICES, *grid.PLANE), np.float32)
        for start in range(0, len(slabs), self.slabs):
            part = slice(start, start + self.slabs)
            images[part] = self._sample_batch(slabs[part], steps, seed, on_step)
        return images

    def _sample_batch(
        self, slabs: list[tuple[Case, int]], steps: int, seed: int, on_step: Callable[[int], None]
    ) -> Image:
        model, device = self.model, self.device
        shape = (grid.SLICES, 1, *model.config.canvas)
        noise = torch.cat(
            [torch.randn(shape, generator=stream(seed, case.subject, draw)) for case, draw in slabs]
        )
        scans = torch.from_numpy(np.stack([case.screening for case, _ in slabs])).float().to(device)
        doses = scans.new_tensor([case.doses for case, _ in slabs])
        index = torch.arange(len(noise), device=device)
        patients = index // grid.SLICES
        planes = model.planes(scans, model.anchors(scans, doses), patients, index % grid.SLICES)
        conditions, treatment = model.conditions(planes), model.treatment(doses)[patients]
        encoded = self.sampler(
            noise.to(device), conditions, treatment, steps, lambda: on_step(len(slabs))
        )
        return model.decode(encoded, planes).view(-1, grid.SLICES, *grid.PLANE).cpu().numpy()
