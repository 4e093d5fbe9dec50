"""The commands that train or run a model."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import tcd_fast
from tcd_fast.choices import MAX_DRAWS, MAX_HORIZON, Precision, Preset, parse_device
from tcd_fast.cli import console
from tcd_fast.cli.options import (
    CohortFolder,
    Device,
    Out,
    PrecisionOption,
    RunFolder,
    Seed,
    SolverOption,
    Steps,
    parse_covariates,
    parse_months,
)
from tcd_fast.runtime.threads import under_torchrun
from tcd_fast.store.folders import require_manifest, require_unused

if TYPE_CHECKING:
    import torch


def train(
    cohort: CohortFolder,
    out: Out,
    preset: Annotated[
        Preset | None,
        Option(
            help="base trains for longer than tiny; paper needs a GPU.",
            show_default="base on a GPU, else tiny",
        ),
    ] = None,
    config: Annotated[Path | None, Option(help="TOML settings laid over the preset.")] = None,
    max_steps: Annotated[int | None, Option(min=1, help="Fit the schedule to this many.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Slices a step.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Of the weights, batches and noise.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    device: Device = None,
) -> None:
    """Train a model on a cohort."""
    if config and config.is_file() and (preset or not resume):
        from tcd_fast.model.config import PRESETS

        PRESETS[preset or Preset.tiny].updated_from(config)  # Checked before PyTorch is loaded.
    require_manifest(cohort, "cohort")
    require_unused(out, holding="run.json")
    started, where = time.monotonic(), _start_device(device)

    from tcd_fast.api.training import default_preset
    from tcd_fast.report.pages import INDEX_FILE

    if not (preset or resume):
        console.out.print(
            f"Preset: {default_preset(where)}, which suits it; --preset picks another"
        )
    with console.progress("Training") as advance, _stop_requests() as should_stop:
        tcd_fast.train(
            cohort,
            out,
            preset=preset,
            config=config,
            max_steps=max_steps,
            batch_size=batch_size,
            seed=seed,
            resume=resume,
            device=where,
            on_plan=console.show_plan,
            on_status=console.TrainingDisplay(advance),
            should_stop=should_stop,
        )
    took = console.duration(time.monotonic() - started)
    console.out.print(f"The run is complete ({took}): see {out / INDEX_FILE}")


def sample(
    run: RunFolder,
    out: Out,
    scan: Annotated[Path | None, Option(help="NIfTI, DICOM, or a series' folder or zip.")] = None,
    ledd: Annotated[
        str | None,
        Option(
            help="Monthly doses in mg a day, D1,D2,..., or one for all.", show_default="unknown"
        ),
    ] = None,
    subject: Annotated[
        str | None, Option(help="The id for --scan.", show_default="its file name")
    ] = None,
    batch: Annotated[
        Path | None,
        Option(help="A table: subject, scan, and any of date, age, sex, ledd_1, ledd_2..."),
    ] = None,
    draws: Annotated[int, Option(min=0, max=MAX_DRAWS, help="Possible scans to draw.")] = 1,
    steps: Steps = None,
    solver: SolverOption = None,
    seed: Seed = 0,
    scenario: Annotated[
        list[str] | None,
        Option(metavar="NAME=D1,D2,...", help="Also forecast under these doses. Repeatable."),
    ] = None,
    months: Annotated[
        str | None,
        Option(metavar="M1,M2,...", help=f"Horizons, from 0 to {MAX_HORIZON}.", show_default="12"),
    ] = None,
    age: Annotated[str | None, Option(metavar="YEARS", help="At the time of --scan.")] = None,
    sex: Annotated[str | None, Option(metavar="F|M", help="For --scan.")] = None,
    covariate: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Another of the run's, for --scan. Repeatable."),
    ] = None,
    device: Device = None,
    precision: PrecisionOption = Precision.fast,
) -> None:
    """Forecast one scan or a table of them."""
    horizons = None if months is None else parse_months(months, "--months")
    named = [f"{name}={text}" for name, text in (("age", age), ("sex", sex)) if text is not None]
    covariates = parse_covariates([*named, *(covariate or [])])

    from tcd_fast.api.orders import read_order

    order = read_order(
        scan=scan,
        ledd=ledd,
        subject=subject,
        batch=batch,
        scenarios=scenario or (),
        draws=draws,
        steps=steps,
        solver=solver,
        seed=seed,
        months=horizons,
        covariates=covariates,
    )
    require_manifest(run, "run")
    require_unused(out, holding="sample.json")
    where = _start_device(device)

    from tcd_fast.api import sampling
    from tcd_fast.report.pages import INDEX_FILE

    model = tcd_fast.load_run(run, where, precision=precision)
    with console.progress("Forecasting") as advance:
        sampled = sampling.sample(model, order, out, advance)
    console.show_notes(sampled.notes)
    console.show_forecasts(sampled.rows, sampled.associations)
    if made := sampled.asked - sampled.failed:
        console.out.print(f"Forecast {made} of {sampled.asked} patients: see {out / INDEX_FILE}")
    if sampled.failed:
        raise typer.Exit(1)


def evaluate(
    run: RunFolder,
    cohort: CohortFolder,
    out: Out,
    all_unseen: Annotated[
        bool, Option("--all-unseen", help="Score every split of a cohort the run has not seen.")
    ] = False,
    steps: Steps = None,
    solver: SolverOption = None,
    seed: Seed = 0,
    device: Device = None,
    precision: PrecisionOption = Precision.fast,
) -> None:
    """Score a run against baselines on test patients."""
    require_manifest(run, "run")
    require_manifest(cohort, "cohort")
    require_unused(out)
    _start_device(device)

    from tcd_fast.report.pages import INDEX_FILE

    with console.progress("Evaluating") as advance:
        metrics = tcd_fast.evaluate(
            run,
            cohort,
            out,
            all_unseen=all_unseen,
            steps=steps,
            solver=solver,
            seed=seed,
            device=device,
            precision=precision,
            on_progress=advance,
        )
    console.show_metrics(metrics)
    console.out.print(f"See {out / INDEX_FILE}")


def doctor(device: Device = None) -> None:
    """Name the device and the path in use, and check them against references."""
    from importlib.metadata import distributions

    from tcd_fast.evaluation.doctor import layer_choices, run_checks
    from tcd_fast.runtime.device import working_on

    found = [d for name in ("tcd-fast", "torch", "triton") for d in distributions(name=name)]
    console.out.print(", ".join({f"{package.name} {package.version}": 0 for package in found}))
    passed, where = True, _start_device(device)
    with working_on(where):
        for check in run_checks(where):
            passed &= check.passed
            console.out.print(
                f"  {'ok' if check.passed else 'FAILED':6} {check.name}:"
                f" relative error {check.error:.1e}, limit {check.tolerance:.0e}"
            )
        console.show_choices(layer_choices(where))
    if where.type != "cuda":
        console.out.print("Not checked, with no CUDA device: compiled kernels and graph replay.")
    if not passed:
        raise typer.Exit(1)


def _start_device(name: str | None) -> "torch.device":
    """Names the device, and tunes the process's allocator, which a library should leave alone."""
    if name is not None:
        parse_device(name)

    from tcd_fast import _native
    from tcd_fast.runtime import device

    _native.keep_freed_memory()
    with device.working_on(where := device.choose(name)):
        console.out.print(f"Device: {device.describe(where)}")
    return where


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """Ctrl-C and SIGTERM ask for a checkpoint first. A second Ctrl-C does not wait for it."""
    asked = threading.Event()

    def ask(number: int, frame: object) -> None:
        asked.set()
        if not under_torchrun():  # Under torchrun, one Ctrl-C arrives twice.
            signal.signal(signal.SIGINT, signal.default_int_handler)

    before = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked.is_set
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
