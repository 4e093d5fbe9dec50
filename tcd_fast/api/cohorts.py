"""Prepares a cohort and its quality sheet."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tcd_fast.api.arguments import PathLike, Progress, silent
from tcd_fast.data.census import Selection, take_census
from tcd_fast.data.cohort import Member
from tcd_fast.data.patients import LeftOut
from tcd_fast.data.prepare import build_cohort, write_lists
from tcd_fast.report.quality import write_quality
from tcd_fast.storage import claim_folder


@dataclass(frozen=True)
class Prepared:
    members: list[Member]  # Each with `subject`, `split` and `interval_days`.
    left_out: list[LeftOut]  # Each with `subject` and `reason`.
    funnel: list[tuple[int, str]]  # From scans found to patients kept; drops are negative.


def prepare(
    sources: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    ledd: PathLike | None = None,
    rule: str = "default",
    keep_untreated: bool = False,
    collection: PathLike | None = None,
    groups: str | Sequence[str] = (),
    seed: int = 0,
    on_progress: Progress = silent,
) -> Prepared:
    """Write a cohort to the new folder `out`, from PPMI folders and zips or tables of pairs."""
    folder, paths = Path(out), [sources] if isinstance(sources, str | os.PathLike) else sources
    log, table = (Path(path) if path else None for path in (ledd, collection))
    names = (groups,) if isinstance(groups, str) else tuple(groups)
    claim_folder(folder)
    census = take_census(list(map(Path, paths)), Selection(log, rule, keep_untreated, table, names))
    cohort, regions = build_cohort(census, seed, on_progress)
    write_lists(folder, census, cohort)
    write_quality(folder, cohort, regions, census)
    cohort.save(folder)
    return Prepared(cohort.manifest.members, census.left_out, census.funnel())
