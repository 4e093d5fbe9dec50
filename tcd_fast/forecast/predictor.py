"""Forecasts for patients already in memory, by either kind of model."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tcd_fast.cohort.history import History
from tcd_fast.doses.course import Doses
from tcd_fast.forecast import one_year
from tcd_fast.forecast.drawer import Drawer, OnStep
from tcd_fast.forecast.prospect import Prospect
from tcd_fast.forecast.settings import Settings
from tcd_fast.forecast.solvers import SOLVERS, ddim, keeping_variance
from tcd_fast.forecast.two_level import Likeness, TwoLevelProspect
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image
from tcd_fast.model.calibration import Calibration
from tcd_fast.model.one_year import OneYearModel
from tcd_fast.model.two_level import TwoLevelModel

SLAB_BYTES = 4 * grid.SLICES * grid.PLANE[0] * grid.PLANE[1]
FULL_SPREAD_STEPS = 20  # With fewer, a one-year model's draws come out too alike.


class Question(NamedTuple):
    history: History
    courses: Sequence[Doses]  # From the latest scan on. Each gets a prospect.
    stream: str  # Names the patient's randomness.


class Wanted(NamedTuple):
    prospect: Prospect
    month: int
    stream: str


@dataclass(frozen=True)
class Images:
    """Uptake ratios at one horizon."""

    expected: Image  # (14, 109, 91)
    draws: Image  # (draws, 14, 109, 91): possible scans, each with its own decline and noise.
    sd: Image | None  # Of two or more draws.
    drawn: int  # How many there were. Those already written need not be kept in `draws`.

    @classmethod
    def of(cls, expected: Image, draws: Image) -> Self:
        by_slice = (part.std(0, ddof=1) for part in draws.swapaxes(0, 1))
        return cls(
            expected, draws, np.stack(list(by_slice)) if len(draws) > 1 else None, len(draws)
        )

    def finite(self) -> bool:
        return all(np.isfinite(slab).all() for slab in (self.expected, *self.draws))


class Predictor:
    """`trust` is the model's share of an image. The rest is the patient's own scan."""

    def __init__(self, drawer: Drawer, calibration: Calibration, trust: float = 1) -> None:
        self.drawer, self.model = drawer, drawer.model
        self.calibration, self.trust = calibration, trust
        self.two_levels = drawer.model.config.has_two_levels

    def patients_at_once(self, settings: Settings) -> int:
        return max(self.drawer.slabs // max(settings.draws * len(settings.horizons), 1), 1)

    def check_horizons(self, months: Sequence[int]) -> None:
        if not self.two_levels:
            one_year.check_horizons(months)

    def check_patient(self, scans: int, courses: Sequence[Doses]) -> None:
        if not self.two_levels:
            for doses in courses:
                one_year.check_patient(scans, doses)

    def prospects(
        self, questions: Sequence[Question], seed: int = 0, on_step: OnStep = lambda slabs: None
    ) -> list[list[Prospect]]:
        """By question, then by course."""
        model, calibration = self.model, self.calibration
        found: list[list[Prospect]] = []
        first_steps = []
        for history, courses, stream in questions:
            cases = map(history.continued, courses)
            if isinstance(model, TwoLevelModel):
                with self.drawer.turn():
                    likeness = Likeness(model, history, self.trust)
                found.append([TwoLevelProspect(model, c, likeness, calibration) for c in cases])
                on_step(len(courses))
            else:
                assert isinstance(model, OneYearModel)
                own = [one_year.OneYearProspect(model, c, calibration, self.trust) for c in cases]
                first_steps += [prospect.first_step(seed, stream) for prospect in own]
                found.append([*own])
        list(self.drawer(first_steps, ddim(1), on_step))
        return found

    def images(
        self, wanted: Sequence[Wanted], settings: Settings, on_step: OnStep = lambda slabs: None
    ) -> Iterator[Images]:
        """One for each that is `wanted`. Its draws are made only when it is asked for."""
        plan, numbers = SOLVERS[settings.solver](settings.steps), range(1, settings.draws + 1)
        jobs = (
            prospect.job(month, number, int(settings.seed), stream)
            for prospect, month, stream in wanted
            for number in numbers
        )
        drawn = self.drawer(jobs, keeping_variance(plan) if self.two_levels else plan, on_step)
        for prospect, month, _ in wanted:
            draws = np.empty((settings.draws, grid.SLICES, *grid.PLANE), np.float32)
            for index, draw in enumerate(itertools.islice(drawn, settings.draws)):
                draws[index] = draw
            images = Images.of(prospect.expected(month), draws)
            few_steps = not self.two_levels and settings.steps < FULL_SPREAD_STEPS
            yield self._with_true_spread(images) if few_steps else images

    def _with_true_spread(self, images: Images) -> Images:
        """The draws are spread to the error seen on validation patients."""
        if images.sd is None:
            return images
        wanted = np.linalg.norm(self.calibration.voxel_error(images.expected))
        gain, centre = max(wanted / (np.linalg.norm(images.sd) + 1e-9), 1), images.draws.mean(0)
        for draw in images.draws:
            draw[:] = (centre + gain * (draw - centre)).clip(0)
        return Images.of(images.expected, images.draws)
