"""Finds each patient's screening and month-12 scans in a PPMI image download."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import NamedTuple

from tcd_fast.data.dicom import check_dicom
from tcd_fast.data.ledd import monthly_ledd
from tcd_fast.data.ledd_log import LeddLog
from tcd_fast.data.months import month_of
from tcd_fast.data.patients import LeftOut, Pair
from tcd_fast.data.reader import is_nifti
from tcd_fast.errors import InputError, naming

LAYOUT = "<subject>/<description>/<yyyy-mm-dd_...>/<I or S number>/<file>"
SCAN_PATH = re.compile(
    r"/(?P<subject>[^/]+)/(?P<description>[^/]+)/(?P<day>\d{4}-\d\d-\d\d)[^/]*/[IS](?P<id>\d+)"
    r"/[^./][^/]*\.(?i:dcm|nii|nii\.gz)$"
)
YEAR_DAYS = 365
WINDOW_DAYS = (270, 550)  # About 9 to 18 months: screening to month 12 is often 14.


class ScanFile(NamedTuple):
    path: Path
    description: str
    day: str
    image_id: int


def find_scans(folders: Iterable[Path]) -> dict[str, list[ScanFile]]:
    """Every scan file at any depth, by subject."""
    scans = defaultdict(list)
    for folder in folders:
        paths = sorted(folder.rglob("*"))
        found = [(path, m) for path in paths if (m := SCAN_PATH.search(path.absolute().as_posix()))]
        if not found:
            raise InputError(
                f"{folder}: holds no scans laid out as {LAYOUT}; unpack any zips first"
            )
        for path, match in found:
            scan = ScanFile(path, match["description"], match["day"], int(match["id"]))
            scans[match["subject"]].append(scan)
    return scans


def pair_scans(
    scans: dict[str, list[ScanFile]], log: LeddLog, keep_untreated: bool
) -> Iterator[Pair | LeftOut]:
    for subject, files in scans.items():
        try:
            yield _pair(subject, files, log, keep_untreated)
        except InputError as error:
            yield LeftOut(subject, str(error))


def _pair(subject: str, files: list[ScanFile], log: LeddLog, keep_untreated: bool) -> Pair:
    if not subject.isdecimal():
        raise InputError("is a phantom: the subject is not a patient number")
    by_day, refused = _reconstructions(files)
    first = min(by_day, default=date.max)
    intervals = {(day - first).days: path for day, path in by_day.items()}
    in_window = [days for days in intervals if WINDOW_DAYS[0] <= days <= WINDOW_DAYS[1]]
    if not in_window:
        cause = (
            f"has no scan {WINDOW_DAYS[0]} to {WINDOW_DAYS[1]} days after the first"
            if by_day
            else "has no usable scan"
        )
        raise InputError("; ".join([cause, *refused]))
    interval = min(in_window, key=lambda days: abs(days - YEAR_DAYS))
    medications = log.medications(subject)
    if not medications and not keep_untreated:
        raise InputError(f"has no row in {log.path.name}; --keep-untreated takes that as no drug")
    doses = monthly_ledd(medications, month_of(first))
    return Pair(subject, by_day[first], intervals[interval], doses, interval)


def _reconstructions(files: list[ScanFile]) -> tuple[dict[date, Path], list[str]]:
    """Each day's latest reconstruction, and why the other files cannot be used.

    A visit whose reconstruction is damaged still counts as a visit. Skipping it would pass the
    next one off as the screening scan.
    """
    usable: dict[date, Path] = {}
    damaged: dict[date, Path] = {}
    refused = []
    for file in sorted(files, key=lambda file: file.image_id):
        if "recon" not in file.description.lower():
            refused.append(f"{file.path}: is not in a folder of reconstructions")
            continue
        day = _scan_day(file)
        try:
            if not is_nifti(file.path):
                check_dicom(file.path)
            usable[day] = file.path
        except InputError:
            damaged[day] = file.path
    return damaged | usable, refused


def _scan_day(file: ScanFile) -> date:
    with naming(file.path):
        try:
            day = date.fromisoformat(file.day)
        except ValueError as error:
            raise InputError(f"its folder's date, {file.day}, does not exist") from error
        if day.year == date.max.year:
            raise InputError("its date is masked, so the visits cannot be put in order")
    return day
