"""Forecasts many patients into a folder."""

from collections.abc import Sequence
from pathlib import Path

from tcd_fast.api.arguments import Progress, silent
from tcd_fast.api.models import Model
from tcd_fast.data.patients import LeftOut, subject_folder
from tcd_fast.forecast.batch import Request, Result, forecast_all
from tcd_fast.forecast.predictor import Settings
from tcd_fast.model.device import working_on
from tcd_fast.parallel import map_ahead
from tcd_fast.report.forecasts import Entry, write_index, write_result
from tcd_fast.storage import claim_folder


def sample(
    model: Model,
    requests: Sequence[Request | LeftOut],
    out: Path,
    settings: Settings,
    on_progress: Progress = silent,
) -> list[Entry]:
    """Files are written on other threads while the next patients are forecast."""
    claim_folder(out)

    def write(result: Result | LeftOut) -> list[Entry]:
        if isinstance(result, LeftOut):
            return [Entry(result.subject, error=result.reason)]
        folder = out / subject_folder(result.request.subject)
        folder.mkdir()
        return write_result(folder, result, model.run)

    predictor = model.predictor
    with working_on(model.device):
        results = forecast_all(predictor, model.run.calibration, requests, settings, on_progress)
        written = map_ahead(write, results, predictor.patients_at_once(settings))
        entries = [entry for patient in written for entry in patient]
    if len(requests) > 1 or not entries[0].error:  # Otherwise the folder stays free for a retry.
        order = {request.subject: place for place, request in enumerate(requests)}
        write_index(out, sorted(entries, key=lambda entry: order[entry.subject]), model.run)
    return entries
