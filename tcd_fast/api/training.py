"""Makes a run folder: trains the model, fits the baselines it is judged against, and calibrates."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from tcd_fast.api.arguments import PathLike, Progress, silent
from tcd_fast.choices import Preset
from tcd_fast.cohort.history import History
from tcd_fast.cohort.pairs import Pairs
from tcd_fast.cohort.readings import Readings
from tcd_fast.cohort.stored import Cohort
from tcd_fast.errors import InputError, Stopped, naming
from tcd_fast.evaluation.baselines import BASELINES_FILE, Baselines
from tcd_fast.evaluation.calibration import calibrate
from tcd_fast.evaluation.ratio_baselines import RATIO_BASELINES_FILE, RatioBaselines
from tcd_fast.forecast.drawer import fast_drawer
from tcd_fast.forecast.preview import preview
from tcd_fast.formats import grid
from tcd_fast.imaging.identity import share_a_scan
from tcd_fast.model.config import PRESETS, Config
from tcd_fast.model.run import (
    CALIBRATION_FILE,
    WEIGHTS_FILE,
    Run,
    RunManifest,
    learned_from,
    load_model,
    usable,
)
from tcd_fast.report.training import write_preview, write_progress
from tcd_fast.runtime import device as devices
from tcd_fast.runtime.ranks import joined
from tcd_fast.runtime.threads import map_ahead, one_blas_thread
from tcd_fast.store.folders import claimed, write_whole
from tcd_fast.store.tensors import save_tensors
from tcd_fast.training import recipes
from tcd_fast.training.checkpoint import CHECKPOINT_FILE
from tcd_fast.training.loop import Loop
from tcd_fast.training.plan import Plan, make_plan, require_room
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
    on_plan: Callable[[Plan], None] | None = None,
    on_status: Callable[[Status], None] = silent,
    should_stop: Callable[[], bool] = lambda: False,
) -> None:
    """Write a run to the new folder `out`, or with `resume` continue the one that is there.

    `preset` is "tiny", "base" or "paper": by default "base" on a GPU and "tiny" on a CPU. `config`,
    a TOML file or its content as a dictionary, is laid over it, and the other settings over that.
    """
    folder, where = Path(out), devices.choose(device)
    options = {"max_steps": max_steps, "batch_size": batch_size, "seed": seed}
    settings = _settings(folder if resume else None, preset, where, config, options)

    def report(status: Status) -> None:
        if status.validation:
            if model := status.validation.model:
                write_preview(folder, status.done, preview(model, status.done))
            write_progress(folder, model.associations() if model else [])
        on_status(status)

    def calibrating(done: int, total: int) -> None:
        on_status(Status("calibration", done, total))
        if should_stop():
            raise Stopped("Stopped during calibration; --resume goes on")

    data = Cohort.load(Path(cohort))
    manifest = RunManifest.of(data, settings)
    training, validation = (learned_from(data, s, settings) for s in ("train", "validation"))
    with devices.working_on(where, "lower --batch-size"), joined(where) as ranks:
        if ranks.count > settings.training.batch_size:
            raise InputError(f"{ranks.count} ranks need a --batch-size of at least as many")
        with ranks.led(_opened(folder, manifest, resume)):
            if not ranks.any((folder / WEIGHTS_FILE).exists()):
                require_room(data.patients, settings, where, ranks.count)
                if on_plan and not (folder / CHECKPOINT_FILE).exists():
                    on_plan(make_plan(training, validation, settings, where, ranks.count))
                loop = Loop(folder, ranks, report, should_stop)
                recipes.train(training, validation, settings, where, loop)
            if ranks.main:
                _finish(data, folder, where, calibrating)


def default_preset(device: torch.device) -> Preset:
    return Preset.base if device.type == "cuda" else Preset.tiny


def _settings(
    resumed: Path | None,
    preset: str | None,
    device: torch.device,
    config: PathLike | Mapping[str, Any] | None,
    options: dict[str, int | None],
) -> Config:
    if preset not in (None, *PRESETS):
        raise InputError(f"preset must be one of {', '.join(PRESETS)}")
    if resumed and not preset and not RunManifest.path(resumed).exists():
        raise InputError(f"{resumed}: holds no run yet; to start one, give --preset or no --resume")
    settings = (
        RunManifest.read(resumed).config
        if resumed and not preset
        else PRESETS[preset or default_preset(device)]
    )
    if isinstance(config, Mapping):
        settings = settings.updated(dict(config))
    elif config:
        settings = settings.updated_from(Path(config))
    return settings.updated({"training": {k: v for k, v in options.items() if v is not None}})


@contextmanager
def _opened(folder: Path, manifest: RunManifest, resume: bool) -> Iterator[None]:
    """A start that fails before its first checkpoint is undone, so that it blocks no other."""
    path = RunManifest.path(folder)
    with claimed(folder, holding=path.name):
        if is_new := not path.exists():
            manifest.write(folder)
        elif resume:
            manifest.require_same_as(folder)
        else:
            raise InputError(
                f"{folder}: already exists as a run; give --resume to go on with its settings, or"
                " another --out to start afresh"
            )
        try:
            yield
        except (InputError, KeyboardInterrupt):
            if is_new and not any((folder / n).exists() for n in (CHECKPOINT_FILE, WEIGHTS_FILE)):
                path.unlink()
            raise


def _finish(cohort: Cohort, out: Path, device: torch.device, on_progress: Progress) -> None:
    if (out / CALIBRATION_FILE).exists():
        Run.load(out)  # Loading checks the run, so that a damaged one is not called complete.
        return
    manifest = RunManifest.read(out)
    model, config = load_model(out, manifest.config), manifest.config
    (out / CHECKPOINT_FILE).unlink(missing_ok=True)
    training, baselines = learned_from(cohort, "train", config), Baselines()
    baselines.fit(Pairs.of(list(cohort.pairs(cohort.indices("train")).values())))
    save_tensors(out / BASELINES_FILE, baselines.state_dict())
    with one_blas_thread:
        on_ratios = RatioBaselines.fit(list(map_ahead(Readings.of, training)))
    write_whole(out / RATIO_BASELINES_FILE, on_ratios.model_dump_json().encode())
    # A trial of a few steps is calibrated on no more slices than it was trained on.
    slices = config.training.steps(len(training) * grid.SLICES) * config.training.batch_size
    validation = _unseen_validation(cohort, config)[: max(slices // grid.SLICES, 1)]
    drawer = fast_drawer(model, device)
    with naming(f"{out}: is not complete, though its trained weights are kept"):
        calibration = calibrate(drawer, manifest.trust, training, validation, on_progress)
    write_whole(out / CALIBRATION_FILE, calibration.model_dump_json(indent=2).encode())


def _unseen_validation(cohort: Cohort, config: Config) -> list[History]:
    """Without those who are also training patients under another id, unless all are."""
    held_out = usable(cohort, cohort.indices("validation"), config)
    identities = (
        [cohort.manifest.members[i].identity for i in part]
        for part in (held_out, cohort.indices("train"))
    )
    patients, seen = list(held_out.values()), map(any, share_a_scan(*identities))
    return [p for p, twice in zip(patients, seen, strict=True) if not twice] or patients
