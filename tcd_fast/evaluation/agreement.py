"""How measured ratios agree with PPMI's own, and whether the two mean the same sides."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtr

from tcd_fast.cohort.patients import Listed
from tcd_fast.cohort.ratio_table import Published, RatioTable
from tcd_fast.errors import InputError
from tcd_fast.formats.dates import parse_month
from tcd_fast.formats.grid import Matrix
from tcd_fast.formats.subjects import patient_number
from tcd_fast.imaging.names import MEASURES

MONTHS_APART = 1  # A table gives the month alone, and a visit may straddle two.
MIN_SCANS = 3
CHANCE = 0.01  # The significance level for calling the sides matched or swapped.


class Line(BaseModel):
    """The table's ratio as `intercept + slope × ours`."""

    correlation: float
    slope: float
    intercept: float
    residual_sd: float
    mean_difference: float  # Ours less the table's.


class Agreement(BaseModel):
    """The content of agreement.json."""

    reference: str  # The table's: "occipital" or "white matter".
    scans: int  # In both.
    patients: int
    measures: dict[str, Line]  # Empty with too few scans.
    asymmetry_correlation: float | None  # Over patients.
    sides: Literal["match", "swapped", "unclear"]

    def verdict(self) -> str:
        if self.asymmetry_correlation is None:
            return "Too few patients, or too little asymmetry, to say whether left and right match."
        said = {
            "match": "Left and right match the table's",
            "swapped": "Left and right are SWAPPED against the table's",
            "unclear": "It is unclear whether left and right match the table's",
        }[self.sides]
        return (
            f"{said}: asymmetry correlates at {self.asymmetry_correlation:+.2f} over"
            f" {self.patients} patients."
        )


def match_scans(patients: Sequence[Sequence[Listed]], table: RatioTable) -> dict[Listed, Published]:
    """By patient and month. Without dates, a patient needs one scan and one row."""
    rows, scans = defaultdict(list), defaultdict(list)
    for row in table.rows:
        rows[row.patient].append(row)
    for scan in (scan for listed in patients for scan in listed):
        scans[patient_number(scan.subject)].append(scan)
    matches = {}
    for patient, listed in scans.items():
        for row in rows[patient]:
            apart = {scan: _months_apart(scan, row) for scan in listed if scan not in matches}
            if len(listed) == len(rows[patient]) == 1 and apart[listed[0]] is None:
                matches[listed[0]] = row
            near = [scan for scan, gap in apart.items() if gap is not None and gap <= MONTHS_APART]
            if near:
                matches[min(near, key=lambda scan: (not scan.may_lead, apart[scan]))] = row
    if not matches:
        raise InputError(f"{table.path}: has no row for the patient and month of any of the scans")
    return matches


def agree(table: RatioTable, pairs: Sequence[tuple[Mapping[str, float], Published]]) -> Agreement:
    """Each pair is a scan's measured ratios and its row."""
    ours = np.array([[ratios[name] for name in MEASURES] for ratios, _ in pairs]).reshape(-1, 5)
    theirs = np.array([[*row.ratios, np.mean(row.ratios)] for _, row in pairs]).reshape(-1, 5)
    lines = {
        name: _line(x, y)
        for name, x, y in zip(MEASURES, ours.T, theirs.T, strict=True)
        if _can_correlate(x, y)
    }
    # A patient's visits are not independent, so each patient counts once.
    patients, index = np.unique([row.patient for _, row in pairs], return_inverse=True)
    x, y = (
        np.bincount(index, _asymmetry(ratios)) / np.bincount(index) for ratios in (ours, theirs)
    )
    correlation = float(np.corrcoef(x, y)[0, 1]) if _can_correlate(x, y) else None
    sides: Literal["match", "swapped", "unclear"] = "unclear"
    if correlation is not None:
        t = correlation * np.sqrt((len(x) - 2) / max(1 - correlation**2, 1e-12))
        if 2 * stdtr(len(x) - 2, -abs(t)) < CHANCE:
            sides = "match" if correlation > 0 else "swapped"
    return Agreement(
        reference=table.reference,
        scans=len(pairs),
        patients=len(patients),
        measures=lines,
        asymmetry_correlation=correlation,
        sides=sides,
    )


def _months_apart(scan: Listed, row: Published) -> int | None:
    return abs(parse_month(scan.date) - row.month) if scan.date and row.month is not None else None


def _can_correlate(x: Matrix, y: Matrix) -> bool:
    return len(x) >= MIN_SCANS and bool(min(np.ptp(x), np.ptp(y)) > 1e-6)


def _asymmetry(ratios: Matrix) -> Matrix:
    return ratios[:, :4] @ [1, -1, 1, -1] / (np.abs(ratios[:, :4]).sum(1) + 1e-9)


def _line(ours: Matrix, theirs: Matrix) -> Line:
    slope, intercept = np.polyfit(ours, theirs, 1)
    return Line(
        correlation=np.corrcoef(ours, theirs)[0, 1],
        slope=slope,
        intercept=intercept,
        residual_sd=np.std(theirs - slope * ours, ddof=2),
        mean_difference=float(np.mean(ours - theirs)),
    )
