"""Forecasts by a one-year model."""

from collections.abc import Sequence

import numpy as np
import torch

from tcd_fast.cohort.history import History
from tcd_fast.cohort.pairs import Conditioning
from tcd_fast.doses.course import MONTHS
from tcd_fast.errors import InputError
from tcd_fast.forecast.drawer import Job
from tcd_fast.forecast.prospect import Prospect, Trajectory, copied_share
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image
from tcd_fast.model.calibration import Calibration, Ratio, as_ratios, error_scale
from tcd_fast.model.one_year import OneYearModel
from tcd_fast.runtime import seeds

ADVICE = "train with --preset tiny or base for that"


def check_horizons(months: Sequence[int]) -> None:
    if tuple(months) != (MONTHS,):
        raise InputError(f"this run forecasts month {MONTHS} alone, and no other; {ADVICE}")


def check_patient(scans: int, doses: Sequence[float]) -> None:
    if scans > 1:
        raise InputError(f"this run takes one scan, and no history; {ADVICE}")
    if np.isfinite(doses[:MONTHS]).sum() < MONTHS:
        raise InputError(f"this run needs twelve doses, and none may be unknown; {ADVICE}")


class OneYearProspect(Prospect):
    """Its expected image takes a step of the diffusion model, so run `first_step` first.

    The striatum is then `trust` × the model's + (1 − `trust`) × the screening scan's.
    """

    @torch.no_grad()
    def __init__(
        self, model: OneYearModel, history: History, calibration: Calibration, trust: float
    ) -> None:
        self.history, self.present = history, history.cores[0]
        self._calibration, self._trust, self._anchored = calibration, trust, model.config.anchored
        given = Conditioning.of([history]).map(model.levels.new_tensor)
        means, slices = model.mean(given), torch.arange(grid.SLICES, device=model.levels.device)
        self._planes = model.planes(given, means, torch.zeros_like(slices), slices)
        self._mean, self._code = means[0].cpu().numpy(), model.treatment(given.doses)[0]

    def first_step(self, seed: int, stream: str) -> Job:
        return Job(self._planes, self._code, seeds.stream(seed, stream, 0), self._keep)

    def expected(self, month: int) -> Image:
        return self._expected

    def anchor(self, month: int) -> Image | None:
        return self._mean if self._anchored else None

    def ratios(self, month: int) -> dict[str, Ratio]:
        _, expected, low, high = self.trajectory
        return as_ratios(expected[0], expected[1], low[1], high[1], expected[0])

    def job(self, month: int, number: int, seed: int, stream: str) -> Job:
        noise = seeds.stream(seed, stream, number)
        return Job(self._planes, self._code, noise, lambda draw: (draw + self._shift).clip(0))

    def drawn_ratios(self, count: int, seed: int, stream: str) -> None:
        return None

    def flags(self, month: int) -> list[str]:
        return self._calibration.dose_flags(self.history.doses[:MONTHS].tolist(), self._anchored)

    def _keep(self, image: Image) -> Image:
        self._shift = copied_share(self._trust) * (self.present - image)
        self._expected = image + self._shift
        both = self.history.regions.ratios(np.stack([self.present, self._expected]))
        reach = np.outer([0, 1], self._calibration.half_widths * error_scale(both[1]))
        self.trajectory = Trajectory(np.array([0, MONTHS]), both, both - reach, both + reach)
        return self._expected
