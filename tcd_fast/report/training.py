"""A run's page: its loss curves, and previews of one simulated patient as training goes on.

The patient is simulated so that a run folder holds nobody's scan.
"""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tcd_fast.formats.tables import read_table
from tcd_fast.model.association import Association, described
from tcd_fast.model.run import RunManifest
from tcd_fast.report.chart import Chart, Line, line_chart
from tcd_fast.report.pages import INDEX_FILE, write_page
from tcd_fast.report.picture import coloured
from tcd_fast.report.slices import uptake_scale
from tcd_fast.store.folders import write_whole
from tcd_fast.training.anatomy import AnatomyStage
from tcd_fast.training.diffusion import DiffusionStage
from tcd_fast.training.loop import LOG_COLUMNS

PREVIEW_FOLDER = "previews"


def write_preview(out: Path, step: int, images: np.ndarray) -> None:
    (out / PREVIEW_FOLDER).mkdir(exist_ok=True)
    strip = coloured(np.hstack(list(images)), uptake_scale(images[0]))
    strip.save(file := io.BytesIO(), "PNG")
    write_whole(out / PREVIEW_FOLDER / f"step-{step}.png", file.getvalue())


def write_progress(out: Path, associations: Sequence[Association]) -> None:
    """Brings the page up to date with the logs."""
    charts, previews = {}, {}
    if (path := out / AnatomyStage.log_file).exists():
        steps, *_, mse = _columns(path)
        charts["Anatomy network", path.name] = _mse_chart(steps, mse)
    if (path := out / DiffusionStage.log_file).exists():
        steps, loss, held_out, mse = _columns(path)
        if not charts:
            charts["Expected image", path.name] = _mse_chart(steps, mse)
        losses = {"Training": Line(steps, loss), "Validation": Line(steps, held_out)}
        charts["Diffusion model", path.name] = line_chart("Step", "Loss", losses)
        previews = {int(done): f"{PREVIEW_FOLDER}/step-{done:.0f}.png" for done in steps}
    manifest = RunManifest.read(out)
    write_page(
        out / INDEX_FILE,
        "training.html",
        manifest.simulated,
        manifest=manifest,
        association=described(associations),
        charts=charts,
        previews={done: name for done, name in previews.items() if (out / name).exists()},
    )


def _columns(log: Path) -> list[list[float]]:
    rows = read_table(log, LOG_COLUMNS)
    return [[row.number(name, grouped=False) for row in rows] for name in LOG_COLUMNS]


def _mse_chart(steps: list[float], mse: list[float]) -> Chart:
    return line_chart("Step", "MSE over copying", {"Expected image, validation": Line(steps, mse)})
