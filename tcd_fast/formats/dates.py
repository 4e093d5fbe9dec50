"""Calendar months as integers, read from the forms that PPMI and spreadsheets write."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Literal

from tcd_fast.errors import InputError

Order = Literal["month first", "day first"] | None

YEARS = range(1900, 2100)
MONTH_DAYS = 365.25 / 12
EXCEL_EPOCH = date(1899, 12, 30)  # A date cell that has lost its format counts days from here.
FORMATS = (
    *("%m/%Y", "%m-%Y", "%m.%Y", "%Y-%m", "%Y/%m", "%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%b-%y", "%b %y", "%b-%Y", "%b %Y", "%B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%d %b %Y"),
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
SERIAL = re.compile(r"([1-6]\d{4})([.,]\d*)?")
EITHER_ORDER = re.compile(r"(\d\d?)[/-](\d\d?)[/-](\d{4}|\d\d)")


def day_readings(texts: Sequence[str]) -> Iterator[list[date]]:
    """A column of days, by each of DAY_FORMS that fits all of it. Times of day are dropped."""
    for form in DAY_FORMS:
        with suppress(ValueError):
            yield [_day(text, form) for text in texts]


def parse_dates(texts: Sequence[str]) -> list[str]:
    """A column as YYYY-MM-DD, or as YYYY-MM unless all are days of one form. Blanks stay blank."""
    filled = list(filter(None, texts))
    readings = list(day_readings(filled))
    if not readings:
        order = date_order(filled)
        return [text and format_month(parse_month(text, order)) for text in texts]
    for text, *days in zip(filled, *readings, strict=True):
        if len(set(days)) > 1:
            raise InputError(f"{text!r} does not say which number is the month; write YYYY-MM-DD")
        if days[0].year not in YEARS:
            raise InputError(f"{text!r} is not in the years {YEARS[0]} to {YEARS[-1]}")
    known = dict(zip(filled, readings[0], strict=True))
    return [text and known[text].isoformat() for text in texts]


def could_be_date(text: str) -> bool:
    """In any form, and in either order of day and month."""
    with suppress(InputError):
        parse_month(text, "month first")
        return True
    return any(day.year in YEARS for (day,) in day_readings([text]))


def date_order(texts: Iterable[str]) -> Order:
    """How a table writes dates such as 01/05/2015, if its dates show that and do not disagree.

    A number over 12 is a day. So is a 1 that nearly every date has in one place, since a
    spreadsheet completes MM/YYYY with the first of the month.
    """
    matches = (EITHER_ORDER.fullmatch(TIME_OF_DAY.sub("", text)) for text in set(texts))
    pairs = [(int(match[1]), int(match[2])) for match in matches if match]
    pairs = [(first, second) for first, second in pairs if first != second]

    def holds_days(place: int) -> bool:
        days = [pair[place] for pair in pairs]
        return max(days, default=0) > 12 or days.count(1) > max(0.75 * len(days), 1)

    if holds_days(0) == holds_days(1):
        return None
    return "day first" if holds_days(0) else "month first"


def month_of(day: date) -> int:
    return 12 * day.year + day.month - 1


def format_month(month: int) -> str:
    return f"{month // 12}-{month % 12 + 1:02}"


def parse_month(text: str, order: Order = None) -> int:
    """`order` is that of the table which the text is from."""
    month = month_of(_any_day(text, order))
    if month // 12 not in YEARS:
        raise InputError(f"{text!r} is not in the years {YEARS[0]} to {YEARS[-1]}")
    return month


def _day(text: str, form: str) -> date:
    if serial := SERIAL.fullmatch(text):
        return EXCEL_EPOCH + timedelta(int(serial[1]))
    return datetime.strptime(TIME_OF_DAY.sub("", text), form).date()


def _any_day(text: str, order: Order) -> date:
    written, forms = text, list(FORMATS)
    if match := EITHER_ORDER.fullmatch(TIME_OF_DAY.sub("", text)):
        first, second = int(match[1]), int(match[2])
        if max(first, second) <= 12 and first != second and order is None:
            raise InputError(f"{text!r} does not say which number is the month; write MM/YYYY")
        day_first = first > 12 or (second <= 12 and order == "day first")
        written = "/".join(match.groups())
        forms = ["%d/%m/%Y", "%d/%m/%y"] if day_first else ["%m/%d/%Y", "%m/%d/%y"]
    for form in forms:
        with suppress(ValueError):
            return _day(written, form)
    raise InputError(f"{text!r} is not a month; write MM/YYYY or YYYY-MM")
