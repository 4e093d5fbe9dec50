"""Monthly levodopa-equivalent daily doses from a patient's medications, by either rule."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tcd_fast.data.ledd_log import Medication
from tcd_fast.data.months import format_month
from tcd_fast.data.patients import MONTHS, Doses, check_doses
from tcd_fast.errors import InputError, naming

PPMI_NAMES = "LEV|RYTA|SINEMET|STANEK|INBRIJA|ISICOM|NACOM|PROLOPA"  # LEV takes in Stalevo.
PPMI_LEVODOPA = re.compile(f"{PPMI_NAMES}|DOP", re.IGNORECASE)
LEVODOPA = re.compile(f"{PPMI_NAMES}|(?<!CARBI)DOP|DUOPA|PARCOPA|DHIVY|CREXONT", re.IGNORECASE)
ANTICHOLINERGIC = re.compile(
    "BENZ?A?TROPIN|COGENTIN|TRIHEX|BENZHEXOL|ARTANE|PARKOPAN|BIPERIDEN|AKINETON|PROCYCLIDIN"
    "|KEMADRIN|ORPHENADRIN|ETHOPROPAZIN|PARSITAN|BORNAPRIN|SORMODREN",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Month:
    month: str  # YYYY-MM.
    ledd: float | None  # None if it cannot be worked out; `note` then says why.
    rows: list[Medication]
    note: str = ""


def explain_months(medications: Sequence[Medication], first: int, rule: str) -> list[Month]:
    if rule not in RULES:
        raise InputError(f"rule must be {' or '.join(RULES)}")
    months = []
    for month in range(first, first + MONTHS):
        active = [row for row in medications if row.active(month)]
        try:
            if problems := [row.problem for row in active if row.problem]:
                raise InputError(problems[0])
            dose, note = RULES[rule](active, month)
            with naming(f"{' and '.join(row.place for row in active)}, column ledd"):
                check_doses([dose])
            months.append(Month(format_month(month), round(dose, 6), active, note))
        except InputError as error:
            months.append(Month(format_month(month), None, active, str(error)))
    return months


def known_doses(months: Sequence[Month]) -> Doses:
    """A month that is unknown is an InputError, never zero."""
    for month in months:
        if month.ledd is None:
            raise InputError(f"the dose in {month.month} is unknown: {month.note}")
    return tuple(month.ledd or 0.0 for month in months)


def monthly_ledd(medications: Sequence[Medication], first: int, rule: str = "default") -> Doses:
    """Twelve doses, from month `first` on."""
    return known_doses(explain_months(medications, first, rule))


def _ppmi_rule(active: list[Medication], month: int) -> tuple[float, str]:
    """Every row's value, plus (B + LD) × A for each formula. What is unknown counts as zero."""
    levodopa = [row for row in active if PPMI_LEVODOPA.search(row.name)]
    total = sum(_levodopa_dose(row) or 0 for row in levodopa)
    others = sum(row.ledd or 0 for row in active if not PPMI_LEVODOPA.search(row.name))
    formulas = sum(((row.own_levodopa or 0) + total) * (row.factor or 0) for row in active)
    return total + others + formulas, ""


def _default_rule(active: list[Medication], month: int) -> tuple[float, str]:
    """Where one row stops and another starts, the mean of the regimens before and after."""
    distinct: dict[str | int, Medication] = {}
    for index, row in enumerate(active):
        if (first := distinct.setdefault(row.record or index, row)) != row:
            raise InputError(
                f"{row.place}: has the REC_ID of row {first.line}, but differs from it"
            )
    rows = list(distinct.values())
    before = [row for row in rows if row.start != month or row.stop == month]
    after = [row for row in rows if row.stop != month or row.start == month]
    if len(before) < len(rows) > len(after):
        old, new = _regimen_dose(before), _regimen_dose(after)
        return (old + new) / 2, f"the mean of {old:g} before the change and {new:g} after it"
    return _regimen_dose(rows), ""


def _regimen_dose(regimen: list[Medication]) -> float:
    """LD × (1 + each distinct factor) + the other drugs."""
    levodopa = others = 0.0
    for row in regimen:
        if row.own_levodopa is not None:
            levodopa += row.own_levodopa
        elif LEVODOPA.search(row.name):
            levodopa += _known(row, _levodopa_dose(row))
        elif row.factor is None and not _counts_zero(row.name):
            others += _known(row, row.ledd)
    return levodopa * (1 + sum({row.factor for row in regimen if row.factor})) + others


def _counts_zero(name: str) -> bool:
    words = re.findall(r"[A-Z]+", name.upper())
    carbidopa = {"CARBIDOPA", "LODOSYN"}
    alone = bool(carbidopa & set(words)) and set(words) <= carbidopa | {"MG"}
    # Two strengths, as in 25/100, mean the tablet with levodopa.
    return bool(ANTICHOLINERGIC.search(name)) or (alone and len(re.findall(r"[\d.]+", name)) < 2)


def _levodopa_dose(row: Medication) -> float | None:
    return row.tablets if row.ledd is None else row.ledd


def _known(row: Medication, dose: float | None) -> float:
    if dose is None:
        raise InputError(f"{row.place}: the dose of {row.name!r} cannot be worked out")
    return dose


RULES = {"default": _default_rule, "ppmi": _ppmi_rule}
