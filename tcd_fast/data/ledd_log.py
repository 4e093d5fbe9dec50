"""Reads PPMI's medication log into one list of medications a patient."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from tcd_fast.data.months import parse_month
from tcd_fast.data.patients import patient_number, row_patient
from tcd_fast.data.tables import Row, parse_number, read_table
from tcd_fast.errors import InputError, naming

FILE_NAME = "LEDD_Concomitant_Medication_Log"
FILE_PATTERN = re.compile(rf"{FILE_NAME}.*\.(csv|tsv|xlsx)", re.IGNORECASE)
TABLET_COLUMNS = ("leddstrmg", "leddose", "leddosfrq")
FORMULA = re.compile(r"(?:LD|\(([\d.,]+)\+LD\))[X×*]([\d.,]+)")
BLANK = ("", "NA", "N/A", "#N/A", "NAN", "NULL", ".", "-")
MEDICATED = {"1": True, "1.0": True, "1,0": True, "TRUE": True, "YES": True}
MEDICATED |= dict.fromkeys(["0", "0.0", "0,0", "FALSE", "NO", *BLANK], False)


@dataclass(frozen=True)
class Medication:
    """One row of the log. Its LEDD is a number, a formula, or neither."""

    name: str
    start: int | None  # Months, as `months.month_of` counts them; both ends are included.
    stop: int | None = None
    ledd: float | None = None
    factor: float | None = None  # A in `LD x A` and `(B + LD) x A`.
    own_levodopa: float | None = None  # B.
    tablets: float | None = None  # Strength × dose × frequency, in mg a day.
    record: str = ""
    problem: str = field(default="", compare=False)  # What could not be read.
    place: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)

    def written(self) -> str:
        """The LEDD in the log's own notation."""
        if self.factor is not None:
            own = self.own_levodopa
            return f"{'LD' if own is None else f'({own:g} + LD)'} x {self.factor:g}"
        if self.ledd is not None:
            return f"{self.ledd:g}"
        return "no LEDD" + (f"; {self.tablets:g} mg a day" if self.tablets else "")

    def active(self, month: int) -> bool:
        """A date that could not be read sets no bound."""
        after = self.start is None or self.start <= month
        return after and (self.stop is None or month <= self.stop)


class LeddLog:
    """A row that cannot be read affects that patient alone, and only in its own months."""

    def __init__(self, path: Path) -> None:
        self.path = path
        rows = read_table(path, ["patno", "ledtrt", "startdt", "stopdt"], {"cmtrt": "ledtrt"})
        if "ledd" not in rows[0].columns:
            raise InputError(f"{path}: has no column LEDD; the right file is {FILE_NAME}")
        self._rows: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            marked = row.key("pd_motor_med").upper() if "pd_motor_med" in row.columns else "1"
            if marked not in MEDICATED:
                raise InputError(f"{row}, column pd_motor_med: {marked!r} is not 1, 0 or blank")
            if MEDICATED[marked] and any(
                char.isdigit() for char in row.key("startdt") + row.key("patno")
            ):
                self._rows[row_patient(row, "patno")].append(row)

    def medications(self, subject: str, keep_untreated: bool = False) -> list[Medication]:
        rows = self._rows.get(patient_number(subject), [])
        if not rows and not keep_untreated:
            raise InputError(
                f"has no row in {self.path.name}; --keep-untreated takes that as no drug"
            )
        return list(map(_parse, rows))


def _parse(row: Row) -> Medication:
    medication = Medication(
        row.key("ledtrt"), None, record=row.key("rec_id"), place=str(row), line=row.line
    )
    for read in (_read_start, _read_stop, _read_dose):
        try:
            medication = read(row, medication)
        except InputError as error:
            medication = replace(medication, problem=medication.problem or str(error))
    return medication


def _filled(row: Row, column: str) -> bool:
    return row.text(column).upper() not in BLANK


def _month(row: Row, column: str) -> int:
    text = row.text(column)
    with naming(f"{row}, column {column}"):
        return parse_month(text)


def _read_start(row: Row, medication: Medication) -> Medication:
    return replace(medication, start=_month(row, "startdt"))


def _read_stop(row: Row, medication: Medication) -> Medication:
    return replace(medication, stop=_month(row, "stopdt") if _filled(row, "stopdt") else None)


def _read_dose(row: Row, medication: Medication) -> Medication:
    def amount(column: str) -> float:
        if (value := row.number(column)) < 0:
            raise InputError(f"{row}, column {column}: {value:g} is negative")
        return value

    if formula := FORMULA.fullmatch("".join(row.text("ledd").upper().split())):
        with naming(f"{row}, column ledd"):
            factor = parse_number(formula[2])
            own = parse_number(formula[1], row.decimal_comma) if formula[1] else None
            if factor > 1:
                raise InputError(f"the factor {factor:g} is above 1")
        medication = replace(medication, factor=factor, own_levodopa=own)
    elif _filled(row, "ledd"):
        return replace(medication, ledd=amount("ledd"))
    if all(_filled(row, column) for column in TABLET_COLUMNS):
        strength, dose, frequency = map(amount, TABLET_COLUMNS)
        return replace(medication, tablets=strength * dose * frequency)
    return medication
