"""A cohort's quality sheet: every patient's scans, the unusual ones first."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tcd_fast.cohort.selection import Selection
from tcd_fast.cohort.stored import Cohort, Member
from tcd_fast.formats import grid
from tcd_fast.imaging.quality_features import LABELS, measure_features
from tcd_fast.report.pages import write_page
from tcd_fast.report.slices import SHEET_SCALE, Panel, outline, panel

QUALITY_FILE = "quality.html"
SHOWN = slice(7, 8)
UNUSUAL = 4  # Robust standard deviations from the cohort's median.
MIN_PATIENTS = 10  # To tell what is usual.
NAMES = LABELS | {
    "change": "first change in the striatum's ratio",
    "miss": "difference between the first two scans",
}


@dataclass(frozen=True)
class Card:
    member: Member
    panels: list[Panel]
    outline: str
    striatum: list[float]  # The binding ratio at each visit.
    mean_dose: float  # Of the known months up to the last scan.
    figures: dict[str, float]  # By the keys of NAMES.
    remarks: list[str]  # Its flags, then how it is unlike the others.


def write_quality(out: Path, cohort: Cohort, selection: Selection) -> None:
    cards = [_card(cohort, index) for index in range(len(cohort.patients))]
    if len(cards) >= MIN_PATIENTS:
        for name, label in NAMES.items():
            values = np.array([card.figures[name] for card in cards])
            distances = np.abs(values - np.median(values))
            for index in np.flatnonzero(distances > UNUSUAL * 1.4826 * np.median(distances) + 1e-6):
                cards[index].remarks.append(f"Unusual {label}: {values[index]:.3g}.")
    write_page(
        out / QUALITY_FILE,
        "quality.html",
        cohort.manifest.simulated,
        cards=sorted(cards, key=lambda card: (not card.member.flags, not card.remarks)),
        scale=SHEET_SCALE,
        shown=grid.FIRST_SLICE + SHOWN.start,
        left_out=selection.left_out,
        funnel=selection.funnel(),
    )


def _card(cohort: Cohort, index: int) -> Card:
    patient, member = cohort.patients[index], cohort.manifest.members[index]
    scans, names = patient.cores, ["Screening", *(f"Month {m:.0f}" for m in patient.months[1:])]
    striatum = patient.regions.ratios(scans)[:, -1].tolist()
    figures = measure_features(scans[0], patient.regions)
    figures |= {"change": striatum[1] - striatum[0], "miss": float((scans[1] - scans[0]).std())}
    known = [dose for dose in patient.doses[: patient.now] if not np.isnan(dose)]
    return Card(
        member,
        [panel(name, scan[SHOWN], SHEET_SCALE) for name, scan in zip(names, scans, strict=True)],
        outline(patient.regions, SHOWN),
        striatum,
        float(np.mean(known or [0])),
        figures,
        list(member.flags),
    )
