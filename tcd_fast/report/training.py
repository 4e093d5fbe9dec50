"""A run's page: its loss curves, and previews of one simulated patient as training goes on.

The patient is simulated so that a run folder holds nobody's scan.
"""

import io
from pathlib import Path

import numpy as np
import torch

from tcd_fast.data import grid
from tcd_fast.data.simulator.example import example_patient
from tcd_fast.data.tables import read_table
from tcd_fast.folders import write_whole
from tcd_fast.forecast.sampler import Sampler
from tcd_fast.forecast.solvers import ddim, dpmpp
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.run import RunManifest
from tcd_fast.model.seeds import stream
from tcd_fast.report.chart import line_chart
from tcd_fast.report.pages import INDEX_FILE, write_page
from tcd_fast.report.picture import coloured
from tcd_fast.report.slices import uptake_scale
from tcd_fast.training.loop import LOG_COLUMNS, LOG_FILE

PREVIEW_FOLDER = "previews"
PREVIEW_SLICE = 7
PREVIEW_STEPS = 12


def write_progress(out: Path, model: Forecaster, step: int) -> None:
    """Adds a preview by `model`, and brings the page up to date with the log."""
    (out / PREVIEW_FOLDER).mkdir(exist_ok=True)
    images = _preview(model, min(PREVIEW_STEPS, step))
    strip = coloured(np.hstack(list(images)), uptake_scale(images[0]))
    strip.save(file := io.BytesIO(), "PNG")
    write_whole(out / PREVIEW_FOLDER / f"step-{step}.png", file.getvalue())
    rows = read_table(out / LOG_FILE, LOG_COLUMNS)
    steps, loss, held_out, mse = ([row.number(name) for row in rows] for name in LOG_COLUMNS)
    previews = {int(done): f"{PREVIEW_FOLDER}/step-{done:.0f}.png" for done in steps}
    manifest = RunManifest.read(out)
    write_page(
        out / INDEX_FILE,
        "training.html",
        manifest.simulated,
        manifest=manifest,
        association=model.association(),
        charts=[
            line_chart("Step", steps, "Loss", {"Training": loss, "Validation": held_out}),
            line_chart("Step", steps, "MSE over copying", {"Expected image, validation": mse}),
        ],
        previews={done: name for done, name in previews.items() if (out / name).exists()},
    )


@torch.no_grad()
def _preview(model: Forecaster, steps: int) -> np.ndarray:
    """One slice's screening scan, expected image and a draw."""
    screening, regimen = example_patient()
    device = model.levels.device
    scan, doses = torch.from_numpy(screening)[None].to(device), model.levels.new_tensor([regimen])
    which = torch.tensor([[0], [PREVIEW_SLICE]], device=device)
    planes = model.planes(scan, model.anchors(scan, doses), *which)
    noise = torch.randn((1, 1, *model.config.canvas), generator=stream("preview")).to(device)
    inputs = noise, model.conditions(planes), model.treatment(doses)
    forecasts = [
        model.decode(Sampler(model)(*inputs, plan), planes) for plan in (ddim(1), dpmpp(steps))
    ]
    images = torch.cat([scan[:, grid.MARGIN + PREVIEW_SLICE], torch.cat(forecasts)[:, 0]])
    return images.nan_to_num().cpu().numpy()
