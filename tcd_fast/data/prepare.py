"""Turns the pairs of a census into a stored cohort."""

import os
from collections.abc import Callable
from pathlib import Path

from tcd_fast.data.census import IMAGES, Census
from tcd_fast.data.cohort import Arrays, Cohort, Member, assign_splits
from tcd_fast.data.grid import Image
from tcd_fast.data.patients import DOSE_COLUMNS, LeftOut, Pair
from tcd_fast.data.regions import Regions
from tcd_fast.data.slab import Screening, load_followup, load_screening
from tcd_fast.data.tables import write_table
from tcd_fast.errors import InputError
from tcd_fast.parallel import map_ahead

LEFT_OUT_FILE = "excluded.csv"
SCANS_FILE = "scans.csv"
TEST_TABLE = "test.csv"


def build_cohort(
    census: Census, seed: int, on_progress: Callable[[int, int], None]
) -> tuple[Cohort, list[Regions]]:
    """Returns each member's regions too. Patients with an unusable scan leave `census.pairs`."""
    pairs, arrays = census.pairs, Arrays.empty(len(census.pairs))
    kept: list[Pair] = []
    regions, simulated = [], False
    for done, (pair, images) in enumerate(zip(pairs, map_ahead(_load, pairs), strict=True), 1):
        if isinstance(images, LeftOut):
            census.left_out.append(images)
        else:
            screening, arrays.followup[len(kept)] = images
            arrays.screening[len(kept)] = screening.values
            arrays.weights[len(kept)] = screening.weights
            arrays.doses[len(kept)] = pair.doses
            simulated |= screening.simulated
            kept.append(pair)
            regions.append(screening.regions)
        on_progress(done, len(pairs))
    census.keep(kept)
    if not kept:
        reasons = [f"  {patient.subject}: {patient.reason}" for patient in census.left_out]
        raise InputError("\n".join(["no patient could be kept:", *reasons]))
    splits = assign_splits([pair.subject for pair in kept], seed)
    members = [
        Member(subject=pair.subject, split=splits[pair.subject], interval_days=pair.interval_days)
        for pair in kept
    ]
    return Cohort.build(members, arrays[: len(kept)], seed, simulated), regions


def write_lists(out: Path, home: Path, census: Census, cohort: Cohort) -> None:
    """Who was left out, what became of each scan, and the test patients as a batch table.

    That table's paths are relative to `home`, where it will lie.
    """
    left_out = [(patient.subject, patient.stage, patient.reason) for patient in census.left_out]
    write_table(out / LEFT_OUT_FILE, ["subject", "stage", "reason"], left_out)
    scans = [(s.subject, s.day, str(s.path), s.use, s.detail) for s in census.scans]
    write_table(out / SCANS_FILE, ["subject", "date", "scan", "use", "detail"], scans)
    rows = [
        (pair.subject, os.path.relpath(pair.screening.resolve(), home.resolve()), *pair.doses)
        for pair, member in zip(census.pairs, cohort.manifest.members, strict=True)
        if member.split == "test"
    ]
    write_table(out / TEST_TABLE, ["subject", "scan", *DOSE_COLUMNS], rows)


def _load(pair: Pair) -> tuple[Screening, Image] | LeftOut:
    try:
        screening = load_screening(pair.screening)
        return screening, load_followup(pair.followup, screening)
    except InputError as error:
        return LeftOut(pair.subject, str(error), IMAGES)
