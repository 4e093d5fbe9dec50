"""How forecasts are made, whoever they are of."""

from dataclasses import dataclass
from numbers import Integral

from tcd_fast.choices import MAX_DRAWS, MAX_SEED, TIMESTEPS, Solver
from tcd_fast.doses.course import MONTHS
from tcd_fast.errors import InputError


@dataclass(frozen=True)
class Settings:
    steps: int
    draws: int = 1
    seed: int = 0
    solver: str = Solver.ddim
    months: tuple[int, ...] | None = None  # None is month 12, under file names that do not say so.

    @property
    def horizons(self) -> tuple[int, ...]:
        return self.months or (MONTHS,)

    @property
    def evaluations(self) -> int:
        """Of a network, for one patient under one course of doses."""
        return 1 + len(self.horizons) * self.draws * self.steps

    def __post_init__(self) -> None:
        for name, least, most in (
            ("steps", 1, TIMESTEPS),
            ("draws", 0, MAX_DRAWS),
            ("seed", 0, MAX_SEED),
        ):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) <= most:
                raise InputError(f"{name} must be a whole number from {least} to {most:,}")
        if self.solver not in tuple(Solver):
            raise InputError(f"solver must be {' or '.join(Solver)}")
        if self.steps == 1 and self.draws > 1:
            raise InputError(
                "one step gives the expected image, so draws need more steps to differ"
            )
