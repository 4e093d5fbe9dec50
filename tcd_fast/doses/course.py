"""A course of monthly doses, as typed in an option or a table."""

import math
import re
from collections.abc import Sequence

from tcd_fast.choices import MAX_HORIZON
from tcd_fast.errors import InputError, naming
from tcd_fast.formats.tables import Row, parse_number

MONTHS = 12  # The publication's course, and the default horizon.
MAX_DOSE = 10_000  # mg a day.
UNKNOWN = math.nan

# LEDD in mg a day, from month 1 on. A month may be UNKNOWN, and so are all after the last.
Doses = tuple[float, ...]


def column_names(months: int) -> list[str]:
    return [f"ledd_{month}" for month in range(1, months + 1)]


def check_dose(dose: float) -> float:
    if not 0 <= dose <= MAX_DOSE:
        raise InputError(f"{dose:g} is not a dose from 0 to {MAX_DOSE:,} mg a day")
    return float(dose)


def check_doses(doses: Sequence[float], any_length: bool = False) -> Doses:
    """One dose stands for every month. More must be twelve, unless `any_length` is allowed."""
    if any_length and not 1 <= len(doses) <= MAX_HORIZON:
        raise InputError(f"has {len(doses)} doses; give up to {MAX_HORIZON}, or one for all months")
    if not any_length and len(doses) not in (1, MONTHS):
        raise InputError(f"has {len(doses)} doses; give twelve, or one for all twelve months")
    return tuple(map(check_dose, doses)) * (MAX_HORIZON if len(doses) == 1 else 1)


def parse_doses(text: str, any_length: bool = False) -> Doses:
    return check_doses([parse_number(part.strip()) for part in text.split(",")], any_length)


def row_doses(row: Row, steady_months: int = MAX_HORIZON) -> Doses:
    """From `ledd_1`, `ledd_2` and so on. A lone column stands for `steady_months` equal months."""
    doses = []
    for column in dose_columns(row):
        dose = row.number(column) if row.filled(column) else None
        with naming(f"{row}, column {column}"):
            doses.append(UNKNOWN if dose is None else check_dose(dose))
    return tuple(doses) * (steady_months if len(doses) == 1 else 1)


def dose_columns(row: Row) -> list[str]:
    found = [name for name in row.columns if re.fullmatch(r"ledd(_\d+)?", name)]
    if found == ["ledd"]:
        return found
    if "ledd" in found or "ledd_0" in found:
        raise InputError(f"{row.table}: needs either a column ledd, or columns from ledd_1 on")
    if missing := [name for name in column_names(len(found)) if name not in found]:
        raise InputError(f"{row.table}: has no column {', '.join(missing)}")
    return column_names(len(found))
