"""One patient's scans in a download: which belong together, their order, and their visits."""

from collections import defaultdict
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

from tcd_fast.cohort.collection import MONTH_12, SCHEDULED, SCREENING, Collection
from tcd_fast.cohort.decisions import (
    EXTRA,
    NOT_A_VOLUME,
    RECONSTRUCTION,
    REPEAT,
    TRACER,
    UNPAIRED,
    Decision,
    Decisions,
)
from tcd_fast.cohort.history import MAX_SCANS, MAX_SPAN
from tcd_fast.cohort.patients import WINDOW_DAYS, YEAR_DAYS, Listed
from tcd_fast.errors import InputError
from tcd_fast.formats import files, ppmi
from tcd_fast.formats.acquisition import Acquisition
from tcd_fast.formats.dates import MONTH_DAYS
from tcd_fast.formats.dicom import Volume
from tcd_fast.formats.ppmi import Found
from tcd_fast.formats.reader import find_volume
from tcd_fast.formats.scan import NotAVolume

SAME_VISIT_DAYS = 90

Series = dict[date, Found]  # Each day's best scan of one tracer and one reconstruction.


class Timeline(NamedTuple):
    visits: Series  # The screening scan and those after it; empty if there is a `problem`.
    decisions: Decisions  # About each of the patient's scans.
    followup: date | None = None  # The visit that is month 12.
    problem: str = ""


def choose_visits(scans: list[Found], collection: Collection | None) -> Timeline:
    """From one patient's scans. Those chosen stay UNPAIRED until their images are read."""
    decided = {scan: _judge(scan) for scan in scans}
    try:
        candidates, decided = _sort_into_series(decided, collection)
    except InputError as error:
        return Timeline({}, decided, problem=str(error))
    problems, timelines = [], []
    for series in candidates:
        try:
            visits = _from_screening(series, _screening(series, decided, collection))
        except InputError as error:
            problems.append(error)
            continue
        first = min(visits)
        chosen = Decision(RECONSTRUCTION, f"{series[first].description} is used")
        others = {s: chosen for each in candidates if each is not series for s in each.values()}
        for day in series.keys() - visits.keys():
            others[series[day]] = Decision(EXTRA, f"{(day - first).days} days after screening")
        timelines.append(Timeline(visits, decided | others, _followup(visits, collection)))
    if timelines:
        return min(timelines, key=lambda timeline: timeline.followup is None)
    if not problems:
        return Timeline({}, decided, problem="has no reconstructed DaTscan")
    passed_over = {decision.use for decision in decided.values()} & {TRACER, RECONSTRUCTION}
    several = bool(passed_over) or len(candidates) > 1
    unlike = "; scans of another tracer or reconstruction do not count" * several
    return Timeline({}, decided, problem=f"{problems[0]}{unlike}")


def in_order(scans: list[Found], collection: Collection | None) -> list[Listed]:
    """All of one patient's scans by date, each day's best first.

    Where the order is not known, or the subject is a phantom, none leads another.
    """
    try:
        candidates, _ = _sort_into_series({scan: _judge(scan) for scan in scans}, collection)
    except InputError:
        candidates = []
    leading = [s for series in candidates[:1] for s in series.values() if s.subject.isdecimal()]
    listed = [
        Listed(scan.subject, _known_day(scan, collection), scan.path, scan in leading)
        for scan in sorted(scans, key=lambda scan: scan.number)
    ]
    return sorted(listed, key=lambda scan: (scan.date, not scan.may_lead))


def folder_date(path: Path) -> str:
    """The date of a scan that lies in a download. Empty for any other, and where it is masked."""
    return _known_day(scan, None) if (scan := ppmi.scan_at(path)) else ""


def earlier_scans(path: Path) -> list[Path]:
    """For a scan in a download, those of its patient that it may take its regions from."""
    folder = (path if ppmi.is_scan_folder(path) else path.parent).absolute()
    if not ppmi.is_scan_folder(folder) or not files.is_folder(folder):
        return []
    earlier: list[Path] = []
    for scan in in_order(ppmi.find_scans(files.walk(folder.parents[2])), None):
        if folder in (scan.path, scan.path.parent):
            return earlier
        earlier += [scan.path] * scan.may_lead
    return []


