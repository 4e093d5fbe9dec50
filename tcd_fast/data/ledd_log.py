"""Reads PPMI's medication log into one list of medications a patient."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tcd_fast.data.months import parse_month
from tcd_fast.data.tables import Row, parse_number, read_table
from tcd_fast.errors import InputError, naming

FILE_PATTERN = "LEDD_Concomitant_Medication_Log*"
TABLET_COLUMNS = ("leddstrmg", "leddose", "leddosfrq")
FORMULA = re.compile(r"(?:LD|\(([\d.,]+)\+LD\))[X×*]([\d.,]+)")
BLANK = ("", "NA", "N/A", "NAN", "NULL", ".")


@dataclass(frozen=True)
class Medication:
    """One row of the log. Its LEDD is a number, a formula, or neither."""

    name: str
    start: int  # Months, as `months.month_of` counts them; both ends are included.
    stop: int | None = None
    ledd: float | None = None
    factor: float | None = None  # A in `LD x A` and `(B + LD) x A`.
    own_levodopa: float | None = None  # B.
    tablets: float | None = None  # Strength × dose × frequency, in mg a day.
    record: str = ""
    place: str = ""


class LeddLog:
    """A patient's rows are parsed when asked for, so one bad row affects that patient alone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[str, list[Row]] = defaultdict(list)
        for row in read_table(path, ["patno", "startdt", "stopdt", "ledd"]):
            if "ledtrt" not in row.cells and "cmtrt" not in row.cells:
                raise InputError(f"{path}: has no column ledtrt")
            if row.cells.get("pd_motor_med", "1") in ("1", "1.0"):
                self._rows[_patient_number(row.cells["patno"])].append(row)

    def medications(self, subject: str) -> list[Medication]:
        return [_parse(row) for row in self._rows.get(_patient_number(subject), [])]


def _patient_number(text: str) -> str:
    """Without the leading zeros, decimals and thousands separators of a spreadsheet."""
    return re.sub(r"^0+|[.,]00?$|[.,\s](?=\d{3})", "", text)


def _parse(row: Row) -> Medication:
    def filled(column: str) -> bool:
        return row.text(column).upper() not in BLANK

    def month(column: str) -> int:
        with naming(f"{row}, column {column}"):
            return parse_month(row.text(column))

    def amount(column: str) -> float:
        if (value := row.number(column)) < 0:
            raise InputError(f"{row}, column {column}: {value:g} is negative")
        return value

    ledd = factor = own_levodopa = tablets = None
    if formula := FORMULA.fullmatch("".join(row.text("ledd").upper().split())):
        with naming(f"{row}, column ledd"):
            factor = parse_number(formula[2])
            own_levodopa = parse_number(formula[1]) if formula[1] else None
    elif filled("ledd"):
        ledd = amount("ledd")
    if ledd is None and all(map(filled, TABLET_COLUMNS)):
        strength, dose, frequency = map(amount, TABLET_COLUMNS)
        tablets = strength * dose * frequency
    return Medication(
        name=row.text("ledtrt") or row.text("cmtrt"),
        start=month("startdt"),
        stop=month("stopdt") if filled("stopdt") else None,
        ledd=ledd,
        factor=factor,
        own_levodopa=own_levodopa,
        tablets=tablets,
        record=row.text("rec_id"),
        place=str(row),
    )
