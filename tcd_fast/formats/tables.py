"""The one reader and the one writer of tables. Every cell is read as text."""

import csv
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tcd_fast.errors import InputError, naming
from tcd_fast.formats.sheets import Sheet, read_sheets
from tcd_fast.formats.workbooks import Uncalculated
from tcd_fast.store.folders import write_whole

HEADER_WITHIN = 50  # Title rows may stand above the header.
FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
BLANK = ("", "NA", "N/A", "#N/A", "NAN", "NULL", ".", "-")  # As R, SAS and Excel write it.


@dataclass(frozen=True)
class Row:
    table: Path
    line: int  # As a spreadsheet numbers it.
    columns: Mapping[str, int]  # By name, in lower case with underscores.
    cells: Sequence[str]
    decimal_comma: bool
    spill: bool  # The row has cells beyond the last column.

    def __str__(self) -> str:
        return f"{self.table}, row {self.line}"

    def key(self, column: str) -> str:
        """Like `text`, but even from a malformed row: enough to say whose row it is."""
        index = self.columns.get(column, len(self.cells))
        cell = self.cells[index] if index < len(self.cells) else ""
        return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_START) else cell

    def text(self, column: str) -> str:
        """Empty for a blank cell or an absent column."""
        if self.spill:
            raise InputError(f"{self}: has more cells than the header has columns")
        return self.calculated(column)

    def calculated(self, column: str) -> str:
        if isinstance(cell := self.key(column), Uncalculated):
            raise InputError(
                f"{self}, column {column}: is a formula with no stored value; open the workbook in"
                " Excel and save it"
            )
        return cell

    def filled(self, column: str) -> bool:
        return self.text(column).upper() not in BLANK

    def number(self, column: str, grouped: bool = True) -> float:
        """Unless it may be `grouped` in thousands, 1,234 has three decimals."""
        return self.parse(column, self.text(column), grouped)

    def amount(self, column: str, grouped: bool = True) -> float:
        if (value := self.number(column, grouped)) < 0:
            raise InputError(f"{self}, column {column}: {value:g} is negative")
        return value

    def parse(self, column: str, text: str, grouped: bool = False) -> float:
        """One number of a cell, which may hold several."""
        with naming(f"{self}, column {column}"):
            return parse_number(text.strip(), self.decimal_comma, grouped)

    def path(self, column: str) -> Path:
        """A path relative to the table."""
        if not (text := self.text(column)):
            raise InputError(f"{self}, column {column}: is empty")
        return self.table.parent / text.replace("\\", os.sep)


def parse_number(text: str, decimal_comma: bool = False, grouped: bool = True) -> float:
    text = re.sub(r"(?<=\d)[\u00a0\u202f](?=\d{3})", "", text)  # No-break spaces group thousands.
    marks = "[.,]" if decimal_comma else ","
    if grouped and re.fullmatch(rf"[1-9]\d{{0,2}}{marks}\d{{3}}", text):
        raise InputError(
            f"{text!r} may have a thousands separator or three decimals; remove either"
        )
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", text):
        raise InputError(f"{text!r} is not a number" if text else "is empty")
    return float(text.replace(",", "."))


def read_table(
    path: Path, columns: Sequence[str], aliases: Mapping[str, str] | None = None
) -> list[Row]:
    """The non-empty rows of a text table or a workbook, below the first that names all `columns`.

    `aliases` gives the usual name for each other name that a column may have.
    """
    with naming(path):
        found: dict[str, list[Row]] = {}
        closest = list(columns)
        for sheet in read_sheets(path):
            for _, line in itertools.islice(sheet.lines, HEADER_WITHIN):
                header = _column_names(line, aliases or {})
                if not (missing := [column for column in columns if column not in header]):
                    found[sheet.name] = _rows(path, line, header, sheet)
                    break
                closest = min(closest, missing, key=len)
            if "" in found:
                break
        filled = {name: rows for name, rows in found.items() if rows}
        if len(filled) > 1:
            raise InputError(f"has the table on more than one sheet: {', '.join(filled)}")
        if not filled:
            raise InputError(
                "has a header but no rows" if found else f"has no column {', '.join(closest)}"
            )
        return filled.popitem()[1]


def unused_columns(rows: Sequence[Row], used: Collection[str]) -> list[str]:
    """The other columns that hold anything. One with no name is given by its place."""
    names = {index: name for name, index in rows[0].columns.items()}
    return [
        names.get(index, f"number {index + 1}")
        for index in range(max(names) + 1)
        if names.get(index) not in used and any(any(row.cells[index : index + 1]) for row in rows)
    ]


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which reading removes."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_START) else cell
            for cell in row
        )
    write_whole(path, text.getvalue().encode(errors="backslashreplace"))


def column_key(title: str) -> str:
    return re.sub(r"[\s_-]+", "_", title.lower())


def _column_names(line: list[str], aliases: Mapping[str, str]) -> list[str]:
    names = list(map(column_key, line))
    return [name if aliases.get(name) in names else aliases.get(name, name) for name in names]


def _rows(path: Path, titles: list[str], header: list[str], sheet: Sheet) -> list[Row]:
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"has more than one column {', '.join(repeated)}")
    columns = {name: index for index, name in enumerate(header) if name}
    width = max(columns.values()) + 1

    def repeats_header(line: list[str]) -> bool:
        """As where files were joined end to end."""
        return [cell.lower() for cell in line[:width]] == [cell.lower() for cell in titles[:width]]

    return [
        Row(path, number, columns, line, sheet.decimal_comma, any(line[width:]))
        for number, line in sheet.lines
        if not repeats_header(line)
    ]
