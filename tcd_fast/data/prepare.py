"""Turns the pairs of a census into a stored cohort."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tcd_fast.data.census import IMAGES, Census
from tcd_fast.data.cohort import Arrays, Cohort, Member, assign_splits
from tcd_fast.data.patients import DOSE_COLUMNS, LeftOut, Pair
from tcd_fast.data.slab import Visit, load_visit
from tcd_fast.data.tables import write_table
from tcd_fast.data.visits import load_scan
from tcd_fast.errors import InputError
from tcd_fast.parallel import map_ahead

LEFT_OUT_FILE = "excluded.csv"
SCANS_FILE = "scans.csv"
TEST_TABLE = "test.csv"


def build_cohort(census: Census, seed: int, on_progress: Callable[[int, int], None]) -> Cohort:
    """Patients with an unusable scan leave `census.pairs`."""
    pairs, arrays = census.pairs, Arrays.empty(len(census.pairs))
    kept: dict[Pair, tuple[list[str], list[str]]] = {}  # With the flags of each scan.
    simulated = False
    for done, (pair, visits) in enumerate(zip(pairs, map_ahead(_load, pairs), strict=True), 1):
        if isinstance(visits, LeftOut):
            census.left_out.append(visits)
        else:
            (screening, followup), index = visits, len(kept)
            arrays.screening[index], arrays.followup[index] = screening.values, followup.core
            arrays.weights[index], arrays.doses[index] = screening.weights, pair.doses
            arrays.regions[index] = screening.regions.masks
            simulated |= screening.simulated
            kept[pair] = screening.flags, followup.flags
        on_progress(done, len(pairs))
    census.keep(kept)
    if not kept:
        reasons = [f"  {patient.subject}: {patient.reason}" for patient in census.left_out]
        raise InputError("\n".join(["no patient could be kept:", *reasons]))
    splits = assign_splits([pair.subject for pair in kept], seed)
    members = [
        Member(
            subject=pair.subject,
            split=splits[pair.subject],
            interval_days=pair.interval_days,
            flags=[*(f"Screening: {f}" for f in first), *(f"Follow-up: {f}" for f in later)],
        )
        for pair, (first, later) in kept.items()
    ]
    return Cohort.build(members, arrays[: len(kept)], seed, simulated)


def write_lists(out: Path, home: Path, census: Census, cohort: Cohort) -> None:
    """Who was left out, what became of each scan, and the test patients as a batch table.

    That table's paths are relative to `home`, where it will lie.
    """
    left_out = [(patient.subject, patient.stage, patient.reason) for patient in census.left_out]
    write_table(out / LEFT_OUT_FILE, ["subject", "stage", "reason"], left_out)
    scans = [(s.subject, s.day, str(s.path), s.use, s.detail, s.flags) for s in census.scans]
    write_table(out / SCANS_FILE, ["subject", "date", "scan", "use", "detail", "flags"], scans)
    rows = [
        (pair.subject, os.path.relpath(pair.screening.resolve(), home.resolve()), *pair.doses)
        for pair, member in zip(census.pairs, cohort.manifest.members, strict=True)
        if member.split == "test"
    ]
    write_table(out / TEST_TABLE, ["subject", "scan", *DOSE_COLUMNS], rows)


def _load(pair: Pair) -> tuple[Visit, Visit] | LeftOut:
    try:
        screening = load_scan(pair.screening)
        followup = load_visit(pair.followup, screening.baseline)
        if np.allclose(screening.values, followup.values, atol=1e-3):
            raise InputError(f"{pair.followup}: is the same image as the screening scan")
        return screening, followup
    except InputError as error:
        return LeftOut(pair.subject, str(error), IMAGES)
