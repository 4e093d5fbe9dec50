"""Monthly levodopa-equivalent daily doses from a patient's medications, by either rule."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tcd_fast.choices import RuleName
from tcd_fast.doses.course import MONTHS, Doses, check_dose
from tcd_fast.doses.drugs import DrugTable
from tcd_fast.doses.log import Medication
from tcd_fast.doses.regimen import month_dose
from tcd_fast.errors import InputError, naming
from tcd_fast.formats.dates import format_month

# How PPMI's script knows levodopa. LEV takes in Stalevo.
PPMI_LEVODOPA = re.compile("LEV|DOP|RYTA|SINEMET|STANEK|INBRIJA|ISICOM|NACOM|PROLOPA", re.I)


@dataclass(frozen=True)
class Month:
    month: str  # YYYY-MM.
    ledd: float | None  # None if it cannot be worked out; `note` then says why.
    rows: list[Medication]
    note: str = ""


class Rule:
    """How rows of the log add up. `drugs` extends the default rule's table."""

    def __init__(self, name: str = "default", drugs: Path | None = None) -> None:
        if name not in list(RuleName):
            raise InputError(f"rule must be {' or '.join(RuleName)}")
        if name == RuleName.ppmi and drugs:
            raise InputError("--drugs is for the default rule; PPMI's own uses no table of drugs")
        self._table = None
        if name == RuleName.default:
            self._table = DrugTable(drugs) if drugs else _built_in_drugs()

    def explain(
        self, medications: Sequence[Medication], first: int, count: int = MONTHS
    ) -> list[Month]:
        """`count` months, from month `first` on."""
        months = []
        for month in range(first, first + count):
            active = [row for row in medications if row.active(month)]
            try:
                dose, note = self._dose(medications, active, month)
                with naming(f"{' and '.join(row.place for row in active)}, column ledd"):
                    check_dose(dose)
                months.append(Month(format_month(month), round(dose, 6), active, note))
            except InputError as error:
                months.append(Month(format_month(month), None, active, str(error)))
        return months

    def _dose(
        self, medications: Sequence[Medication], active: list[Medication], month: int
    ) -> tuple[float, str]:
        if problems := [row.problem for row in active if row.problem]:
            raise InputError(problems[0])
        if self._table is None:
            return _ppmi_dose(active), ""
        for row in medications:
            if row.stops_before_it_starts:  # Either date may be wrong, so no month is safe.
                raise InputError(f"{row.place}: stops before it starts; correct its dates")
        return month_dose(active, month, self._table)


def known_doses(months: Sequence[Month]) -> Doses:
    """A month that is unknown is an InputError, never zero."""
    for month in months:
        if month.ledd is None:
            raise InputError(f"the dose in {month.month} is unknown: {month.note}")
    return tuple(month.ledd or 0.0 for month in months)


@functools.cache
def _built_in_drugs() -> DrugTable:
    return DrugTable()


def _ppmi_dose(active: list[Medication]) -> float:
    """Every row's value, plus (B + LD) × A for each formula. What is blank counts as zero."""
    levodopa = others = 0.0
    for row in active:
        if not PPMI_LEVODOPA.search(row.name):
            others += row.ledd or 0
        elif row.ledd is None and row.tablets_problem:
            raise InputError(row.tablets_problem)
        else:
            levodopa += (row.tablets or 0) if row.ledd is None else row.ledd
    formulas = sum(((row.own_levodopa or 0) + levodopa) * (row.factor or 0) for row in active)
    return levodopa + others + formulas
