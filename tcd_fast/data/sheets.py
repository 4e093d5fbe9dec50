"""The cells of a CSV, TSV or xlsx file, as text and within limits."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tcd_fast.data import files
from tcd_fast.errors import InputError

MAX_BYTES = 64 * 2**20  # Unpacked, for a workbook.
MAX_ROWS = 200_000
MAX_CELLS = 5_000_000

warnings.filterwarnings("ignore", module=r"openpyxl\.")  # It warns of styles it does not know.


class Sheet(NamedTuple):
    """A workbook's sheet, or a text file under one choice of separator."""

    name: str  # Empty for a text file.
    decimal_comma: bool  # It may come from a locale that writes 1.200 for 1200.
    lines: Iterator[tuple[int, list[str]]]  # Non-empty rows, numbered as a spreadsheet does.


def read_sheets(path: Path) -> Iterator[Sheet]:
    with files.opened(path, MAX_BYTES) as file:
        content = file.read()
    return _workbook_sheets(content) if path.suffix.lower() == ".xlsx" else _text_sheets(content)


def _text_sheets(content: bytes) -> Iterator[Sheet]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError("is not a UTF-8 table; save it as CSV UTF-8 or xlsx") from error
    for separator in ",;\t":
        yield Sheet("", separator != ",", _filled(_split(text, separator)))


def _split(text: str, separator: str) -> Iterator[list[str]]:
    if text.count(separator) > MAX_CELLS:
        raise InputError(f"has more than the {MAX_CELLS:,} cells allowed")
    lines = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    try:
        for number, line in enumerate(lines, 1):
            # A quote left open takes in the rows below it, which would vanish unnoticed.
            if any("\n" in cell and cell.count(separator) >= len(line) > 1 for cell in line):
                raise InputError(f"row {number}: a quotation mark is not closed")
            yield line
    except csv.Error as error:
        raise InputError(f"line {lines.line_num}: is not CSV ({error})") from error


def _workbook_sheets(content: bytes) -> Iterator[Sheet]:
    import openpyxl

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # Some programs store wrong ones.
        try:
            yield from ([_shown(cell) for cell in row] for row in sheet.rows)
        except (*files.DAMAGE, ValueError, SyntaxError) as error:
            raise InputError(f"is a damaged workbook ({error})") from error

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if sum(part.file_size for part in parts) > MAX_BYTES:
            raise InputError(f"unpacks to more than the {MAX_BYTES // 2**20} MB allowed")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except (*files.DAMAGE, OSError, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"is not an xlsx workbook ({error})") from error
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            yield Sheet(sheet.title, False, _filled(rows(sheet)))


def _shown(cell: Any) -> str:
    """With the leading zeros that a format such as 0000 shows."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)


def _filled(lines: Iterable[list[str]]) -> Iterator[tuple[int, list[str]]]:
    rows = cells = 0
    for number, line in enumerate(lines, 1):
        if (cells := cells + max(len(line), 1)) > MAX_CELLS:
            raise InputError(f"has more than the {MAX_CELLS:,} cells allowed")
        if any(stripped := [cell.strip() for cell in line]):
            if (rows := rows + 1) > MAX_ROWS:
                raise InputError(f"has more than the {MAX_ROWS:,} rows allowed")
            yield number, stripped
