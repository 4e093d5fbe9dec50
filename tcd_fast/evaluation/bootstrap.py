"""Paired bootstrap intervals over patients."""

import numpy as np
from pydantic import BaseModel

from tcd_fast.data.grid import Matrix

RESAMPLES = 4000
MIN_PATIENTS = 8  # Fewer give intervals that are far too narrow.


class Estimate(BaseModel):
    """A value with its 95% interval, which is None where there are too few patients."""

    value: float
    low: float | None = None
    high: float | None = None


class Bootstrap:
    """Every estimate uses the same resamples."""

    def __init__(self, patients: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._counts = rng.multinomial(patients, np.full(patients, 1 / patients), RESAMPLES)

    def mean(self, values: Matrix) -> Estimate:
        return self.ratio(values, np.ones(len(values)))

    def ratio(self, values: Matrix, reference: Matrix) -> Estimate:
        """Σ values / Σ reference, for one number of each a patient."""
        estimate = Estimate(value=values.sum() / reference.sum())
        totals = self._counts @ reference
        if len(values) >= MIN_PATIENTS and totals.all():
            bounds = np.percentile(self._counts @ values / totals, [2.5, 97.5])
            estimate.low, estimate.high = bounds.tolist()
        return estimate
