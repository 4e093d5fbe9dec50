"""Prepares a cohort and its quality sheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tcd_fast.api.arguments import PathLike, Progress, as_path, as_paths, silent
from tcd_fast.cohort.patients import LeftOut
from tcd_fast.cohort.selection import Criteria, select_patients
from tcd_fast.runtime.capacity import require_disk
from tcd_fast.store.arrays import Spool
from tcd_fast.store.folders import require_unused, staged

if TYPE_CHECKING:
    from tcd_fast.cohort.stored import Member


@dataclass(frozen=True)
class Prepared:
    members: list["Member"]  # Each with `subject`, `split`, `days`, `covariates` and `flags`.
    left_out: list[LeftOut]  # Each with `subject` and `reason`.
    funnel: list[tuple[int, str]]  # From scans found to patients kept; drops are negative.
    notes: list[str]  # What was given and not used.


def prepare(
    sources: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    ledd: PathLike | None = None,
    rule: str = "default",
    drugs: PathLike | None = None,
    keep_untreated: bool = False,
    collection: PathLike | None = None,
    groups: str | Sequence[str] = (),
    covariates: PathLike | None = None,
    seed: int = 0,
    on_progress: Progress = silent,
) -> Prepared:
    """Write a cohort to the new folder `out`, from PPMI folders and zips or tables of scans."""
    folder = Path(out)
    names = (groups,) if isinstance(groups, str) else tuple(groups)
    criteria = Criteria(
        as_path(ledd), rule, as_path(drugs), keep_untreated, as_path(collection), names
    )
    require_unused(folder)
    selection = select_patients(as_paths(sources), criteria, as_path(covariates))

    # These take a second to load, which a mistake in a table should not wait for.
    from tcd_fast.cohort.preparation import build_cohort, write_lists
    from tcd_fast.cohort.stored import SCAN_BYTES, CohortManifest
    from tcd_fast.report.quality import write_quality

    with staged(folder, last=CohortManifest.path(folder).name) as staging:
        scans = sum(len(patient.scans) for patient in selection.patients)
        require_disk(staging, 2 * SCAN_BYTES * scans, "free some")  # They are spooled, then saved.
        cohort, selection = build_cohort(selection, seed, Spool(folder), on_progress)
        write_lists(staging, folder, selection, cohort)
        write_quality(staging, cohort, selection)
        cohort.save(staging)
    return Prepared(
        cohort.manifest.members, list(selection.left_out), selection.funnel(), list(selection.notes)
    )
