"""A patient's scans share the regions of their first, so that each scan has one measured value."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tcd_fast.cohort import timeline
from tcd_fast.cohort.history import Covariates, History, whole_course
from tcd_fast.cohort.patients import Listed
from tcd_fast.doses.course import Doses
from tcd_fast.errors import InputError
from tcd_fast.formats.dates import MONTH_DAYS
from tcd_fast.formats.sources import Source, source_name
from tcd_fast.formats.subjects import subject_folder
from tcd_fast.imaging.identity import is_same_scan, noise_print
from tcd_fast.imaging.visit import Baseline, Visit, load_visit


def load_scan(source: Source) -> Visit:
    """One scan. If it lies in a download beside earlier ones of its patient, those come first."""
    earlier = timeline.earlier_scans(source) if isinstance(source, Path) else []
    return load_visit(source, _first_usable(earlier))


def load_later(source: Source, earlier: Sequence[Visit]) -> Visit:
    """A scan that is to join the `earlier` ones in a patient's history."""
    visit = load_visit(source, earlier[0].baseline)
    if visit.unlike_baseline:
        raise InputError(f"{source_name(source)}: {visit.unlike_baseline[0]}")
    if any(np.allclose(other.values, visit.values, atol=1e-3) for other in earlier):
        raise InputError(f"{source_name(source)}: is the same image as an earlier scan")
    if is_same_scan(
        [noise_print(other.core) for other in earlier], [noise_print(visit.core)]
    ).any():
        visit.flags.append("It has the noise of an earlier scan, and may be a copy of it.")
    return visit


def as_history(
    visits: Mapping[int, Visit], doses: Doses, covariates: Covariates, dtype: type = np.float32
) -> History:
    """`visits` are by days since the first."""
    return History(
        np.array([visit.values for visit in visits.values()], dtype),
        np.divide(list(visits), MONTH_DAYS),
        visits[0].regions,
        visits[0].weights,
        whole_course(doses),
        covariates,
    )


def load_in_turn(scans: Iterable[Listed]) -> Iterator[Visit | InputError]:
    """One patient's scans, earliest first. No scan's values depend on a later one."""
    baseline = None
    for scan in scans:
        try:
            if scan.problem:
                raise InputError(scan.problem)
            subject_folder(scan.subject)
            visit = load_visit(scan.path, baseline) if baseline else load_scan(scan.path)
        except InputError as error:
            yield error
            continue
        baseline = visit.baseline if scan.may_lead else baseline
        yield visit


def _first_usable(paths: Iterable[Path]) -> Baseline | None:
    for path in paths:
        with suppress(InputError):
            return load_visit(path).baseline
    return None
