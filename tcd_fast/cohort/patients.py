"""Patients and their scans, as listed in a table or found in a download."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tcd_fast.cohort.history import COURSE_MONTHS, Covariates
from tcd_fast.doses.course import Doses, column_names, dose_columns
from tcd_fast.formats.tables import Row, read_table, unused_columns

YEAR_DAYS = 365
WINDOW_DAYS = (270, 550)  # What may be month 12: about 9 to 18 months, since it is often 14.
ALIASES = {
    **dict.fromkeys(["patno", "subject_id", "participant_id"], "subject"),
    **{name.replace("_", ""): name for name in column_names(COURSE_MONTHS)},
    "follow_up": "followup",
    "follow_up_date": "followup_date",
}


@dataclass(frozen=True)
class Patient:
    """Someone to learn from or to forecast, before their scans are read."""

    subject: str
    scans: Mapping[int, Path]  # By days since the first, in that order.
    doses: Doses  # From the month of the first scan.
    covariates: Covariates = field(default_factory=dict)
    followup: int | None = None  # The days of the scan that is month 12.
    dated: bool = True  # Otherwise the two scans are taken to be a year apart.
    others: tuple[Path, ...] = ()  # Their scans that are not used, to recognise them by.
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Listed:
    """A scan to measure."""

    subject: str
    date: str  # YYYY-MM-DD or YYYY-MM; empty if it is not known.
    path: Path
    may_lead: bool = True  # Whether later scans may take its regions. Those of a repeat never do.
    problem: str = ""  # What is wrong with the table row that names it.


@dataclass(frozen=True)
class LeftOut:
    subject: str
    reason: str
    stage: str = ""  # The step of `prepare` that left them out: one of `decisions.STAGES`.


def read_patients(path: Path, scan_columns: Sequence[str]) -> list[Row]:
    """The rows of a table of patients, once its dose columns have been checked."""
    rows = read_table(path, ["subject", *scan_columns], ALIASES)
    dose_columns(rows[0])
    return rows


def unused_note(rows: Sequence[Row], used: Sequence[str]) -> list[str]:
    """A sentence that names the columns of a table which a command does nothing with."""
    unused = ", ".join(unused_columns(rows, ["subject", *used]))
    return [f"{rows[0].table}: these columns are not used: {unused}"] if unused else []
