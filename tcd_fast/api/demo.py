"""The parts of the demo that are no other command's work."""

import itertools
from pathlib import Path

from tcd_fast.cohort.patients import read_patients
from tcd_fast.cohort.preparation import TEST_TABLE
from tcd_fast.doses.course import Doses, row_doses
from tcd_fast.report.pages import INDEX_FILE, write_page


def free_folder() -> Path:
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def typical_patient(cohort: Path) -> tuple[str, Path, Doses, list[str]]:
    """The subject, scan, doses and covariates of the test patient with the median total dose."""
    rows = read_patients(cohort / TEST_TABLE, ["scan"])
    row = sorted(rows, key=lambda row: sum(row_doses(row)))[len(rows) // 2]
    covariates = [f"{name}={row.text(name)}" for name in ("age", "sex")]
    return row.text("subject"), row.path("scan"), row_doses(row), covariates


def write_overview(out: Path) -> Path:
    """Writes the demo's front page, and returns the picture that it shows."""
    (picture,) = out.glob("forecasts/*/*.png")
    write_page(out / INDEX_FILE, "demo.html", True, picture=picture.relative_to(out).as_posix())
    return picture
