"""Forecasts for scan files. A patient who fails never costs the others their forecasts."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tcd_fast.cohort.history import History
from tcd_fast.cohort.patients import LeftOut
from tcd_fast.cohort.visits import as_history, load_later, load_scan
from tcd_fast.errors import InputError, naming
from tcd_fast.forecast.drawer import OnStep
from tcd_fast.forecast.prediction import Prediction
from tcd_fast.forecast.predictor import Images, Predictor, Question, Wanted
from tcd_fast.forecast.requests import Request
from tcd_fast.forecast.settings import Settings
from tcd_fast.formats.dates import MONTH_DAYS
from tcd_fast.formats.sources import source_name
from tcd_fast.imaging.identity import noise_print
from tcd_fast.imaging.provenance import current_preprocessing
from tcd_fast.imaging.visit import Visit
from tcd_fast.model.run import Run
from tcd_fast.runtime.threads import map_ahead

HELD_DRAWS = 64  # The most of a patient's draws in memory, unless one horizon has more.


class Loaded(NamedTuple):
    request: Request
    history: History
    latest: Visit  # Forecasts are laid over it.
    flags: list[str]  # Of all the scans.


@dataclass(frozen=True)
class PatientForecast:
    patient: Loaded
    predictions: dict[str, list[Prediction]]  # As the request's regimens, then by horizon.


def load_patient(request: Request) -> Loaded:
    visits: dict[int, Visit] = {}
    for day, scan in request.scans.items():
        visits[day] = load_later(scan, list(visits.values())) if visits else load_scan(scan)
    last = max(visits)
    flags = [
        f"The scan {(last - day) / MONTH_DAYS:.0f} months earlier: " * (day < last) + flag
        for day, visit in visits.items()
        for flag in visit.flags
    ]
    history = as_history(visits, request.past_doses, request.covariates)
    return Loaded(request, history, visits[last], flags)


def load_all(requests: Iterable[Request], burst: int) -> Iterator[Loaded | LeftOut]:
    """Reads scans on other threads, `burst` ahead of their use."""

    def load(request: Request) -> Loaded | LeftOut:
        try:
            with naming(request.place):
                return load_patient(request)
        except InputError as error:
            return LeftOut(request.subject, str(error))

    return map_ahead(load, requests, burst)


def forecast_all(
    predictor: Predictor,
    run: Run,
    patients: Iterable[Loaded],
    settings: Settings,
    on_step: OnStep = lambda slabs: None,
    unload: Callable[[Loaded, str, Prediction], Images] | None = None,
) -> Iterator[PatientForecast | LeftOut]:
    """A patient's many draws go through `unload`, one horizon at a time, to keep memory flat."""
    remaining, mismatch = iter(patients), run.manifest.mismatch(current_preprocessing())
    while group := list(itertools.islice(remaining, predictor.patients_at_once(settings))):
        questions = list(map(_question, group))
        prospects = predictor.prospects(questions, int(settings.seed), on_step)
        wanted = [
            Wanted(prospect, month, question.stream)
            for question, own in zip(questions, prospects, strict=True)
            for prospect, month in itertools.product(own, settings.horizons)
        ]
        made = zip(wanted, predictor.images(wanted, settings, on_step), strict=True)
        for patient in group:
            request, finite = patient.request, True
            predictions: dict[str, list[Prediction]] = {name: [] for name in request.regimens}
            cases = list(itertools.product(predictions, settings.horizons))
            for name, _ in cases:
                prediction = Prediction.of(*next(made), run.calibration, patient.flags + mismatch)
                finite &= prediction.images.finite()
                if unload and settings.draws * len(cases) > HELD_DRAWS:
                    prediction = replace(prediction, images=unload(patient, name, prediction))
                predictions[name].append(prediction)
            if finite:
                yield PatientForecast(patient, predictions)
            else:
                scan = source_name(request.scans[max(request.scans)])
                yield LeftOut(request.subject, f"{scan}: its forecast is not finite")


def _question(patient: Loaded) -> Question:
    """Two patients' files may have one name, so the noise follows from the scan as well."""
    stream = f"{patient.request.subject} {noise_print(patient.latest.core)[:4].hex()}"
    return Question(patient.history, list(patient.request.regimens.values()), stream)
