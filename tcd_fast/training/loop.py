"""Trains a run from a cohort: the anchor, the treatment encoder, then the diffusion model."""

import math
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import torch

from tcd_fast.config import Config
from tcd_fast.data.cohort import Cohort
from tcd_fast.data.tables import write_table
from tcd_fast.errors import InputError
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.graphs import capturer_for
from tcd_fast.model.run import WEIGHTS_FILE, RunManifest, save_tensors, scan_digest
from tcd_fast.model.seeds import initialising
from tcd_fast.storage import claim_folder
from tcd_fast.training.autoencoder import autoencoder_steps, fit_treatment
from tcd_fast.training.checkpoint import CHECKPOINT_FILE, LogRow, load_checkpoint, save_checkpoint
from tcd_fast.training.diffusion import Trainer, validate
from tcd_fast.training.slices import Slices
from tcd_fast.training.status import Clock, Status

LOG_FILE = "log.csv"
LOG_COLUMNS = ("step", "loss", "validation_loss", "validation_mse_over_copy")
VALIDATIONS = 10  # A run.
MIN_VALIDATION_STEPS = 20  # Between two.
CHECKPOINT_SECONDS = 600  # At most between two; every validation writes one as well.


def train(
    cohort: Cohort,
    out: Path,
    config: Config,
    device: torch.device,
    *,
    resume: bool = False,
    on_status: Callable[[Status], None] = lambda status: None,
) -> None:
    """Write a manifest and weights to `out`. With `resume`, continue the one that is there."""
    manifest = _manifest(cohort, config)
    if resume:
        _require_same_run(out, manifest)
        if (out / WEIGHTS_FILE).exists():
            return
    else:
        claim_folder(out)
        manifest.write(out)

    with initialising(config.training.seed, "model"):
        model = Forecaster(config).place(device).eval()
    data = Slices.of(cohort.split("train"), device)
    held_out = Slices.of(cohort.split("validation"), device)
    if model.anchor is not None:
        data.anchors = model.anchor.fit(data.screening, data.doses, data.followup, data.weights)
        held_out.anchors = model.anchor(held_out.screening, held_out.doses)

    checkpoint = out / CHECKPOINT_FILE
    if not checkpoint.exists():
        clock = Clock("treatment encoder", autoencoder_steps(config))
        for done, loss in enumerate(fit_treatment(model.treatment, data.doses.cpu(), config), 1):
            on_status(clock.tick(done, loss))
    trainer = Trainer(model, data, config.training.steps(len(data)), capturer_for(device))
    _fit_diffusion(trainer, held_out, out, on_status)
    save_tensors(out / WEIGHTS_FILE, trainer.average.state_dict())
    checkpoint.unlink(missing_ok=True)


def _fit_diffusion(
    trainer: Trainer, held_out: Slices, out: Path, on_status: Callable[[Status], None]
) -> None:
    checkpoint, total = out / CHECKPOINT_FILE, trainer.total
    log: list[LogRow] = []
    start = 0
    if checkpoint.exists():
        start, log = load_checkpoint(checkpoint, trainer)
    interval = max(math.ceil(total / VALIDATIONS), MIN_VALIDATION_STEPS)
    # Validation takes a small share of the time, however short the run.
    limit = trainer.settings.batch_size * math.ceil(min(interval, total) / 4)
    clock, saved = Clock("diffusion model", total), time.monotonic()
    losses = []
    for done in range(start + 1, total + 1):
        losses.append(trainer.step(done - 1))
        status = clock.tick(done, losses[-1])
        due = done % interval == 0 or done == total
        if due or time.monotonic() - saved > CHECKPOINT_SECONDS:
            loss = float(torch.stack(losses).mean())
            validation = validate(trainer.average, held_out, limit)
            if not math.isfinite(loss + validation.loss):
                raise InputError(
                    f"{out}: the loss is not finite by step {done}; lower training.learning_rate"
                )
            log.append((done, loss, *validation))
            if done < total:
                save_checkpoint(checkpoint, trainer, done, log)
            write_table(out / LOG_FILE, LOG_COLUMNS, [[f"{x:.7g}" for x in row] for row in log])
            status = clock.line(done, loss, validation)._replace(model=trainer.average)
            saved, losses = time.monotonic(), []
        on_status(status)


def _manifest(cohort: Cohort, config: Config) -> RunManifest:
    members = cohort.manifest.members
    validation = [member.subject for member in members if member.split == "validation"]
    if not validation:
        raise InputError(f"training needs at least 3 patients, and the cohort has {len(members)}")
    return RunManifest(
        config=config,
        cohort_fingerprint=cohort.manifest.fingerprint,
        simulated=cohort.manifest.simulated,
        training_subjects=[member.subject for member in members if member.split == "train"],
        validation_subjects=validation,
        scan_digests=[
            scan_digest(scan)
            for member, scan in zip(members, cohort.arrays.screening, strict=True)
            if member.split != "test"
        ],
        versions={name: version(name) for name in ("tcd-fast", "torch", "numpy")},
    )


def _require_same_run(out: Path, wanted: RunManifest) -> None:
    stored = RunManifest.read(out)
    if stored.cohort_fingerprint != wanted.cohort_fingerprint:
        raise InputError(
            f"{out}: was started on another cohort, so it cannot be resumed on this one"
        )
    if changed := [name for name, value in stored.config if value != getattr(wanted.config, name)]:
        raise InputError(
            f"{out}: was started with other settings ({', '.join(changed)});"
            " give --resume alone to use the stored ones"
        )
