"""Prepares a cohort and its quality sheet."""

import os
from collections.abc import Sequence
from pathlib import Path

from tcd_fast.api.arguments import PathLike, Progress, silent
from tcd_fast.data import prepare as preparation
from tcd_fast.report.quality import write_quality


def prepare(
    sources: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    ledd: PathLike | None = None,
    seed: int = 0,
    keep_untreated: bool = False,
    on_progress: Progress = silent,
) -> preparation.Prepared:
    """Write a cohort to the new folder `out`, from PPMI downloads or tables of pairs."""
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    prepared = preparation.prepare(
        list(map(Path, paths)),
        Path(out),
        log=Path(ledd) if ledd else None,
        seed=seed,
        keep_untreated=keep_untreated,
        on_progress=on_progress,
    )
    write_quality(Path(out), *prepared)
    return prepared
