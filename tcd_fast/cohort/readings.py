"""A history with each scan reduced to a few numbers, which is all that progression needs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tcd_fast.cohort.history import Covariates, History
from tcd_fast.formats.grid import Matrix
from tcd_fast.imaging.levels import measure_levels
from tcd_fast.imaging.noise import scan_noise


@dataclass(frozen=True)
class Readings:
    levels: Matrix  # (V, LEVELS)
    noise: Matrix  # (V, FIGURES)
    months: Matrix  # The rest is as in `History`.
    doses: Matrix
    covariates: Covariates

    @classmethod
    def of(cls, history: History) -> Self:
        cores = history.cores
        levels, noise = measure_levels(cores, history.regions), list(map(scan_noise, cores))
        return cls(levels, np.array(noise), history.months, history.doses, history.covariates)

    def __len__(self) -> int:
        return len(self.months)

    def first(self, count: int) -> Self:
        scans = {name: getattr(self, name)[:count] for name in ("levels", "noise", "months")}
        return replace(self, **scans)

    def under(self, doses: Matrix) -> Self:
        return replace(self, doses=doses)
