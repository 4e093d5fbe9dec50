"""Gathers a table's rows into patients. With dates, a subject's rows are their history."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tcd_fast.cohort.covariates import covariates_at_first
from tcd_fast.cohort.history import COURSE_MONTHS, MAX_SCANS, MAX_SPAN, whole_course
from tcd_fast.cohort.patients import (
    WINDOW_DAYS,
    YEAR_DAYS,
    Patient,
    read_patients,
    unused_note,
)
from tcd_fast.doses.course import MONTHS, dose_columns, row_doses
from tcd_fast.errors import InputError, naming
from tcd_fast.formats.dates import MONTH_DAYS, could_be_date, parse_dates
from tcd_fast.formats.subjects import row_subject, subject_folder
from tcd_fast.formats.tables import Row

PAIR = ("screening", "followup")
PAIR_DATES = ("screening_date", "followup_date")
ANY_DAY = date(2000, 1, 1)  # Stands for the date of a first scan that has none.


class Entry(NamedTuple):
    """One scan that a row names."""

    row: Row
    column: str
    day: date | None


def scan_entries(rows: Sequence[Row]) -> list[list[Entry]]:
    """For each subject of a table of scans. Without dates, each row stands alone."""
    if "date" not in rows[0].columns:
        return [[Entry(row, "scan", None)] for row in rows]
    (days,) = _dates(rows, ["date"])
    return _by_subject([Entry(row, "scan", day) for row, day in zip(rows, days, strict=True)])


def as_patient(entries: Sequence[Entry], covariates: Sequence[str]) -> Patient:
    """A row's doses count from its scan, and give way to those of a later row."""
    subject, entries = row_subject(entries[0].row), _in_order(entries)
    with naming(f"{entries[0].row}, column subject"):
        subject_folder(subject)
    days = [((entry.day or ANY_DAY) - (entries[0].day or ANY_DAY)).days for entry in entries]
    if days[-1] > MAX_SPAN * MONTH_DAYS or len(set(days)) > MAX_SCANS:
        raise InputError(
            f"{entries[-1].row}: a patient may have {MAX_SCANS} scans, within {MAX_SPAN} months"
        )
    scans = {day: entry.row.path(entry.column) for day, entry in zip(days, entries, strict=True)}
    dosed = [(round(d / MONTH_DAYS), e.row) for d, e in zip(days, entries, strict=True)]
    dosed = [item for item, entry in zip(dosed, entries, strict=True) if entry.column != PAIR[1]]
    course = whole_course([])
    for start, row in dosed:
        later = [month for month, _ in dosed if month > start]
        own = row_doses(row, (later[0] if later else COURSE_MONTHS) - start)
        stated = whole_course([np.nan] * start + list(own))
        course = np.where(np.isnan(stated), course, stated)
    return Patient(subject, scans, tuple(course.tolist()), covariates_at_first(dosed, covariates))


def read_study_table(path: Path) -> tuple[list[tuple[Patient, Row]], list[str]]:
    """The patients of a table of pairs or of dated scans, each with their first row, and notes."""
    rows = read_patients(path, [])
    if "scan" in rows[0].columns and PAIR[0] not in rows[0].columns:
        used, entries = ["scan", "date"], scan_entries(read_patients(path, ["scan", "date"]))
    else:
        used, entries = [*PAIR, *PAIR_DATES], _pair_entries(read_patients(path, PAIR))
    if not (doses := dose_columns(rows[0])):
        raise InputError(f"{path}: has no column ledd, or ledd_1 to ledd_{MONTHS}")
    patients = []
    for own in entries:
        patient, first = as_patient(own, ["age", "sex"]), _in_order(own)[0].row
        needed = patient.doses[: min(MONTHS, round(max(patient.scans) / MONTH_DAYS))]
        if len(unknown := np.flatnonzero(np.isnan(needed))):
            column = doses[0] if len(doses) == 1 else f"ledd_{unknown[0] + 1}"
            raise InputError(f"{first}, column {column}: is empty")
        near = [day for day in patient.scans if WINDOW_DAYS[0] <= day <= WINDOW_DAYS[1]]
        followup = min(near, key=lambda day: abs(day - YEAR_DAYS), default=None)
        dated = own[0].day != ANY_DAY
        patients.append((replace(patient, followup=followup, dated=dated), first))
    return patients, unused_note(rows, [*used, *doses, "age", "sex"])


def _pair_entries(rows: Sequence[Row]) -> list[list[Entry]]:
    """Dated pairs of one subject join into a history. A pair with no dates is a year apart."""
    undated, dated = [], []
    for row, first, second in zip(rows, *_dates(rows, PAIR_DATES), strict=True):
        _require_date(row, PAIR_DATES[0], first)
        _require_date(row, PAIR_DATES[1], second)
        if first is None and second is None:
            later = ANY_DAY + timedelta(YEAR_DAYS)
            undated.append([Entry(row, PAIR[0], ANY_DAY), Entry(row, PAIR[1], later)])
        elif first is None or second is None:
            raise InputError(f"{row}: needs both {' and '.join(PAIR_DATES)}, or neither")
        elif second <= first:
            raise InputError(f"{row}, column {PAIR_DATES[1]}: is not after {PAIR_DATES[0]}")
        else:
            dated += [Entry(row, PAIR[0], first), Entry(row, PAIR[1], second)]
    return undated + _by_subject(dated)


def _by_subject(entries: Sequence[Entry]) -> list[list[Entry]]:
    own = defaultdict(list)
    for entry in entries:
        own[row_subject(entry.row)].append(entry)
    return list(own.values())


def _in_order(entries: Sequence[Entry]) -> list[Entry]:
    for entry in entries:
        _require_date(entry.row, "date", entry.day)
    if len(entries) > 1 and (undated := [entry for entry in entries if entry.day is None]):
        raise InputError(f"{undated[0].row}, column date: is empty, but the subject has other rows")
    ordered = sorted(entries, key=lambda entry: entry.day or ANY_DAY)
    for one, other in itertools.pairwise(ordered):
        same = one.row.path(one.column) == other.row.path(other.column)
        if one.day == other.day and (one.column == "scan" or not same):
            raise InputError(f"{other.row}: has the subject and date of row {one.row.line}")
    return ordered


def _dates(rows: Sequence[Row], columns: Sequence[str]) -> Iterator[list[date | None]]:
    """The columns are read together, so that each may show the other's order of day and month.

    A cell that is no date is None here, so that `_require_date` can fault its patient alone.
    """
    cells = (row.key(column) for column in columns for row in rows)
    texts = [cell if could_be_date(cell) else "" for cell in cells]
    with naming(f"{rows[0].table}, column {' or '.join(columns)}"):
        days = [
            date.fromisoformat(f"{text}-15"[:10]) if text else None for text in parse_dates(texts)
        ]
    return (days[start : start + len(rows)] for start in range(0, len(days), len(rows)))


def _require_date(row: Row, column: str, day: date | None) -> None:
    if day is None and row.filled(column):
        raise InputError(
            f"{row}, column {column}: {row.text(column)!r} is not a date; write YYYY-MM-DD"
        )
