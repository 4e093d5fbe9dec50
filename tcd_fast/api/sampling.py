"""Forecasts many patients into a folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from tcd_fast.api import resume
from tcd_fast.api.arguments import Progress, silent
from tcd_fast.api.models import Model
from tcd_fast.api.orders import Order
from tcd_fast.cohort.patients import LeftOut
from tcd_fast.errors import InputError, naming
from tcd_fast.forecast.batch import Loaded, PatientForecast, forecast_all, load_all
from tcd_fast.forecast.predictor import SLAB_BYTES
from tcd_fast.forecast.requests import Request
from tcd_fast.forecast.settings import Settings
from tcd_fast.model.association import Association
from tcd_fast.model.run import WEIGHTS_FILE
from tcd_fast.report.forecasts import ForecastRow, write_index
from tcd_fast.runtime.capacity import require_disk
from tcd_fast.runtime.device import working_on
from tcd_fast.runtime.ranks import joined
from tcd_fast.runtime.threads import map_ahead
from tcd_fast.store.tensors import stored_checksum

COMPRESSED = 0.8  # The size of an image's file, as a share of that of its values.


@dataclass(frozen=True)
class Sampled:
    rows: list[ForecastRow]  # Those of forecasts.csv.
    asked: int  # How many patients were asked for.
    notes: list[str]  # What was given and not used.
    associations: list[Association]  # Of dose with binding, among the run's training patients.

    @property
    def failed(self) -> int:
        return sum(bool(row.error) for row in self.rows)


def sample(model: Model, order: Order, out: Path, on_progress: Progress = silent) -> Sampled:
    settings = model.settings(order.draws, order.steps, order.solver, order.seed, order.months)
    rows, notes = order.patients.requests(model.run.covariates)
    entries = write_forecasts(
        model, [_checked(model, row) for row in rows], out, settings, on_progress
    )
    return Sampled(entries, len(rows), notes, model.associations)


def _checked(model: Model, row: Request | LeftOut) -> Request | LeftOut:
    """Leaves out a patient whom this kind of model cannot forecast."""
    if isinstance(row, Request):
        try:
            with naming(row.place):
                model.predictor.check_patient(len(row.scans), list(row.regimens.values()))
        except InputError as error:
            return LeftOut(row.subject, str(error))
    return row


def write_forecasts(
    model: Model,
    rows: Sequence[Request | LeftOut],
    out: Path,
    settings: Settings,
    on_progress: Progress = silent,
) -> list[ForecastRow]:
    """Patients who are already in `out` are not forecast again. Ranks share out the others."""
    requests = [row for row in rows if isinstance(row, Request)]
    weights = stored_checksum(model.folder / WEIGHTS_FILE)
    job = resume.Job(
        release=version("tcd-fast"), run=weights, precision=model.precision, settings=settings
    )
    with (
        working_on(model.device),
        joined(model.device) as ranks,
        ranks.led(resume.opened(out, job, requests)) as held,
    ):
        entries = ranks.gather(held or [])
        finished = {entry.subject for entry in entries}
        remaining = [request for request in requests if request.subject not in finished]
        images = len(settings.horizons) * (1 + settings.draws)
        images *= sum(len(request.regimens) for request in remaining)
        require_disk(out, COMPRESSED * SLAB_BYTES * images, "ask for fewer draws")
        share = remaining[ranks.rank :: ranks.count]
        entries += ranks.gather(_forecast(model, share, out, settings, on_progress))
        entries += [
            ForecastRow(row.subject, error=row.reason) for row in rows if isinstance(row, LeftOut)
        ]
        order = {row.subject: place for place, row in reversed(list(enumerate(rows)))}
        entries.sort(key=lambda entry: order[entry.subject])
        if ranks.main and (len(rows) > 1 or not entries[0].error):
            write_index(out, entries, model.run)
    return entries


def _forecast(
    model: Model, requests: list[Request], out: Path, settings: Settings, on_progress: Progress
) -> list[ForecastRow]:
    """Scans are read, and files written, on other threads while the model runs."""
    entries: list[ForecastRow] = []
    done, total = 0, settings.evaluations * sum(len(request.regimens) for request in requests)

    def advance(slabs: int) -> None:
        nonlocal done
        on_progress(done := done + slabs, total)

    def readable() -> Iterator[Loaded]:
        for patient in load_all(requests, burst):
            if isinstance(patient, LeftOut):
                entries.append(ForecastRow(patient.subject, error=patient.reason))
            else:
                yield patient

    def write(result: PatientForecast | LeftOut) -> list[ForecastRow]:
        if isinstance(result, LeftOut):
            return [ForecastRow(result.subject, error=result.reason)]
        return resume.deliver(out, result, model.run, settings)

    burst = model.predictor.patients_at_once(settings)
    unload = partial(resume.unload, out, model.run, settings)
    results = forecast_all(model.predictor, model.run, readable(), settings, advance, unload)
    for written in map_ahead(write, results, burst):
        entries.extend(written)
    return entries
