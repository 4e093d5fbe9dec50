"""Forecasts for scan files. A patient who fails never costs the others their forecasts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tcd_fast.data.patients import (
    Doses,
    LeftOut,
    read_patients,
    row_doses,
    row_subject,
    subject_folder,
)
from tcd_fast.data.slab import Screening, load_screening
from tcd_fast.errors import InputError, naming
from tcd_fast.forecast.predictor import Case, Forecast, Predictor, Settings
from tcd_fast.parallel import map_ahead


@dataclass(frozen=True)
class Request:
    subject: str
    scan: Path
    doses: Doses
    place: str = ""  # The table row it came from.

    def __post_init__(self) -> None:
        with naming(self.place):
            subject_folder(self.subject)


@dataclass(frozen=True)
class Result:
    request: Request
    screening: Screening
    forecast: Forecast


def read_requests(table: Path) -> list[Request | LeftOut]:
    requests: list[Request | LeftOut] = []
    for row in read_patients(table, ["scan"]):
        try:
            requests.append(Request(row_subject(row), row.path("scan"), row_doses(row), str(row)))
        except InputError as error:
            requests.append(LeftOut(row_subject(row), str(error)))
    return requests


def forecast_all(
    predictor: Predictor,
    requests: Sequence[Request | LeftOut],
    settings: Settings,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator[Result | LeftOut]:
    """Scans are read on other threads while the model runs. Failures may overtake results."""
    done, total = 0, len(requests) * (1 + settings.draws * settings.steps)

    def on_step(slabs: int) -> None:
        nonlocal done
        done += slabs
        on_progress(done, total)

    def run(group: list[tuple[Request, Screening]]) -> Iterator[Result | LeftOut]:
        cases = [Case(request.subject, scan.values, request.doses) for request, scan in group]
        for (request, scan), images in zip(group, predictor(cases, settings, on_step), strict=True):
            if np.isfinite(images.expected).all() and np.isfinite(images.draws).all():
                yield Result(request, scan, images)
            else:
                yield LeftOut(request.subject, f"{request.scan}: its forecast is not finite")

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
