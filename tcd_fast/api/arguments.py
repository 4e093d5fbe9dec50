"""What the public calls accept, and its conversion to what the rest of the package takes."""

import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tcd_fast.cohort.history import MAX_SCANS, MAX_SPAN
from tcd_fast.doses.course import Doses, check_dose, check_doses
from tcd_fast.errors import InputError, naming
from tcd_fast.formats.dates import MONTH_DAYS
from tcd_fast.formats.sources import Source

if TYPE_CHECKING:
    from nibabel import Nifti1Pair

PathLike = str | os.PathLike[str]
type ScanLike = PathLike | Nifti1Pair
DosesLike = float | Sequence[float] | np.ndarray
Progress = Callable[[int, int], None]  # Is called with the amount done and the total.


def silent(*_: object) -> None:
    """The default for every callback."""


def as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def as_paths(sources: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(sources)] if isinstance(sources, str | os.PathLike) else list(map(Path, sources))


def as_source(scan: ScanLike) -> Source:
    from nibabel import Nifti1Pair

    if isinstance(scan, str | os.PathLike):
        return Path(scan)
    if not isinstance(scan, Nifti1Pair):
        raise InputError(f"a scan is a path or a nibabel NIfTI image, not {type(scan).__name__}")
    return scan


def as_doses(ledd: DosesLike | None, name: str, any_length: bool = False) -> Doses:
    if ledd is None:
        return ()
    with naming(name):
        try:
            doses = np.atleast_1d(np.asarray(ledd, float).squeeze()).tolist()
            return check_doses([float(dose) for dose in doses], any_length)
        except (TypeError, ValueError) as error:
            amount = "one for each month" if any_length else "twelve"
            raise InputError(f"must be one number or {amount}") from error


def as_scans(scan: ScanLike, earlier: Mapping[float, ScanLike] | None) -> dict[int, Source]:
    """By days since the first. `earlier` is by months before `scan`."""
    earlier = {} if earlier is None else earlier
    if not isinstance(earlier, Mapping) or not all(
        isinstance(months, Real) and 0 < months <= MAX_SPAN for months in earlier
    ):
        raise InputError(
            f"earlier: must give each scan by its months before `scan`, up to {MAX_SPAN}"
        )
    before = {round(months * MONTH_DAYS): each for months, each in [*earlier.items(), (0, scan)]}
    if not len(earlier) < len(before) <= MAX_SCANS:
        raise InputError(f"earlier: a patient may have {MAX_SCANS} scans, on different days")
    return {max(before) - days: as_source(before[days]) for days in sorted(before, reverse=True)}


def as_past_doses(ledd: DosesLike | None, months: int) -> Doses:
    """Those of the `months` from a patient's first scan to their latest."""
    if ledd is None:
        return ()
    with naming("past_ledd"):
        try:
            return tuple(map(check_dose, np.broadcast_to(np.asarray(ledd, float), months).tolist()))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"must be one number, or one for each of the {months} months between the scans"
            ) from error
