"""Age and sex from PPMI's study tables."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from tcd_fast.cohort.covariates import parse_covariate
from tcd_fast.errors import InputError, naming
from tcd_fast.formats import sheets
from tcd_fast.formats.dates import date_order, month_of, parse_month
from tcd_fast.formats.subjects import patient_number
from tcd_fast.formats.tables import Row, read_table

FILE_NAME = re.compile(r"(Demographics|Participant_Status)(\b|_)", re.IGNORECASE)
SEX_CODES = {"0": "F", "1": "M"}
CENTURY = 1200  # Months.


def is_study_table(path: Path) -> bool:
    return bool(FILE_NAME.match(path.name)) and path.suffix.lower() in sheets.SUFFIXES


class Demographics:
    """The tables were not asked for by name, so what cannot be read is noted and left unknown."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.problems: list[str] = []
        self._rows: dict[str, list[Row]] = defaultdict(list)
        for path in paths:
            try:
                for row in read_table(path, ["patno"]):
                    self._rows[patient_number(row.key("patno"))].append(row)
            except InputError as error:
                self.problems.append(str(error))
        self._order = date_order(row.key("birthdt") for rows in self._rows.values() for row in rows)

    def of(self, subject: str, screening: date) -> dict[str, float | str]:
        rows, found = self._rows.get(patient_number(subject), []), {}
        for name, column in (("age", "enroll_age"), ("age", "birthdt"), ("sex", "sex")):
            try:
                filled = [row for row in rows if row.filled(column)]
                values = {self._value(row, name, column, screening) for row in filled}
                if len(values) > 1:
                    raise InputError(f"{filled[-1]}, column {column}: differs from {filled[0]}")
                if values:
                    found[name] = values.pop()
            except InputError as error:
                self.problems.append(str(error))
        return found

    def notes(self) -> list[str]:
        count = len(self.problems)
        more = f" (and {count - 1} more)" * (count > 1)
        return [f"An age or sex is left unknown: {first}{more}" for first in self.problems[:1]]

    def _value(self, row: Row, name: str, column: str, screening: date) -> float | str:
        text = row.text(column)
        with naming(f"{row}, column {column}"):
            if column == "birthdt":
                # A spreadsheet shortens 01/1950 to Jan-50, which reads as 2050.
                months = (month_of(screening) - parse_month(text, self._order)) % CENTURY
                text = f"{months / 12:.2f}"
            elif column == "sex":
                text = SEX_CODES.get(re.sub(r"[.,]0+$", "", text), text)
            return parse_covariate(name, text, row.decimal_comma)
