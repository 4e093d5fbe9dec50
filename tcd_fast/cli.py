"""The `tcd-fast` command. Each command imports what it needs, so that help comes at once."""

import io
import itertools
import os
import re
import sys
import time
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tcd_fast import console
from tcd_fast.errors import InputError, naming
from tcd_fast.limits import MAX_DRAWS, MAX_SUBJECTS, TIMESTEPS

DEMO_SUBJECTS = 60
DEMO_STEPS = 700
LISTED = 20  # Patients left out who are named on the screen.

app = typer.Typer(
    help="Forecast a Parkinson's patient's DaTscan one year ahead. Research software.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Out = Annotated[Path, Option(help="Folder to write; it must be new or empty.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]


class Preset(StrEnum):
    tiny = "tiny"
    base = "base"
    paper = "paper"


class Solver(StrEnum):
    ddim = "ddim"
    dpmpp = "dpmpp"


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="Folder to write.", show_default="a new demo/")] = None,
) -> None:
    """Simulate patients, prepare them, train a tiny model and show a forecast."""
    from PIL import Image

    from tcd_fast.report.picture import thumbnail
    from tcd_fast.storage import claim_folder

    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    out = out or next(path for path in map(Path, names) if not path.exists())
    claim_folder(out)
    simulate(out / "download", DEMO_SUBJECTS)
    prepare([out / "download"], out / "cohort")
    train(out / "cohort", out / "run", Preset.tiny, max_steps=DEMO_STEPS)
    sample(out / "run", out / "forecasts", batch=out / "cohort/test.csv")
    picture = min(out.glob("forecasts/*/*.png"))
    if console.out.color_system:
        console.show_image(thumbnail(Image.open(picture), min(console.out.width, 120)))
        console.out.print("A simulated patient: screening, expected in a year, one possible scan.")
    console.out.print(f"Picture: {picture}")
    if sys.stdout.isatty() and (sys.platform == "darwin" or os.environ.get("DISPLAY")):
        typer.launch(str(picture))


@app.command()
def simulate(
    out: Out,
    subjects: Annotated[int, Option(min=1, max=MAX_SUBJECTS, help="How many patients.")] = 212,
    seed: Seed = 0,
    dose_effect: Annotated[
        float, Option(help="At 1, each 100 mg a day goes with 3% more loss a year; 0 is none.")
    ] = 1.0,
) -> None:
    """Write a PPMI-shaped download of simulated patients."""
    from tcd_fast.data.simulator import download

    with console.progress("Simulating") as advance:
        download.simulate(out, subjects, seed=seed, dose_effect=dose_effect, on_progress=advance)
    console.out.print(f"Wrote {subjects} simulated patients to {out}")


