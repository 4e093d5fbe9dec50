"""95% intervals over patients that hold their rate from eight patients up.

A percentile bootstrap does not: on eight patients it calls a tie a win one time in ten.
"""

import functools

import numpy as np
from pydantic import BaseModel
from scipy.special import betaincinv, stdtrit

from tcd_fast.formats.grid import Matrix

MISS = 0.025  # The chance that the truth lies beyond one given end.
MIN_PATIENTS = 8
RESAMPLES = 4096


class Estimate(BaseModel):
    """A value with its 95% interval, which is None where there are too few patients."""

    value: float
    low: float | None = None
    high: float | None = None


def mean(values: Matrix) -> Estimate:
    """Errors are skewed, so Student's interval is widened to take in the bootstrap-t's."""
    count, centre = len(values), float(values.mean())
    if count < MIN_PATIENTS:
        return Estimate(value=centre)
    resamples = np.random.default_rng(0).choice(values, (RESAMPLES, count))
    t = (resamples.mean(1) - centre) / (resamples.std(1, ddof=1) + 1e-12)
    student = stdtrit(count - 1, 1 - MISS) / np.sqrt(count)
    below, above = np.maximum(np.quantile(t, [1 - MISS, MISS]) * [1, -1], student)
    deviation = values.std(ddof=1)
    low = centre - below * deviation
    return Estimate(
        value=centre, low=max(low, 0) if values.min() >= 0 else low, high=centre + above * deviation
    )


def ratio(values: Matrix, reference: Matrix, rivals: int = 1) -> Estimate:
    """Σ values / Σ reference, paired by patient.

    Its values in subsets of the patients bound it (Hartigan). That inverts the sign-flip test, so a
    tie is called a win 5% of the time at most, however the errors are distributed. The best of
    several `rivals` is partly lucky, so a loss to it takes more evidence (Bonferroni).
    """
    count, estimate = len(values), Estimate(value=float(values.sum() / reference.sum()))
    if count >= MIN_PATIENTS and (reference > 0).all():
        subsets = _subsets(count)
        ratios = np.sort(subsets @ values / (subsets @ reference))
        beyond = MISS * (len(ratios) + 1)
        estimate.low = ratios[max(int(beyond / rivals), 1) - 1]
        estimate.high = ratios[-int(beyond)]
    return estimate


def share(hits: np.ndarray) -> Estimate:
    """Of (patients, checks) that are true, with Clopper and Pearson's exact interval.

    A patient's checks go together, so they count as the independent ones that would vary as much
    from patient to patient (Korn and Graubard), and as one if that cannot be told.
    """
    count, each = len(hits), hits.mean(1)
    value = float(each.mean())
    if count < MIN_PATIENTS:
        return Estimate(value=value)
    independent = value * (1 - value) / each.var(ddof=1) if np.ptp(each) else 1
    independent *= (stdtrit(np.inf, 1 - MISS) / stdtrit(count - 1, 1 - MISS)) ** 2
    trials = count * np.clip(independent, 1, hits.shape[1])
    passed, failed = value * trials, (1 - value) * trials
    low = betaincinv(passed, failed + 1, MISS) if passed else 0
    high = betaincinv(passed + 1, failed, 1 - MISS) if failed else 1
    return Estimate(value=value, low=low, high=high)


@functools.lru_cache(1)
def _subsets(count: int) -> Matrix:
    """(subsets, count) of 0 and 1: every one that is not empty, or a random choice of them."""
    if 2**count <= RESAMPLES:
        chosen = np.arange(2**count)[:, None] >> np.arange(count) & 1
    else:
        chosen = np.random.default_rng(0).integers(2, size=(RESAMPLES, count))
    return chosen[chosen.any(1)].astype(float)
