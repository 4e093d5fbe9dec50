"""The demo: every other command in turn, on simulated patients."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tcd_fast.choices import Preset
from tcd_fast.cli import console
from tcd_fast.cli.data import prepare, simulate
from tcd_fast.cli.models import evaluate, sample, train

SUBJECTS = 60
SCENARIOS = ["low=100", "high=500"]
STEPS = 500


def demo(
    out: Annotated[Path | None, Option(help="Folder to write.", show_default="a new demo/")] = None,
) -> None:
    """Simulate patients, then prepare, train, forecast and evaluate with a tiny model."""
    from tcd_fast.api.demo import MONTHS, free_folder, typical_patient, write_overview
    from tcd_fast.report.pages import INDEX_FILE
    from tcd_fast.store.folders import claimed

    out = out or free_folder()
    with claimed(out):
        simulate(out / "download", SUBJECTS)
        prepare([out / "download"], out / "cohort")
        train(out / "cohort", out / "run", Preset.tiny, max_steps=STEPS)
        subject, scan, doses, covariates = typical_patient(out / "cohort")
        ledd, months = (",".join(map(str, numbers)) for numbers in (doses, MONTHS))
        sample(
            out / "run",
            out / "forecasts",
            scan,
            ledd,
            subject,
            months=months,
            scenario=SCENARIOS,
            covariate=covariates,
        )
        evaluate(out / "run", out / "cohort", out / "evaluation")
        picture = write_overview(out)
    console.show_picture(picture)
    console.out.print(f"Picture: {picture}\nEverything: {out / INDEX_FILE}")
    if sys.stdout.isatty() and (sys.platform == "darwin" or os.environ.get("DISPLAY")):
        typer.launch(str(out / INDEX_FILE))
