"""Forecasts for scan files. A patient who fails never costs the others their forecasts."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tcd_fast.data.patients import (
    Doses,
    LeftOut,
    Roll,
    read_patients,
    row_doses,
    row_subject,
    subject_folder,
)
from tcd_fast.data.provenance import current_preprocessing
from tcd_fast.data.reader import Source, source_name
from tcd_fast.data.slab import Visit
from tcd_fast.data.visits import load_scan
from tcd_fast.errors import InputError, naming
from tcd_fast.forecast.outlook import Outlook, interpret
from tcd_fast.forecast.predictor import Case, Predictor, Settings
from tcd_fast.model.run import Run
from tcd_fast.parallel import map_ahead


@dataclass(frozen=True)
class Request:
    subject: str
    scan: Source
    regimens: Mapping[str, Doses]  # By scenario name. The patient's own doses have the name "".
    place: str = ""  # The table row it came from.

    def __post_init__(self) -> None:
        with naming(self.place):
            subject_folder(self.subject)


Loaded = tuple[Request, Visit]


@dataclass(frozen=True)
class Result:
    request: Request
    screening: Visit
    outlooks: dict[str, Outlook]  # As the request's regimens.


def read_requests(table: Path, scenarios: Mapping[str, Doses]) -> list[Request | LeftOut]:
    requests: list[Request | LeftOut] = []
    roll = Roll()
    for row in read_patients(table, ["scan"]):
        try:
            roll.enrol(row_subject(row), f"{row}, column subject")
            regimens = {"": row_doses(row), **scenarios}
            requests.append(Request(row_subject(row), row.path("scan"), regimens, str(row)))
        except InputError as error:
            requests.append(LeftOut(row_subject(row), str(error)))
    return requests


def load_all(requests: Iterable[Request], burst: int) -> Iterator[Loaded | LeftOut]:
    """Reads scans on other threads, `burst` ahead of their use."""
    return map_ahead(_load, requests, burst)


def forecast_all(
    predictor: Predictor,
    run: Run,
    patients: Iterable[Loaded],
    settings: Settings,
    on_step: Callable[[int], None] = lambda slabs: None,
) -> Iterator[Result | LeftOut]:
    remaining, mismatch = iter(patients), run.manifest.mismatch(current_preprocessing())
    while group := list(itertools.islice(remaining, predictor.patients_at_once(settings))):
        cases = [
            Case(request.subject, scan.values, doses)
            for request, scan in group
            for doses in request.regimens.values()
        ]
        forecasts = iter(predictor(cases, settings, on_step))
        for request, scan in group:
            outlooks = {
                name: interpret(
                    next(forecasts),
                    scan.core,
                    scan.regions,
                    doses,
                    run.calibration,
                    scan.flags + mismatch,
                )
                for name, doses in request.regimens.items()
            }
            if all(outlook.slabs.finite() for outlook in outlooks.values()):
                yield Result(request, scan, outlooks)
            else:
                reason = f"{source_name(request.scan)}: its forecast is not finite"
                yield LeftOut(request.subject, reason)


def _load(request: Request) -> Loaded | LeftOut:
    try:
        with naming(request.place):
            return request, load_scan(request.scan)
    except InputError as error:
        return LeftOut(request.subject, str(error))
