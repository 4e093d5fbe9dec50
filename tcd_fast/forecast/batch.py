"""Forecasts for scan files. A patient who fails never costs the others their forecasts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
from tcd_fast.data.reader import Source, source_name
from tcd_fast.data.slab import Screening, load_screening
from tcd_fast.errors import InputError, naming
from tcd_fast.forecast.outlook import Outlook, interpret
from tcd_fast.forecast.predictor import Case, Predictor, Settings
from tcd_fast.model.calibration import Calibration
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


@dataclass(frozen=True)
class Result:
    request: Request
    screening: Screening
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


def forecast_all(
    predictor: Predictor,
    calibration: Calibration,
    requests: Sequence[Request | LeftOut],
    settings: Settings,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator[Result | LeftOut]:
    """Scans are read on other threads while the model runs. Failures may overtake results."""
    cases = sum(len(request.regimens) for request in requests if isinstance(request, Request))
    done, total = 0, cases * (1 + settings.draws * settings.steps)

    def on_step(slabs: int) -> None:
        nonlocal done
        done += slabs
        on_progress(done, total)

    def run(group: list[tuple[Request, Screening]]) -> Iterator[Result | LeftOut]:
        cases = [
            Case(request.subject, scan.values, doses)
            for request, scan in group
            for doses in request.regimens.values()
        ]
        forecasts = iter(predictor(cases, settings, on_step))
        for request, scan in group:
            outlooks = {
                name: interpret(next(forecasts), scan.core, scan.regions, doses, calibration)
                for name, doses in request.regimens.items()
            }
            if all(outlook.slabs.finite() for outlook in outlooks.values()):
                yield Result(request, scan, outlooks)
            else:
                reason = f"{source_name(request.scan)}: its forecast is not finite"
                yield LeftOut(request.subject, reason)

    group, size = [], predictor.patients_at_once(settings)
    for loaded in map_ahead(_load, requests, size):
        if isinstance(loaded, LeftOut):
            yield loaded
            continue
        group.append(loaded)
        if len(group) == size:
            yield from run(group)
            group = []
    yield from run(group)


def _load(request: Request | LeftOut) -> tuple[Request, Screening] | LeftOut:
    if isinstance(request, LeftOut):
        return request
    try:
        with naming(request.place):
            return request, load_screening(request.scan)
    except InputError as error:
        return LeftOut(request.subject, str(error))
