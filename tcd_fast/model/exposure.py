"""What a course of doses amounts to at a scan, beyond what is usual among the training patients.

Only months before the scan count. An unknown month is taken to stay as far from the usual dose as
the last known one was, and to stray from there as the training patients' doses did.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from tcd_fast.choices import DoseTiming
from tcd_fast.cohort.history import COURSE_MONTHS
from tcd_fast.cohort.readings import Readings
from tcd_fast.formats.grid import Matrix
from tcd_fast.model.association import DOSE_UNIT, RECENT_MONTHS

TIMINGS = tuple(DoseTiming)
FEWEST = 5  # A month's usual dose needs this many patients. Otherwise the month before stands in.


def windows(months: Matrix) -> Matrix:
    """(scans, TIMINGS, COURSE_MONTHS): each month's weight, for scans at these times."""
    before = np.round(months)[:, None] - np.arange(COURSE_MONTHS)
    recent = (before > 0) & (before <= RECENT_MONTHS)
    return np.stack([(before > 0) / 12, recent / RECENT_MONTHS], 1)


class UsualDoses(BaseModel):
    course: list[float]  # The mean of each month, in mg a day. The last holds from then on.
    first_spread: float  # The standard deviation in month 1.
    monthly_drift: float  # That of the step from month to month, as it adds up over half a year.
    # By TIMINGS, the least and the most mean excess before a scan. Others are held to that range.
    lowest: list[float] = []
    highest: list[float] = []

    @classmethod
    def of(cls, patients: Sequence[Readings]) -> Self:
        doses = np.ma.masked_invalid(np.array([patient.doses for patient in patients]))
        counted = np.flatnonzero(doses.count(0) >= min(FEWEST, int(doses.count(0).max())))
        course = np.interp(np.arange(COURSE_MONTHS), counted, doses.mean(0).filled(0)[counted])
        excess = doses - course
        steps = (excess[:, 6:] - excess[:, :-6]).compressed()
        usual = cls(
            course=course[: counted[-1] + 1].tolist(),
            first_spread=float(excess[:, 0].filled(0).std()),
            monthly_drift=float(np.sqrt(np.square(steps).sum() / max(len(steps), 1) / 6)),
        )
        means = np.concatenate([_averaging(p.months) @ usual.excess(p.doses) for p in patients])
        usual.lowest, usual.highest = means.min(0).tolist(), means.max(0).tolist()
        return usual

    def exposure(self, doses: Matrix, months: Matrix) -> Matrix:
        """(scans, TIMINGS), in DOSE_UNITs, for scans at these times."""
        means = _averaging(months) @ self.excess(doses)
        return means.clip(self.lowest, self.highest) * windows(months).sum(-1)

    def flags(self, doses: Matrix, month: int) -> list[str]:
        """Where `exposure` holds the doses before a scan at that month to the training range."""
        weights, flags = _averaging(np.array([month], float))[0], []
        labels = "mean dose", f"dose of the last {RECENT_MONTHS} months"
        for label, window, *ends in zip(labels, weights, self.lowest, self.highest, strict=True):
            own, low, high = window @ self._usual() + DOSE_UNIT * np.array(
                [window @ self.excess(doses), *ends]
            )
            if abs((held := np.clip(own, low, high)) - own) > 1:
                flags += [
                    f"The {label} (mg a day) {own:.0f} is outside the training range,"
                    f" {max(low, 0):.0f} to {high:.0f}.",
                    f"It is forecast as for {held:.0f} mg a day.",
                ]
        return flags

    def excess(self, doses: Matrix) -> Matrix:
        """(COURSE_MONTHS,), in DOSE_UNITs."""
        return np.append(doses - self._usual(), 0)[_last_known(doses)] / DOSE_UNIT

    def doubt(self, doses: Matrix) -> Matrix:
        """(COURSE_MONTHS, COURSE_MONTHS): the error of `excess` is this times white noise."""
        month = np.arange(COURSE_MONTHS)
        unseen = (_last_known(doses)[:, None] < month) & (month <= month[:, None])
        return unseen * np.where(month, self.monthly_drift, self.first_spread) / DOSE_UNIT

    def _usual(self) -> Matrix:
        return np.pad(self.course, (0, COURSE_MONTHS - len(self.course)), "edge")


def _averaging(months: Matrix) -> Matrix:
    """`windows` whose weights add up to 1, unless they are empty."""
    weights = windows(months)
    return weights / weights.sum(-1, keepdims=True).clip(1e-9)


def _last_known(doses: Matrix) -> np.ndarray:
    """For each month, the latest with a dose; −1 if there is none yet."""
    return np.maximum.accumulate(np.where(np.isnan(doses), -1, np.arange(len(doses))))
