"""What `sample` is asked to forecast: one scan or a table of them, under named courses of doses."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tcd_fast.cohort.covariates import parse_covariate
from tcd_fast.cohort.history import Covariates
from tcd_fast.cohort.patients import LeftOut, unused_note
from tcd_fast.cohort.rows import Entry, as_patient
from tcd_fast.doses.course import Doses, dose_columns, parse_doses
from tcd_fast.errors import InputError, naming
from tcd_fast.formats.dates import MONTH_DAYS
from tcd_fast.formats.sources import Source
from tcd_fast.formats.subjects import UniqueIds, row_subject, subject_folder
from tcd_fast.formats.tables import column_key

SCENARIO_NAME = r"[A-Za-z0-9_ +.%-]{1,30}"
ALWAYS_READ = ("age", "sex")  # Anyone may give these, whether or not a run has learned from them.


@dataclass(frozen=True)
class Request:
    subject: str
    scans: Mapping[int, Source]  # By days since the first, in that order.
    # From the latest scan on, by scenario name. The patient's own doses have the name "".
    regimens: Mapping[str, Doses]
    past_doses: Doses = ()  # From the first scan on.
    covariates: Covariates = field(default_factory=dict)  # At the first scan.
    place: str = ""  # The table row it came from.

    def __post_init__(self) -> None:
        with naming(self.place):
            subject_folder(self.subject)


def as_requests(
    patients: Sequence[Sequence[Entry]], scenarios: Mapping[str, Doses], covariates: Sequence[str]
) -> tuple[list[Request | LeftOut], list[str]]:
    """With a note of any columns that are not used. `covariates` are those that the run takes."""
    requests: list[Request | LeftOut] = []
    ids, rows = UniqueIds(), [entry.row for entries in patients for entry in entries]
    for entries in patients:
        row = entries[-1].row
        try:
            ids.add(row_subject(row), f"{row}, column subject")
            patient = as_patient(entries, covariates)
            now = round(max(patient.scans) / MONTH_DAYS)
            regimens, past = {"": patient.doses[now:], **scenarios}, patient.doses[:now]
            requests.append(
                Request(
                    patient.subject, patient.scans, regimens, past, patient.covariates, str(row)
                )
            )
        except InputError as error:
            requests.append(LeftOut(row_subject(row), str(error)))
    return requests, unused_note(rows, ["scan", "date", *dose_columns(rows[0]), *covariates])


def read_covariates(given: Mapping[str, object], known: Sequence[str]) -> Covariates:
    """Values that are None or NaN are missing. A name that the run does not take is a mistake."""
    found = {}
    for name, value in given.items():
        key = column_key(name)
        with naming(name):
            if key not in (*known, *ALWAYS_READ):
                raise InputError(
                    f"is not among the run's covariates ({', '.join(known) or 'none'})"
                )
            if value is not None and value == value:
                found[key] = parse_covariate(key, str(value).strip())
    return found


def parse_scenarios(texts: Iterable[str], any_length: bool = False) -> dict[str, Doses]:
    """From `NAME=D1,...,D12`."""
    scenarios: dict[str, Doses] = {}
    for text in texts:
        name, equals, doses = (part.strip() for part in text.rpartition("="))
        with naming(f"--scenario {text}"):
            if not equals or not re.fullmatch(SCENARIO_NAME, name):
                raise InputError(
                    "write NAME=D1,...,D12, with a name of up to 30 of A-Z a-z 0-9 _+-.% and space"
                )
            if scenario_label(name).lower() in (scenario_label(s).lower() for s in scenarios):
                raise InputError("its name is repeated")
            scenarios[name] = parse_doses(doses, any_length)
    return scenarios


def scenario_label(name: str) -> str:
    """As it stands in a file name."""
    return name.replace(" ", "_")
