"""Turns PPMI downloads and tables of pairs into a stored cohort."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tcd_fast.data import ledd_log, ppmi
from tcd_fast.data.cohort import Arrays, Cohort, Member, assign_splits
from tcd_fast.data.grid import Image
from tcd_fast.data.patients import (
    DOSE_COLUMNS,
    LeftOut,
    Pair,
    read_patients,
    require_distinct,
    row_doses,
    row_subject,
    subject_folder,
)
from tcd_fast.data.regions import Regions
from tcd_fast.data.slab import Screening, load_followup, load_screening
from tcd_fast.data.tables import write_table
from tcd_fast.errors import InputError, naming
from tcd_fast.parallel import map_ahead
from tcd_fast.storage import claim_folder, require_unused

LEFT_OUT_FILE = "excluded.csv"
TEST_TABLE = "test.csv"


class Prepared(NamedTuple):
    cohort: Cohort
    regions: list[Regions]  # Of each member.
    left_out: list[LeftOut]


def prepare(
    sources: Sequence[Path],
    out: Path,
    *,
    log: Path | None = None,
    seed: int = 0,
    keep_untreated: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Prepared:
    """Write the cohort to `out`."""
    require_unused(out)
    found = _find_patients(sources, log, keep_untreated)
    pairs = sorted((p for p in found if isinstance(p, Pair)), key=lambda pair: pair.subject)
    left_out = [patient for patient in found if isinstance(patient, LeftOut)]
    claim_folder(out)

    arrays = Arrays.empty(len(pairs))
    kept: list[Pair] = []
    regions = []
    simulated = False
    for done, (pair, images) in enumerate(zip(pairs, map_ahead(_load, pairs), strict=True), 1):
        if isinstance(images, LeftOut):
            left_out.append(images)
        else:
            screening, arrays.followup[len(kept)] = images
            arrays.screening[len(kept)] = screening.values
            arrays.weights[len(kept)] = screening.weights
            arrays.doses[len(kept)] = pair.doses
            simulated |= screening.simulated
            kept.append(pair)
            regions.append(screening.regions)
        on_progress(done, len(pairs))
    if not kept:
        reasons = [f"  {patient.subject}: {patient.reason}" for patient in left_out]
        raise InputError("\n".join(["no patient could be kept:", *reasons]))

    splits = assign_splits([pair.subject for pair in kept], seed)
    members = [
        Member(subject=pair.subject, split=splits[pair.subject], interval_days=pair.interval_days)
        for pair in kept
    ]
    cohort = Cohort.build(members, arrays[: len(kept)], seed, simulated)
    write_table(
        out / LEFT_OUT_FILE, ["subject", "reason"], [(p.subject, p.reason) for p in left_out]
    )
    _write_test_table(out, [pair for pair in kept if splits[pair.subject] == "test"])
    cohort.save(out)
    return Prepared(cohort, regions, left_out)


def _find_patients(
    sources: Sequence[Path], log: Path | None, keep_untreated: bool
) -> list[Pair | LeftOut]:
    folders = [source for source in sources if source.is_dir()]
    found: list[tuple[Pair | LeftOut, str]] = []
    for table in (source for source in sources if source not in folders):
        found += _read_pairs(table)
    if folders:
        scans = ppmi.find_scans(folders)
        doses = ledd_log.LeddLog(log or _find_log(folders))
        found += [(p, "the download") for p in ppmi.pair_scans(scans, doses, keep_untreated)]
    elif log:
        raise InputError(f"{log}: a log needs a download's dates; a table gives its own doses")
    require_distinct((patient.subject, place) for patient, place in found)
    return [patient for patient, _ in found]


def _read_pairs(table: Path) -> list[tuple[Pair, str]]:
    if table.suffix.lower() == ".zip":
        raise InputError(f"{table}: unpack the zip and give its folder")
    pairs = []
    for row in read_patients(table, ["screening", "followup"]):
        with naming(row):
            subject_folder(subject := row_subject(row))
        pair = Pair(subject, row.path("screening"), row.path("followup"), row_doses(row))
        pairs.append((pair, str(row)))
    return pairs


def _find_log(folders: list[Path]) -> Path:
    logs = [path for folder in folders for path in folder.glob(ledd_log.FILE_PATTERN)]
    if len(logs) != 1:
        raise InputError(
            f"{folders[0]}: holds {len(logs)} files named {ledd_log.FILE_PATTERN};"
            " name the log with --ledd"
        )
    return logs[0]


def _load(pair: Pair) -> tuple[Screening, Image] | LeftOut:
    try:
        screening = load_screening(pair.screening)
        return screening, load_followup(pair.followup, screening)
    except InputError as error:
        return LeftOut(pair.subject, str(error))


def _write_test_table(out: Path, pairs: list[Pair]) -> None:
    """The held-out patients, ready for `sample --batch`."""
    rows = [
        (pair.subject, os.path.relpath(pair.screening.resolve(), out.resolve()), *pair.doses)
        for pair in pairs
    ]
    write_table(out / TEST_TABLE, ["subject", "scan", *DOSE_COLUMNS], rows)
