"""Monthly levodopa-equivalent daily doses from a patient's medications."""

import re
from collections.abc import Sequence

from tcd_fast.data.ledd_log import Medication
from tcd_fast.data.patients import MONTHS, Doses, check_doses
from tcd_fast.errors import InputError, naming

LEVODOPA = re.compile(
    "LEV|(?<!CARBI)DOP|RYTA|SINEMET|STANEK|INBRIJA|ISICOM|NACOM|PROLOPA|DUOPA|PARCOPA|DHIVY|CREXONT",
    re.IGNORECASE,
)
CARBIDOPA = re.compile(r"(CARBIDOPA|LODOSYN)( ?\d+ ?MG)?", re.IGNORECASE)
ANTICHOLINERGIC = re.compile(
    "BENZ?A?TROPIN|COGENTIN|TRIHEX|BENZHEXOL|ARTANE|PARKOPAN|BIPERIDEN|AKINETON|PROCYCLIDIN"
    "|KEMADRIN|ORPHENADRIN|ETHOPROPAZIN|PARSITAN|BORNAPRIN|SORMODREN",
    re.IGNORECASE,
)


def monthly_ledd(medications: Sequence[Medication], first_month: int) -> Doses:
    """Twelve doses from `first_month` on. A month that cannot be worked out is an InputError."""
    distinct = {row.record or index: row for index, row in enumerate(medications)}.values()
    doses = [_month_dose(list(distinct), first_month + offset) for offset in range(MONTHS)]
    with naming("the log's monthly total"):
        return check_doses(doses)


def _month_dose(medications: list[Medication], month: int) -> float:
    """Where one row stops and another starts, the mean of the regimens before and after."""
    active = [
        row for row in medications if row.start <= month and (row.stop is None or month <= row.stop)
    ]
    before = [row for row in active if row.start < month or row.stop == month]
    after = [row for row in active if row.stop != month or row.start == month]
    if len(before) < len(active) > len(after):
        return (_regimen_dose(before) + _regimen_dose(after)) / 2
    return _regimen_dose(active)


def _regimen_dose(regimen: list[Medication]) -> float:
    """LD × (1 + each distinct factor) + the other drugs."""
    levodopa = others = 0.0
    for row in regimen:
        if row.own_levodopa is not None:
            levodopa += row.own_levodopa
        elif LEVODOPA.search(row.name):
            levodopa += _known(row, row.tablets if row.ledd is None else row.ledd)
        elif not (row.factor or ANTICHOLINERGIC.search(row.name) or CARBIDOPA.fullmatch(row.name)):
            others += _known(row, row.ledd)
    return levodopa * (1 + sum({row.factor for row in regimen if row.factor})) + others


def _known(row: Medication, dose: float | None) -> float:
    if dose is None:
        raise InputError(f"{row.place}: the dose of {row.name!r} cannot be worked out")
    return dose
