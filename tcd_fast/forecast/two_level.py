"""Forecasts by a two-level model. Every image has exactly the levels that level 1 gave it."""

import functools

import numpy as np
import torch

from tcd_fast.cohort.history import History
from tcd_fast.cohort.readings import Readings
from tcd_fast.forecast.drawer import Job
from tcd_fast.forecast.prospect import Prospect, Trajectory, copied_share
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.imaging.levels import Leveller, with_striatum
from tcd_fast.model.calibration import COVERAGE, Calibration, Ratio, as_ratios
from tcd_fast.model.two_level import TwoLevelModel
from tcd_fast.runtime import seeds


class Likeness:
    """All that follows from a patient's scans alone, and so is shared by their scenarios."""

    @torch.no_grad()
    def __init__(self, model: TwoLevelModel, history: History, trust: float) -> None:
        self.readings = Readings.of(history)
        scan = history.scans.mean(0, dtype=np.float32)
        inputs = model.levels.new_tensor(scan), model.anatomy_code(self.readings.noise)
        self.anchor, anatomy = (image.cpu().numpy() for image in model.anatomy.estimates(*inputs))
        self.anatomy = anatomy + copied_share(trust) * (scan[grid.CORE] - anatomy)
        self.level = Leveller(self.anatomy, history.regions)
        self.code = model.coding.code(self.readings.noise[-1])

    @functools.cached_property
    def level_anchor(self) -> Leveller:
        return Leveller(self.anchor, self.level.regions)


class TwoLevelProspect(Prospect):
    def __init__(
        self, model: TwoLevelModel, history: History, likeness: Likeness, calibration: Calibration
    ) -> None:
        self.history, self._model, self._own = history, model, likeness
        self._longest = calibration.longest_months
        known = likeness.readings.under(history.doses)
        self._outlook = outlook = model.progression.outlook(known, spread=calibration.spread)
        expected = with_striatum(outlook.expected)
        self.trajectory = Trajectory(
            np.arange(len(expected)), expected, *outlook.interval(COVERAGE)
        )

    @functools.cached_property
    def present(self) -> Image:  # type: ignore[override]
        return self.expected(0)

    def expected(self, month: int) -> Image:
        return self._own.level(self._own.anatomy, self._outlook.expected[month])

    def anchor(self, month: int) -> Image:
        return self._own.level_anchor(self._own.anchor, self._outlook.expected[month])

    def ratios(self, month: int) -> dict[str, Ratio]:
        (_, expected, low, high), latest = self.trajectory, self._own.readings.levels[-1]
        return as_ratios(
            with_striatum(latest), expected[month], low[month], high[month], expected[0]
        )

    def job(self, month: int, number: int, seed: int, stream: str) -> Job:
        own, levels = self._own, self._drawn_levels(number, seed, stream)[month]
        planes = self._model.coding.planes(
            own.code.new_tensor(own.level(own.anatomy, levels)), own.code
        )
        noise = seeds.stream(seed, stream, number, month)
        return Job(planes, own.code, noise, lambda draw: own.level(draw, levels))

    def drawn_ratios(self, count: int, seed: int, stream: str) -> Matrix:
        levels = [self._drawn_levels(number, seed, stream) for number in range(1, count + 1)]
        return with_striatum(np.array(levels))

    def flags(self, month: int) -> list[str]:
        history, progression = self.history, self._model.progression
        flags, end = progression.covariates.flags(history.covariates), history.now + month
        if end > self._longest:
            flags.append(
                f"It lies {end} months after the first scan, beyond the {self._longest} for which"
                " the training patients were followed."
            )
        unknown = int(np.isnan(history.doses[history.now : end]).sum())
        if 0 < unknown < month:
            flags.append(f"The doses of {unknown} of its {month} months are unknown.")
        return flags + progression.doses.flags(history.doses, end)

    def _drawn_levels(self, number: int, seed: int, stream: str) -> Matrix:
        """At every month, so that a draw does not depend on which of them are asked for."""
        return self._outlook.draw(np.random.default_rng(seeds.seed_of(seed, stream, number)))
