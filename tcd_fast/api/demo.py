"""The parts of the demo that are no other command's work."""

import itertools
import math
from pathlib import Path

from tcd_fast.cohort.patients import read_patients
from tcd_fast.cohort.preparation import TEST_TABLE
from tcd_fast.doses.course import Doses, row_doses
from tcd_fast.report.pages import INDEX_FILE, write_page

MONTHS = (12, 24, 48)  # The horizons that it forecasts.


def free_folder() -> Path:
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def typical_patient(cohort: Path) -> tuple[str, Path, Doses, list[str]]:
    """The subject, scan, doses and covariates of a test patient with a median total dose."""
    rows = read_patients(cohort / TEST_TABLE, ["scan"])
    courses = [tuple(itertools.takewhile(math.isfinite, row_doses(row))) for row in rows]
    followed = [pair for pair in zip(rows, courses, strict=True) if len(pair[1]) >= MONTHS[-1]]
    ranked = sorted(followed or zip(rows, courses, strict=True), key=lambda pair: sum(pair[1]))
    row, doses = ranked[len(ranked) // 2]
    covariates = [f"{name}={row.text(name)}" for name in ("age", "sex")]
    return row.text("subject"), row.path("scan"), doses, covariates


def write_overview(out: Path) -> Path:
    """Writes the demo's front page, and returns the picture that it shows."""
    (picture,) = out.glob("forecasts/*/*.png")
    write_page(out / INDEX_FILE, "demo.html", True, picture=picture.relative_to(out).as_posix())
    return picture
