"""Trains a run, fits the baselines it will be judged against, and calibrates it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from tcd_fast.api.arguments import PathLike, silent
from tcd_fast.config import PRESETS, Config
from tcd_fast.data import grid
from tcd_fast.data.cohort import Cohort
from tcd_fast.errors import InputError
from tcd_fast.evaluation.baselines import BASELINES_FILE, Baselines
from tcd_fast.evaluation.calibration import calibrate
from tcd_fast.forecast.predictor import Predictor
from tcd_fast.model import device as devices
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.run import (
    CALIBRATION_FILE,
    WEIGHTS_FILE,
    RunManifest,
    load_weights,
    save_tensors,
)
from tcd_fast.report.training import write_progress
from tcd_fast.storage import write_whole
from tcd_fast.training import loop
from tcd_fast.training.status import Status


def train(
    cohort: PathLike,
    out: PathLike,
    *,
    preset: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    device: str | torch.device | None = None,
    on_status: Callable[[Status], None] = silent,
) -> None:
    """Write a run to the new folder `out`, or with `resume` continue the one that is there.

    `preset` is "tiny", "base" (the default) or "paper". `config`, a TOML file or its content as a
    dictionary, is laid over it, and the other settings over that.
    """
    folder, where = Path(out), devices.choose(device)
    if preset not in (None, *PRESETS):
        raise InputError(f"preset must be one of {', '.join(PRESETS)}")
    settings = (
        RunManifest.read(folder).config if resume and not preset else PRESETS[preset or "base"]
    )
    if isinstance(config, Mapping):
        settings = settings.updated(dict(config))
    elif config:
        settings = settings.updated_from(Path(config))
    options = {"max_steps": max_steps, "batch_size": batch_size, "seed": seed}
    settings = settings.updated({"training": {k: v for k, v in options.items() if v is not None}})

    def report(status: Status) -> None:
        if status.model is not None:
            write_progress(folder, status.model, status.done)
        on_status(status)

    data = Cohort.load(Path(cohort))
    with devices.working_on(where):
        loop.train(data, folder, settings, where, resume=resume, on_status=report)
        if not (folder / CALIBRATION_FILE).exists():
            _finish(data, folder, settings, where, on_status)


def _finish(
    cohort: Cohort,
    out: Path,
    config: Config,
    device: torch.device,
    on_status: Callable[[Status], None],
) -> None:
    training, baselines = cohort.split("train"), Baselines()
    baselines.fit(training)
    save_tensors(out / BASELINES_FILE, baselines.state_dict())
    # A trial of a few steps is calibrated on no more slices than it was trained on.
    slices = config.training.steps(len(training) * grid.SLICES) * config.training.batch_size
    calibration = calibrate(
        Predictor(load_weights(Forecaster(config), out / WEIGHTS_FILE), device),
        training,
        cohort.split("validation")[: max(slices // grid.SLICES, 1)],
        lambda done, total: on_status(Status("calibration", done, total)),
    )
    write_whole(out / CALIBRATION_FILE, calibration.model_dump_json(indent=2).encode())
