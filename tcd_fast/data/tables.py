"""The one reader and the one writer of tables. Every cell is read as text."""

import csv
import io
import os
import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tcd_fast.errors import InputError, naming

MAX_BYTES = 64 * 2**20
HEADER_WITHIN = 50  # Title rows may stand above the header.
FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Row:
    table: Path
    line: int  # As a spreadsheet numbers it.
    cells: dict[str, str]  # By lower-case column name.
    decimal_comma: bool = False  # The file may come from a locale that writes 1.200 for 1200.
    spill: bool = False  # The row has cells beyond the last column.

    def __str__(self) -> str:
        return f"{self.table}, row {self.line}"

    def text(self, column: str) -> str:
        """Empty for a blank cell or an absent column."""
        if self.spill:
            raise InputError(f"{self}: has more cells than the header has columns")
        return self.cells.get(column, "")

    def number(self, column: str) -> float:
        text = self.text(column)
        with naming(f"{self}, column {column}"):
            return parse_number(text, self.decimal_comma)

    def path(self, column: str) -> Path:
        """A path relative to the table."""
        if not (text := self.text(column)):
            raise InputError(f"{self}, column {column}: is empty")
        return self.table.parent / text.replace("\\", os.sep)


def parse_number(text: str, decimal_comma: bool = False) -> float:
    text = re.sub(r"(?<=\d)[\u00a0\u202f](?=\d{3})", "", text)  # No-break spaces group thousands.
    marks = "[.,]" if decimal_comma else ","
    if re.fullmatch(rf"[1-9]\d{{0,2}}{marks}\d{{3}}", text):
        raise InputError(
            f"{text!r} may have a thousands separator or three decimals; remove either"
        )
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", text):
        raise InputError(f"{text!r} is not a number" if text else "is empty")
    return float(text.replace(",", "."))


def read_table(path: Path, columns: Sequence[str]) -> list[Row]:
    """The non-empty rows of a CSV, TSV or xlsx file, below the first that names all `columns`."""
    with naming(path):
        if not path.is_file():
            raise InputError("no such file")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"is larger than the {MAX_BYTES // 2**20} MB allowed for a table")
        readings = _read_workbook(path) if path.suffix.lower() == ".xlsx" else _read_text(path)
        closest = list(columns)
        for decimal_comma, lines in readings:
            for index, line in enumerate(lines[:HEADER_WITHIN]):
                header = [re.sub(r"\s+", "_", name.strip().lower()) for name in line]
                missing = [column for column in columns if column not in header]
                if not missing:
                    return _rows(path, header, lines, index + 1, decimal_comma)
                closest = min(closest, missing, key=len)
        raise InputError(f"has no column {', '.join(closest)}")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which reading removes."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for row in rows:
            writer.writerow(
                f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_START) else cell
                for cell in row
            )


def _rows(
    path: Path, header: list[str], lines: list[list[str]], start: int, decimal_comma: bool
) -> list[Row]:
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise InputError(f"has more than one column {', '.join(sorted(repeated))}")
    rows = []
    for number, line in enumerate(lines[start:], start + 1):
        cells = [_unquote(cell.strip()) for cell in line]
        if any(cells):
            named = dict(zip(header, cells + [""] * len(header), strict=False))
            rows.append(Row(path, number, named, decimal_comma, any(cells[len(header) :])))
    if not rows:
        raise InputError("has a header but no rows")
    return rows


def _unquote(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_START) else cell


def _read_text(path: Path) -> Iterable[tuple[bool, list[list[str]]]]:
    """The file split by each separator in turn."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t":
            lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            yield separator == ";", list(lines)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError("is not a UTF-8 table; save it as CSV UTF-8 or xlsx") from error


def _read_workbook(path: Path) -> Iterable[tuple[bool, list[list[str]]]]:
    """Each sheet in turn."""
    import openpyxl

    try:
        for sheet in openpyxl.load_workbook(path, data_only=True):
            yield (
                False,
                [["" if cell is None else str(cell) for cell in row] for row in sheet.values],
            )
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"is not an xlsx workbook ({error})") from error
