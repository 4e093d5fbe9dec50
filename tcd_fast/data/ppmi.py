"""Finds the scans in PPMI image downloads, their order, and the screening and month-12 pair."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from tcd_fast.data import files
from tcd_fast.data.collection import Collection
from tcd_fast.data.patients import Listed
from tcd_fast.data.reader import find_volume
from tcd_fast.data.scan import NotAVolume
from tcd_fast.errors import InputError

LAYOUT = "<subject>/<description>/<yyyy-mm-dd_...>/<I or S number>/"
SCAN_FOLDER = re.compile(
    r"/(?P<subject>[^/]+)/(?P<description>[^/]+)/(?P<day>\d{4}-\d\d-\d\d)[^/]*/[IS](?P<id>\d+)$"
)
SIDECARS = (".xml", ".json", ".txt", ".csv", ".db", ".ini")
YEAR_DAYS = 365
WINDOW_DAYS = (270, 550)  # About 9 to 18 months: screening to month 12 is often 14.

# What became of a scan, in the order of the funnel.
PHANTOM, NOT_A_VOLUME, REPEAT, EXTRA, UNPAIRED = UNUSED = (
    "of a phantom",
    "not a reconstruction",
    "a repeat or a copy",
    "from another visit",
    "of a patient left out",
)


@dataclass
class Found:
    """One scan: a file, or the folder of a series."""

    subject: str
    description: str
    day: str
    image: int
    path: Path
    files: int
    use: str = UNPAIRED  # One of UNUSED, "screening" or "follow-up".
    detail: str = ""
    flags: str = ""


def find_scans(paths: Iterable[Path]) -> list[Found]:
    folders: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        if path.suffix.lower() not in SIDECARS:
            folders[path.parent].append(path)
    scans = []
    for folder, held in folders.items():
        if match := SCAN_FOLDER.search(folder.absolute().as_posix()):
            subject, description, day, image = match.groups()
            path = held[0] if len(held) == 1 else folder
            scans.append(Found(subject, description, day, int(image), path, len(held)))
    return scans


def choose_pair(scans: list[Found], collection: Collection | None) -> dict[date, Found]:
    """One patient's screening and follow-up scans, by date. Marks the others with their reasons."""
    visits = _visits(scans, collection)
    if not visits:
        raise InputError("has no reconstructed scan")
    first = min(visits)
    if collection:
        collection.require_screening(visits[first].image)
    later = [day for day in visits if WINDOW_DAYS[0] <= (day - first).days <= WINDOW_DAYS[1]]
    if not later:
        gaps = ", ".join(str((day - first).days) for day in sorted(visits)[1:])
        raise InputError(
            f"has no scan {WINDOW_DAYS[0]} to {WINDOW_DAYS[1]} days after the first"
            + (f" (only at {gaps})" if gaps else "")
        )
    second = min(later, key=lambda day: (abs((day - first).days - YEAR_DAYS), day))
    for day in visits.keys() - {first, second}:
        visits[day].use, visits[day].detail = EXTRA, f"{(day - first).days} days after screening"
    return {day: visits[day] for day in (first, second)}


def in_order(scans: list[Found], collection: Collection | None) -> list[Listed]:
    """All of one patient's scans by date, each day's best first.

    Where the order is not known, or the subject is a phantom, none leads another.
    """
    try:
        best = [scan.path for scan in _visits(scans, collection).values()]
    except InputError:
        best = []
    listed = []
    for scan in sorted(scans, key=lambda scan: scan.image):
        try:
            day = _day(scan, collection).isoformat()
        except InputError:
            day = ""
        listed.append(
            Listed(scan.subject, day, scan.path, scan.subject.isdecimal() and scan.path in best)
        )
    return sorted(listed, key=lambda scan: (scan.date, not scan.may_lead))


def is_scan_folder(folder: Path) -> bool:
    return bool(SCAN_FOLDER.search(folder.absolute().as_posix()))


def folder_date(path: Path) -> str:
    """The date of a scan that lies in a download. Empty for any other, and where it is masked."""
    for scan in find_scans([path / "any" if is_scan_folder(path) else path]):
        with suppress(InputError):
            return _day(scan, None).isoformat()
    return ""


def earlier_scans(path: Path) -> list[Path]:
    """For a scan in a download, those of its patient that it may take its regions from."""
    folder = (path if is_scan_folder(path) else path.parent).absolute()
    if not is_scan_folder(folder) or not files.is_folder(folder):
        return []
    earlier: list[Path] = []
    for scan in in_order(find_scans(files.walk(folder.parents[2])), None):
        if folder in (scan.path, scan.path.parent):
            return earlier
        earlier += [scan.path] * scan.may_lead
    return []


def _visits(scans: list[Found], collection: Collection | None) -> dict[date, Found]:
    """Each day's best reconstruction: readable if any is, and the latest made.

    A visit whose reconstruction is damaged still counts as a visit. Skipping it would pass the
    next one off as the screening scan.
    """
    # PPMI's own reconstructions are never mixed with a site's, which would differ in contrast.
    own = [scan for scan in scans if "recon" in scan.description.lower()]
    for scan in scans:
        scan.use, scan.detail = NOT_A_VOLUME, "is not in a folder of reconstructions"
    days: dict[date, list[Found]] = defaultdict(list)
    for scan in own or scans:
        try:
            find_volume(scan.path)
            scan.use, scan.detail = UNPAIRED, ""
        except NotAVolume as error:
            scan.detail = str(error)
        except InputError as error:
            scan.use, scan.detail = UNPAIRED, str(error)
    for scan in scans:
        if scan.use == UNPAIRED:
            days[_day(scan, collection)].append(scan)
    visits = {}
    for day, repeats in days.items():
        *others, visits[day] = sorted(repeats, key=lambda s: (not s.detail, s.image, s.files))
        for scan in others:
            scan.use, scan.detail = (
                REPEAT,
                scan.detail or f"image {visits[day].image} is of that day",
            )
    return visits


def _day(scan: Found, collection: Collection | None) -> date:
    try:
        day = date.fromisoformat(scan.day)
    except ValueError as error:
        raise InputError(f"{scan.path}: its folder's date, {scan.day}, does not exist") from error
    if day.year == date.max.year:
        day = (collection and collection.day(scan.image)) or day
    if day.year == date.max.year:
        raise InputError(f"{scan.path}: its date is masked, and no --collection table gives it")
    return day
