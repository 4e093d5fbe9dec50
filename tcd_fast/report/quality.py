"""A cohort's quality sheet: every patient's two scans, the unusual ones first."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tcd_fast.data import grid
from tcd_fast.data.census import Census
from tcd_fast.data.cohort import Cohort, Member
from tcd_fast.data.regions import Regions
from tcd_fast.data.traits import LABELS, measure_traits
from tcd_fast.report.pages import write_page
from tcd_fast.report.slices import Panel, Scale, outline, panel

QUALITY_FILE = "quality.html"
SHOWN = slice(7, 8)
SCALE = Scale("Uptake relative to occipital", "turbo", 0, 4.5)
UNUSUAL = 4  # Robust standard deviations from the cohort's median.
MIN_PATIENTS = 10  # To tell what is usual.
NAMES = LABELS | {
    "change": "change in the striatum's ratio",
    "sides": "change in left minus right (is one scan mirrored?)",
    "miss": "difference between the scans",
}


@dataclass(frozen=True)
class Card:
    member: Member
    panels: list[Panel]
    outline: str
    striatum: list[float]  # The binding ratio at each visit.
    mean_dose: float
    figures: dict[str, float]  # By the keys of NAMES.
    remarks: list[str] = field(default_factory=list)


def write_quality(out: Path, cohort: Cohort, regions: Sequence[Regions], census: Census) -> None:
    cards = [_card(cohort, index, placed) for index, placed in enumerate(regions)]
    if len(cards) >= MIN_PATIENTS:
        for name, label in NAMES.items():
            values = np.array([card.figures[name] for card in cards])
            distances = np.abs(values - np.median(values))
            for index in np.flatnonzero(distances > UNUSUAL * 1.4826 * np.median(distances) + 1e-6):
                cards[index].remarks.append(f"Unusual {label}: {values[index]:.3g}")
    write_page(
        out / QUALITY_FILE,
        "quality.html",
        cohort.manifest.simulated,
        cards=sorted(cards, key=lambda card: not card.remarks),
        scale=SCALE,
        shown=grid.FIRST_SLICE + SHOWN.start,
        left_out=census.left_out,
        funnel=census.funnel(),
    )


def _card(cohort: Cohort, index: int, regions: Regions) -> Card:
    arrays = cohort.arrays
    scans = {"Screening": arrays.screening[index, grid.CORE], "Follow-up": arrays.followup[index]}
    before, after = (scan.astype(np.float32) for scan in scans.values())
    ratios = regions.ratios(np.stack([before, after]))
    striatum, change = ratios[:, -1].tolist(), ratios[1] - ratios[0]
    figures = measure_traits(before, regions)
    figures |= {"change": change[-1], "sides": change[:4] @ [1, -1, 1, -1] / 2}
    figures["miss"] = float((after - before).std())
    return Card(
        cohort.manifest.members[index],
        [panel(name, scan[SHOWN], SCALE) for name, scan in scans.items()],
        outline(regions, SHOWN),
        striatum,
        float(arrays.doses[index].mean()),
        figures,
    )
