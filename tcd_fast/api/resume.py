"""Lets a stopped `sample` go on, without mistaking another job's results for its own."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, ValidationError

from tcd_fast.choices import Precision
from tcd_fast.errors import InputError, naming
from tcd_fast.forecast.batch import Loaded, PatientForecast, load_patient
from tcd_fast.forecast.output import write_images
from tcd_fast.forecast.prediction import Prediction
from tcd_fast.forecast.predictor import Images
from tcd_fast.forecast.requests import Request
from tcd_fast.forecast.settings import Settings
from tcd_fast.formats.subjects import subject_folder
from tcd_fast.model.run import Run
from tcd_fast.report.forecasts import TABLE_FILE, ForecastRow, write_result
from tcd_fast.runtime.threads import map_ahead
from tcd_fast.store.folders import STAGING, claimed
from tcd_fast.store.manifest import Manifest

RECEIPT_FILE = ".receipt.json"


class Job(Manifest):
    """What all of a folder's forecasts have in common."""

    KIND: ClassVar[str] = "sample"
    FORMAT: ClassVar[int] = 1

    release: str
    run: str  # The checksum of its weights.
    precision: str = Precision.fast
    settings: Settings


class Receipt(BaseModel):
    """In each patient's folder."""

    inputs: str
    sizes: dict[str, int]  # By file name.
    entries: list[ForecastRow]


@contextmanager
def opened(out: Path, job: Job, requests: Sequence[Request]) -> Iterator[list[ForecastRow]]:
    """Claims `out`, which may hold part of the same job, and yields the entries of that part.

    Whatever is wrong with the part is found here, before any file changes.
    """
    with claimed(out, holding=Job.path(out).name):
        held = {path.name for path in out.glob("sub-*")}
        if held:
            _require_same_job(out, job)
        if others := held - {subject_folder(request.subject) for request in requests}:
            raise InputError(
                f"{out}: already holds {min(others)}, who is not asked for; choose another --out"
            )
        begun = [request for request in requests if subject_folder(request.subject) in held]
        finished = [entry for done in map_ahead(partial(_finished, out), begun) for entry in done]
        if not held:
            job.write(out)
        (out / STAGING).mkdir()
        try:
            yield finished
        finally:
            if not (any(out.glob("sub-*")) or (out / TABLE_FILE).exists()):
                Job.path(out).unlink()


def unload(
    out: Path, run: Run, settings: Settings, patient: Loaded, scenario: str, prediction: Prediction
) -> Images:
    """Writes a prediction's images ahead of `deliver`, and keeps only the draw that is shown."""
    (staging := out / STAGING / subject_folder(patient.request.subject)).mkdir(exist_ok=True)
    write_images(staging, patient, scenario, prediction, settings, run.manifest.simulated)
    return replace(prediction.images, draws=prediction.images.draws[:1].copy())


def deliver(out: Path, result: PatientForecast, run: Run, settings: Settings) -> list[ForecastRow]:
    """A patient's folder appears whole or not at all."""
    name = subject_folder(result.patient.request.subject)
    (staging := out / STAGING / name).mkdir(exist_ok=True)
    entries = write_result(staging, result, run, settings)
    sizes = {path.name: path.stat().st_size for path in staging.iterdir()}
    receipt = Receipt(inputs=_inputs(result.patient), sizes=sizes, entries=entries)
    (staging / RECEIPT_FILE).write_text(receipt.model_dump_json(), encoding="utf-8")
    if (out / name).exists():  # It had lost a file. Copying keeps whatever the user added.
        shutil.copytree(staging, out / name, dirs_exist_ok=True)
    else:
        staging.rename(out / name)
    return entries


def _require_same_job(out: Path, job: Job) -> None:
    ours, theirs = (vars(each.settings) | vars(each) for each in (job, Job.read(out)))
    if changed := [key for key in ours if key != "settings" and ours[key] != theirs[key]]:
        raise InputError(
            f"{out}: already holds forecasts that differ in {' and '.join(changed)};"
            " choose another --out"
        )


def _finished(out: Path, request: Request) -> list[ForecastRow]:
    """The patient's entries, or none if they have lost a file."""
    folder = out / subject_folder(request.subject)
    with suppress(OSError, ValidationError):
        receipt = Receipt.model_validate_json((folder / RECEIPT_FILE).read_bytes())
        with naming(f"{folder}: already holds a forecast, whose scan cannot be checked"):
            patient = load_patient(request)
        if receipt.inputs != _inputs(patient):
            raise InputError(
                f"{folder}: already holds a forecast from another scan, or other doses,"
                " covariates or scenarios; remove it, or choose another --out"
            )
        if all((folder / name).stat().st_size == size for name, size in receipt.sizes.items()):
            return receipt.entries
    return []


def _inputs(patient: Loaded) -> str:
    history = patient.history
    facts = dict(patient.request.regimens), sorted(history.covariates.items())
    digest = hashlib.sha256(repr(facts).encode())
    for array in (history.scans, history.months, history.doses, patient.latest.affine):
        digest.update(array.tobytes())
    return digest.hexdigest()