def _screening(series: Series, decided: Decisions, collection: Collection | None) -> date:
    """The first that the table calls screening, or else the first, unless one is missing."""
    visits = {day: _visit(series[day], day, collection) for day in sorted(series)}
    for day, visit in visits.items():
        if SCREENING.fullmatch(visit):
            return day
    first = min(series)
    if visits[first]:
        raise InputError(f"has no screening scan: the first is from visit {visits[first]}")
    listed = collection.screening_days(series[first].subject) if collection else []
    if listed and (first - max(listed)).days > SAME_VISIT_DAYS:
        raise InputError(f"has no screening scan: the table dates that visit {max(listed)}")
    for scan, (use, *_) in decided.items():
        if use != TRACER and (day_text := _known_day(scan, collection)):
            earlier_by = (first - date.fromisoformat(day_text)).days
            if SAME_VISIT_DAYS < earlier_by <= WINDOW_DAYS[1]:
                raise InputError(f"has no screening scan to pair: that of {day_text} is {use}")
    return first


def _from_screening(series: Series, first: date) -> Series:
    days = [day for day in sorted(series) if 0 <= (day - first).days <= MAX_SPAN * MONTH_DAYS]
    if len(days) < 2:
        raise InputError(f"has no scan after the screening scan of {first}")
    return {day: series[day] for day in days[:MAX_SCANS]}


def _followup(visits: Series, collection: Collection | None) -> date | None:
    """Month 12 if the table names it. An unscheduled visit may stand in, but no planned one."""
    first, names = min(visits), {day: _visit(scan, day, collection) for day, scan in visits.items()}
    usable = [
        (not MONTH_12.fullmatch(name), abs((day - first).days - YEAR_DAYS), day)
        for day, name in names.items()
        if WINDOW_DAYS[0] <= (day - first).days <= WINDOW_DAYS[1]
        and (MONTH_12.fullmatch(name) or not SCHEDULED.fullmatch(name))
    ]
    return min(usable)[-1] if usable else None


def _visit(scan: Found, day: date, collection: Collection | None) -> str:
    return collection.visit(scan.subject, scan.image, day) if collection else ""


def _sort_into_series(
    judged: Decisions, collection: Collection | None
) -> tuple[list[Series], Decisions]:
    """PPMI's own reconstructions if there are any. Otherwise each of a site's, earliest first.

    Reconstructions differ in contrast, so they are never mixed. Of several scans on one day, the
    latest made is taken, among the readable ones if there are any.
    """
    usable = [scan for scan, decision in judged.items() if decision.use == UNPAIRED]
    own = [scan for scan in usable if scan.reconstruction == ppmi.OWN_RECONSTRUCTION]
    decided = dict(judged)
    days: dict[tuple[str, date], list[Found]] = defaultdict(list)
    for scan in usable:
        if own and scan not in own:
            decided[scan] = judged[scan]._replace(use=RECONSTRUCTION)
        else:
            days[scan.reconstruction, _day(scan, collection)].append(scan)
    candidates: dict[str, Series] = defaultdict(dict)
    for (reconstruction, day), scans in days.items():
        *repeats, best = sorted(scans, key=lambda s: (not judged[s].detail, s.number, s.files))
        candidates[reconstruction][day] = best
        for scan in repeats:
            detail = judged[scan].detail or f"image {best.number} is of that day"
            decided[scan] = Decision(REPEAT, detail)
    return sorted(candidates.values(), key=min), decided


def _judge(scan: Found) -> Decision:
    """From its headers. A damaged scan still counts as a visit, so that no visit is skipped."""
    stated, decision = Acquisition(), Decision()
    try:
        if isinstance(volume := find_volume(scan.path), Volume):
            stated = volume.acquisition
    except InputError as error:
        decision = Decision(NOT_A_VOLUME if isinstance(error, NotAVolume) else UNPAIRED, str(error))
    acquisition = ppmi.described(stated, scan)
    if acquisition.has_other_tracer:
        return Decision(TRACER, f"is of {acquisition.tracer}")
    return decision


def _known_day(scan: Found, collection: Collection | None) -> str:
    with suppress(InputError):
        return _day(scan, collection).isoformat()
    return ""


def _day(scan: Found, collection: Collection | None) -> date:
    try:
        day = date.fromisoformat(scan.day)
    except ValueError as error:
        raise InputError(f"{scan.path}: its folder's date, {scan.day}, does not exist") from error
    if day.year == date.max.year:
        day = (collection and collection.day(scan.subject, scan.image)) or day
    if day.year == date.max.year:
        raise InputError(f"{scan.path}: its date is masked, and no --collection table gives it")
    return day