@app.command()
def prepare(
    sources: Annotated[list[Path], Argument(help="PPMI folders, or tables of scan pairs.")],
    out: Out,
    ledd: Annotated[
        Path | None, Option(help="PPMI's LEDD log.", show_default="the one in the folder")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Decides the split.")] = 0,
    keep_untreated: Annotated[
        bool, Option("--keep-untreated", help="Take a patient absent from the log as untreated.")
    ] = False,
) -> None:
    """Pair, align and preprocess scans into a cohort."""
    from tcd_fast.data import prepare as preparation

    with console.progress("Preparing") as advance:
        cohort, left_out = preparation.prepare(
            sources, out, log=ledd, seed=seed, keep_untreated=keep_untreated, on_progress=advance
        )
    for patient in left_out[:LISTED]:
        console.out.print(f"Left out {patient.subject}: {patient.reason}")
    if left_out:
        console.out.print(f"Left out {len(left_out)} in all: see {out / preparation.LEFT_OUT_FILE}")
    splits = Counter(member.split for member in cohort.manifest.members)
    console.out.print(
        f"Kept {splits.total()} of {splits.total() + len(left_out)} patients in {out}:"
        f" {splits['train']} train, {splits['validation']} validation, {splits['test']} test"
    )


@app.command()
def train(
    cohort: Annotated[Path, Argument(help="A folder that prepare wrote.")],
    out: Out,
    preset: Annotated[
        Preset | None, Option(help="tiny suits a CPU; the others need a GPU.", show_default="base")
    ] = None,
    config: Annotated[Path | None, Option(help="TOML settings laid over the preset.")] = None,
    max_steps: Annotated[int | None, Option(min=1, help="Fit the schedule to this many.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Slices a step.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Of the weights, batches and noise.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
) -> None:
    """Train a model on a cohort."""
    from tcd_fast.config import PRESETS
    from tcd_fast.data.cohort import Cohort
    from tcd_fast.model import device
    from tcd_fast.model.run import RunManifest
    from tcd_fast.training import loop

    settings = RunManifest.read(out).config if resume and not preset else PRESETS[preset or "base"]
    if config:
        settings = settings.updated_from(config)
    options = {"max_steps": max_steps, "batch_size": batch_size, "seed": seed}
    settings = settings.updated({"training": {k: v for k, v in options.items() if v is not None}})
    started, data = time.monotonic(), Cohort.load(cohort)
    with device.chosen() as where, console.progress("Training") as advance:
        console.out.print(f"Device: {device.describe(where)}")
        display = console.TrainingDisplay(advance)
        loop.train(data, out, settings, where, resume=resume, on_status=display)
    console.out.print(
        f"The run in {out} is complete ({console.duration(time.monotonic() - started)})"
    )


@app.command()
def sample(
    run: Annotated[Path, Argument(help="A folder that train wrote.")],
    out: Out,
    scan: Annotated[Path | None, Option(help="A screening scan, NIfTI or DICOM.")] = None,
    ledd: Annotated[
        str | None, Option(help="Twelve monthly doses in mg a day, D1,...,D12, or one for all.")
    ] = None,
    subject: Annotated[
        str | None, Option(help="The id for --scan.", show_default="its file name")
    ] = None,
    batch: Annotated[
        Path | None, Option(help="A table: subject, scan, ledd_1 ... ledd_12.")
    ] = None,
    draws: Annotated[int, Option(min=0, max=MAX_DRAWS, help="Possible scans to draw.")] = 1,
    steps: Annotated[
        int | None, Option(min=1, max=TIMESTEPS, help="Steps a draw.", show_default="the run's")
    ] = None,
    solver: Annotated[
        Solver | None, Option(help="dpmpp needs a fifth of the steps.", show_default="the run's")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Forecast one scan or a table of them."""
    from tcd_fast.data.patients import parse_doses
    from tcd_fast.forecast.batch import Request, forecast_all, read_requests
    from tcd_fast.forecast.predictor import Predictor, Settings
    from tcd_fast.model import device
    from tcd_fast.model.run import Run
    from tcd_fast.report.forecasts import PAGE_FILE, write_forecasts
    from tcd_fast.storage import claim_folder

    if batch and not (scan or ledd or subject):
        requests = read_requests(batch)
    elif scan and ledd and not batch:
        with naming("--ledd"):
            doses = parse_doses(ledd)
        stem = re.sub(r"(?i)^sub-|\.(nii|nii\.gz|dcm)$", "", scan.name)
        requests = [Request(subject or stem, scan, doses)]
    else:
        raise InputError("give either --scan with --ledd, or --batch alone")
    trained = Run.load(run)
    config = trained.manifest.config
    settings = Settings(steps or config.sampling_steps, draws, seed, solver or config.solver)
    claim_folder(out)
    with device.chosen() as where, console.progress("Forecasting") as advance:
        console.out.print(f"Device: {device.describe(where)}")
        predictor = Predictor(trained.model, where)
        results = forecast_all(predictor, requests, settings, advance)
        burst = predictor.patients_at_once(settings)
        entries = write_forecasts(out, results, trained.manifest.simulated, burst)
    failed = [entry for entry in entries if entry.error]
    for entry in failed:
        console.err.print(f"No forecast for {entry.subject}: {entry.error}")
    if len(failed) < len(entries):
        made = len(entries) - len(failed)
        console.out.print(f"Forecast {made} of {len(entries)} patients: see {out / PAGE_FILE}")
    if failed:
        raise typer.Exit(1)


@app.command()
def doctor() -> None:
    """Name the device and the path in use, and check them against references."""
    from importlib.metadata import distributions

    from tcd_fast.evaluation.doctor import run_checks
    from tcd_fast.model import device

    found = [d for name in ("tcd-fast", "torch", "triton") for d in distributions(name=name)]
    console.out.print(", ".join({f"{package.name} {package.version}": 0 for package in found}))
    passed = True
    with device.chosen() as where:
        console.out.print(f"Device: {device.describe(where)}")
        for check in run_checks(where):
            passed &= check.passed
            console.out.print(
                f"  {'ok' if check.passed else 'FAILED':6} {check.name}:"
                f" relative error {check.error:.1e}, limit {check.tolerance:.0e}"
            )
    if where.type != "cuda":
        console.out.print("Not checked, with no CUDA device: compiled kernels and graph replay.")
    if not passed:
        raise typer.Exit(1)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="tcd-fast")
    except (InputError, OSError) as error:
        console.err.print(f"Error: {error}")
        sys.exit(1)
