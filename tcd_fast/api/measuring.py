"""Measures every scan of a download, a table or a folder. No model is involved."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tcd_fast.api.arguments import PathLike, Progress, as_paths, silent
from tcd_fast.cohort.collection import Collection
from tcd_fast.cohort.listing import list_patients
from tcd_fast.cohort.patients import Listed
from tcd_fast.cohort.ratio_table import read_ratio_table
from tcd_fast.errors import InputError
from tcd_fast.runtime.threads import map_ahead
from tcd_fast.store.folders import require_unused, staged

if TYPE_CHECKING:
    from tcd_fast.evaluation.agreement import Agreement
    from tcd_fast.report.measurements import Measurement


@dataclass(frozen=True)
class Measured:
    scans: list["Measurement"]  # With `subject`, `date`, `scan`, `ratios`, `flags` and `error`.
    agreement: "Agreement | None"  # With the table given as `compare`.
    notes: list[str]  # What was given and not used.


def measure(
    sources: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    compare: PathLike | None = None,
    collection: PathLike | None = None,
    on_progress: Progress = silent,
) -> Measured:
    """Write ratios.csv and each scan's regions to the new folder `out`.

    A scan that cannot be measured gets a row with its `error`, and costs the others nothing.
    """
    require_unused(Path(out))
    table = read_ratio_table(Path(compare)) if compare else None
    dates = Collection(Path(collection), ()) if collection else None
    patients, notes = list_patients(as_paths(sources), dates)

    # These take a second to load, which a mistake in a table should not wait for.
    from tcd_fast.evaluation.agreement import agree, match_scans
    from tcd_fast.report.measurements import TABLE_FILE, write_comparison, write_measurements

    matches = match_scans(patients, table) if table else {}
    scans = [scan for patient in patients for scan in patient]
    rows: list[Measurement] = []
    with staged(Path(out), last=TABLE_FILE) as staging:
        for measured in map_ahead(lambda job: _measure(staging, *job), _numbered(patients)):
            rows += measured
            on_progress(len(rows), len(scans))
        agreement = None
        if table:
            both = zip(scans, rows, strict=True)
            pairs = [
                (row, matches[scan]) for scan, row in both if scan in matches and not row.error
            ]
            agreement = agree(table, [(row.ratios, published) for row, published in pairs])
            write_comparison(staging, pairs, agreement)
        write_measurements(staging, rows, agreement)
    return Measured(rows, agreement, notes)


def _numbered(patients: list[list[Listed]]) -> list[tuple[list[Listed], int]]:
    """With the number of each one's first scan. Two may share an id, but never a file name."""
    counts, numbered = Counter[str](), []
    for scans in patients:
        numbered.append((scans, counts[key := scans[0].subject.casefold()] + 1))
        counts[key] += len(scans)
    return numbered


def _measure(out: Path, scans: list[Listed], first: int) -> list["Measurement"]:
    from tcd_fast.cohort.visits import load_in_turn
    from tcd_fast.report.measurements import Measurement, write_visit

    return [
        Measurement(scan.subject, scan.date, scan.path, error=str(visit))
        if isinstance(visit, InputError)
        else write_visit(out, scan, number, visit)
        for number, (scan, visit) in enumerate(zip(scans, load_in_turn(scans), strict=True), first)
    ]
