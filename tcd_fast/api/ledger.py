"""What `sample` records, so that a stopped batch goes on and takes no other results for its own."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, ValidationError

from tcd_fast.data.patients import subject_folder
from tcd_fast.data.slab import Visit
from tcd_fast.errors import InputError
from tcd_fast.folders import STAGING, claimed
from tcd_fast.forecast.batch import Request, Result
from tcd_fast.forecast.predictor import Settings
from tcd_fast.model.run import Run
from tcd_fast.report.forecasts import Entry, write_result
from tcd_fast.storage import Manifest

RECEIPT_FILE = ".receipt.json"


class Job(Manifest):
    """What all of a folder's forecasts have in common."""

    KIND: ClassVar[str] = "sample"
    FORMAT: ClassVar[int] = 1

    release: str
    run: str  # The checksum of its weights.
    settings: Settings


class Receipt(BaseModel):
    """In each patient's folder."""

    inputs: str
    sizes: dict[str, int]  # By file name.
    entries: list[Entry]


@contextmanager
def opened(out: Path, job: Job, requests: Iterable[Request]) -> Iterator[None]:
    """Claims `out`, which may hold part of the same job."""
    with claimed(out, holding=Job.path(out).name):
        held = {path.name for path in out.glob("sub-*")}
        if held:
            stored = Job.read(out)
            ours, theirs = (vars(each.settings) | vars(each) for each in (job, stored))
            if changed := [k for k in ours if k != "settings" and ours[k] != theirs[k]]:
                raise InputError(
                    f"{out}: already holds forecasts that differ in {' and '.join(changed)};"
                    " choose another --out"
                )
        if others := held - {subject_folder(request.subject) for request in requests}:
            raise InputError(
                f"{out}: already holds {min(others)}, who is not asked for; choose another --out"
            )
        job.write(out)
        (out / STAGING).mkdir()
        yield


def finished(out: Path, request: Request, screening: Visit) -> list[Entry]:
    """The patient's entries, or none if they have yet to be forecast or have lost a file."""
    folder = out / subject_folder(request.subject)
    with suppress(OSError, ValidationError):
        receipt = Receipt.model_validate_json((folder / RECEIPT_FILE).read_bytes())
        if receipt.inputs != _inputs(request, screening):
            cause = f"{folder}: already holds a forecast from another scan or other doses"
            return [Entry(request.subject, error=f"{cause}; remove it, or choose another --out")]
        if all((folder / name).stat().st_size == size for name, size in receipt.sizes.items()):
            return receipt.entries
    return []


def deliver(out: Path, result: Result, run: Run) -> list[Entry]:
    """A patient's folder appears whole or not at all."""
    name = subject_folder(result.request.subject)
    (staging := out / STAGING / name).mkdir()
    entries = write_result(staging, result, run)
    sizes = {path.name: path.stat().st_size for path in staging.iterdir()}
    receipt = Receipt(
        inputs=_inputs(result.request, result.screening), sizes=sizes, entries=entries
    )
    (staging / RECEIPT_FILE).write_text(receipt.model_dump_json(), encoding="utf-8")
    if (out / name).exists():  # It has lost a file. Whatever the user added to it stays.
        shutil.copytree(staging, out / name, dirs_exist_ok=True)
    else:
        staging.rename(out / name)
    return entries


def _inputs(request: Request, screening: Visit) -> str:
    digest = hashlib.sha256(repr(dict(request.regimens)).encode())
    for array in (screening.values, screening.affine):
        digest.update(array.tobytes())
    return digest.hexdigest()
