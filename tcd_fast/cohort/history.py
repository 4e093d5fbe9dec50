"""All that is known of a patient, as a model takes it. A new input starts as a field here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from tcd_fast.choices import MAX_HORIZON
from tcd_fast.doses.course import Doses
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.store.arrays import Rows

if TYPE_CHECKING:  # Tables are checked before anything that measures scans is loaded.
    from tcd_fast.imaging.regions import Regions

MAX_SPAN = 180  # Months from a patient's first scan to their last.
MAX_SCANS = 24
COURSE_MONTHS = MAX_SPAN + MAX_HORIZON

Covariates = Mapping[str, float | str]  # At the first scan. Those that are missing are left out.


@dataclass(frozen=True)
class History:
    stored: Rows  # The scans. Those of a cohort stay on disk.
    months: Matrix  # (V,): the time of each since the first.
    regions: "Regions"
    weights: Image  # (109, 91): the first scan's ROI.
    doses: Matrix  # (COURSE_MONTHS,) mg a day, from the first scan's month on. NaN is unknown.
    covariates: Covariates

    def __len__(self) -> int:
        return len(self.stored)

    @property
    def scans(self) -> np.ndarray:
        """(V, 18, 109, 91) uptake ratios, earliest first."""
        return np.asarray(self.stored)

    def scan(self, index: int) -> np.ndarray:
        """One of `scans`, without reading the others."""
        return np.asarray(self.stored[index:][:1])[0]

    @property
    def now(self) -> int:
        """The index in `doses` of the month that starts with the latest scan."""
        return round(float(self.months[-1]))

    @property
    def cores(self) -> Image:
        """(V, 14, 109, 91): the slices that are forecast and measured."""
        return self.scans[:, grid.CORE].astype(np.float32)

    @property
    def latest(self) -> Image:
        """The last of `cores`."""
        return self.scan(-1)[grid.CORE].astype(np.float32)

    @property
    def ahead(self) -> Doses:
        """The doses from the latest scan on."""
        return tuple(self.doses[self.now :].tolist())

    def first(self, count: int) -> Self:
        """What was known when there were `count` scans, with the doses that followed."""
        return replace(self, stored=self.stored[:count], months=self.months[:count])

    def pair(self, later: int) -> Self:
        """The first scan and one other."""
        both = slice(0, later + 1, later)
        return replace(self, stored=self.stored[both], months=self.months[both])

    def continued(self, doses: Sequence[float] | Matrix) -> Self:
        """With other `doses` from the latest scan on."""
        return replace(self, doses=whole_course([*self.doses[: self.now], *doses]))


def whole_course(doses: Sequence[float] | Matrix) -> Matrix:
    known = np.array(doses[:COURSE_MONTHS], float)
    return np.pad(known, (0, COURSE_MONTHS - len(known)), constant_values=np.nan)
