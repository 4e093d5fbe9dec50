"""Calendar months as integers, read from the forms that PPMI and spreadsheets write."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta

from tcd_fast.errors import InputError

YEARS = range(1900, 2100)
EXCEL_EPOCH = date(1899, 12, 30)  # A date cell that has lost its format counts days from here.
FORMATS = (
    *("%m/%Y", "%m-%Y", "%m.%Y", "%Y-%m", "%Y/%m", "%Y-%m-%d", "%Y/%m/%d"),
    *("%b-%y", "%b %y", "%b-%Y", "%b %Y", "%B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"),
)
# PPMI's own form comes first. A spreadsheet rewrites a whole column in one of the others.
DAY_FORMS = (
    "%m/%d/%Y",
    "%m/%d/%y",
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%d/%m/%y",
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%Y%m%d",
    "%d %b %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
)
TIME_OF_DAY = re.compile(r"[ T]\d\d?:\d\d.*")


def day_readings(texts: Sequence[str]) -> Iterator[list[date]]:
    """A column of days, by each of DAY_FORMS that fits all of it. Times of day are dropped."""
    for form in DAY_FORMS:
        with suppress(ValueError):
            yield [datetime.strptime(TIME_OF_DAY.sub("", text), form).date() for text in texts]


def parse_dates(texts: Sequence[str]) -> list[str]:
    """A column as YYYY-MM-DD, or as YYYY-MM unless all are days of one form. Blanks stay blank."""
    filled = list(filter(None, texts))
    readings = list(day_readings(filled))
    if not readings:
        return [text and format_month(parse_month(text)) for text in texts]
    for text, *days in zip(filled, *readings, strict=True):
        if len(set(days)) > 1:
            raise InputError(f"{text!r} does not say which number is the month; write YYYY-MM-DD")
        if days[0].year not in YEARS:
            raise InputError(f"{text!r} is not in the years {YEARS[0]} to {YEARS[-1]}")
    known = dict(zip(filled, readings[0], strict=True))
    return [text and known[text].isoformat() for text in texts]


def month_of(day: date) -> int:
    return 12 * day.year + day.month - 1


def format_month(month: int) -> str:
    return f"{month // 12}-{month % 12 + 1:02}"


def parse_month(text: str) -> int:
    month = _parse(text)
    if month // 12 not in YEARS:
        raise InputError(f"{text!r} is not in the years {YEARS[0]} to {YEARS[-1]}")
    return month


def _parse(text: str) -> int:
    day = TIME_OF_DAY.sub("", text)
    if match := re.fullmatch(r"([2-6]\d{4})([.,]0*)?", day):
        return month_of(EXCEL_EPOCH + timedelta(int(match[1])))
    if match := re.fullmatch(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)", day):
        return _month_of_full_date(text, int(match[1]), int(match[2]), match[3])
    for form in FORMATS:
        with suppress(ValueError):
            return month_of(datetime.strptime(day, form))
    raise InputError(f"{text!r} is not a month; write MM/YYYY or YYYY-MM")


def _month_of_full_date(text: str, first: int, second: int, year: str) -> int:
    """A spreadsheet completes a month with day 1, so beside a 1 the other number is the month."""
    months = {number for number in (first, second) if 1 <= number <= 12}
    if len(months) == 2:
        months.discard(1)
    if len(months) != 1 or not 1 <= min(first, second) <= max(first, second) <= 31:
        raise InputError(f"{text!r} does not say which number is the month; write MM/YYYY")
    century = 0 if year[2:] else 1900 if int(year) > 68 else 2000  # As strptime has it.
    return 12 * (century + int(year)) + months.pop() - 1
