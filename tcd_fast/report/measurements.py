"""The folder that `measure` writes: a table, each scan's regions, and a sheet to check them on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tcd_fast.cohort.patients import Listed
from tcd_fast.cohort.ratio_table import Published
from tcd_fast.evaluation.agreement import Agreement
from tcd_fast.formats.subjects import subject_folder
from tcd_fast.formats.tables import write_table
from tcd_fast.imaging.names import MEASURES, NUCLEI, PUTAMEN_PARTS, REGIONS, SIDES
from tcd_fast.imaging.overlays import reference_image, regions_image
from tcd_fast.imaging.regions import asymmetry
from tcd_fast.imaging.visit import Visit
from tcd_fast.report.pages import INDEX_FILE, write_page
from tcd_fast.report.slices import SHEET_SCALE, Panel, outline, panel
from tcd_fast.store.folders import write_whole

TABLE_FILE = "ratios.csv"
AGREEMENT_FILE = "agreement.json"
COMPARISON_FILE = "comparison.csv"
FIGURES = (
    *MEASURES,
    *PUTAMEN_PARTS,
    *(f"putamen_caudate_ratio_{side}" for side in SIDES),
    *(f"{nucleus}_asymmetry" for nucleus in NUCLEI),
)
LEAST_CAUDATE = 0.05  # Below this ratio, the putamen's over it is noise.
SHOWN_SLICES = {"Low": 4, "High": 9}


@dataclass(frozen=True)
class Measurement:
    """A row of ratios.csv."""

    subject: str
    date: str
    scan: Path
    ratios: dict[str, float] = field(default_factory=dict)  # By the names in FIGURES.
    flags: list[str] = field(default_factory=list)
    error: str = ""
    baseline: str = ""  # The scan that the regions were drawn on.
    regions: str = ""  # Their image, relative to the output folder.
    simulated: bool = False
    panels: list[tuple[Panel, str]] = field(default_factory=list, repr=False)  # With outlines.


def write_visit(out: Path, scan: Listed, number: int, visit: Visit) -> Measurement:
    """`number` counts the subject's scans from 1."""
    name = subject_folder(scan.subject)
    (out / name).mkdir(exist_ok=True)
    regions, reference = (
        f"{name}/{name}_scan-{number}_desc-{kind}.nii.gz"
        for kind in ("regions_dseg", "reference_mask")
    )
    regions_image(visit).to_filename(out / regions)
    reference_image(visit).to_filename(out / reference)
    panels = [
        (panel(caption, visit.core[k], SHEET_SCALE), outline(visit.regions, slice(k, k + 1)))
        for caption, k in SHOWN_SLICES.items()
    ]
    return Measurement(
        *(scan.subject, scan.date, scan.path, _figures(visit), visit.flags),
        baseline=visit.baseline.name,
        regions=regions,
        simulated=visit.simulated,
        panels=panels,
    )


def write_measurements(out: Path, rows: Sequence[Measurement], agreement: Agreement | None) -> None:
    def doubt(row: Measurement) -> int:
        return -len(row.flags)

    write_page(
        out / INDEX_FILE,
        "measurements.html",
        any(row.simulated for row in rows),
        measured=sorted((row for row in rows if not row.error), key=doubt),
        refused=[row for row in rows if row.error],
        agreement=agreement,
        scale=SHEET_SCALE,
    )
    header = ["subject", "date", "scan", *FIGURES, "flags", "error", "baseline", "regions"]
    lines = (
        [
            *(row.subject, row.date, str(row.scan), *map(row.ratios.get, FIGURES)),
            *(" ".join(row.flags), row.error, row.baseline, row.regions),
        ]
        for row in rows
    )
    write_table(out / TABLE_FILE, header, lines)


def write_comparison(
    out: Path, pairs: Sequence[tuple[Measurement, Published]], agreement: Agreement
) -> None:
    header = ["subject", "date", *REGIONS, *(f"{name}_table" for name in REGIONS)]
    lines = ([m.subject, m.date, *map(m.ratios.get, REGIONS), *row.ratios] for m, row in pairs)
    write_table(out / COMPARISON_FILE, header, lines)
    write_whole(out / AGREEMENT_FILE, agreement.model_dump_json(indent=2).encode())


def _figures(visit: Visit) -> dict[str, float]:
    ratios = [*visit.regions.ratios(visit.core), *visit.regions.putamen_parts(visit.core)]
    figures: Mapping[str, float] = dict(zip(MEASURES + PUTAMEN_PARTS, ratios, strict=True))
    derived = {f"{nucleus}_asymmetry": value for nucleus, value in asymmetry(figures).items()}
    for side in SIDES:
        if (caudate := figures[f"caudate_{side}"]) >= LEAST_CAUDATE:
            derived[f"putamen_caudate_ratio_{side}"] = figures[f"putamen_{side}"] / caudate
    return {name: round(float(value), 4) for name, value in {**figures, **derived}.items()}
