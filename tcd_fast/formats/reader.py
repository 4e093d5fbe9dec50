"""Finds the one scan that a path means, and reads it with the axes of PPMI's grid."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel import orientations

from tcd_fast.errors import InputError, naming
from tcd_fast.formats import files, nifti, ppmi
from tcd_fast.formats.dicom import Volume
from tcd_fast.formats.dicom_file import NotDicom
from tcd_fast.formats.dicom_header import Header, read_header
from tcd_fast.formats.intensities import require_unwrapped, zero_air
from tcd_fast.formats.scan import MAX_FRAMES, Scan
from tcd_fast.formats.sources import Source, default_subject, source_name

MAX_FILES = 5 * MAX_FRAMES  # In a scan's folder.


def loose_scans(paths: Iterable[Path]) -> list[tuple[str, Path]]:
    """A name and a path for each scan among files. A series is named for its folder.

    A file that seems meant as a scan is listed even if it cannot be read, to report its fault.
    """
    scans: dict[object, tuple[str, Path]] = {}
    for path in itertools.filterfalse(nifti.is_second_of_pair, paths):
        key, name = (path, ""), default_subject(path)
        try:
            if not nifti.is_nifti(path) and (header := read_header(path)).shape[0] == 1:
                key, name = (path.parent, header.series), default_subject(path.parent)
        except InputError as error:
            is_other = isinstance(error, NotDicom) and path.suffix.lower() not in (".dcm", ".img")
            if is_other or path.name == "DICOMDIR":
                continue
        scans.setdefault(key, (name, path))
    return list(scans.values())


def read_scan(source: Source) -> Scan:
    """The file's own voxels, with axes as near as they go to (slice, row, column) and air at 0."""
    found = find_volume(source) if isinstance(source, Path) else source
    scan = found.read() if isinstance(found, Volume) else nifti.read_nifti(found)
    change = orientations.ornt_transform(
        orientations.io_orientation(scan.affine), orientations.axcodes2ornt("SPL")
    )
    values = np.ascontiguousarray(orientations.apply_orientation(scan.values, change))
    require_unwrapped(values)
    zero_air(values)
    affine = scan.affine @ orientations.inv_ornt_aff(change, scan.values.shape)
    acquisition = ppmi.described(scan.acquisition, ppmi.scan_at(Path(source_name(source))))
    return replace(scan, values=values, affine=affine, acquisition=acquisition)


def find_volume(path: Path) -> Volume | Path:
    """The DICOM volume or the NIfTI file that `path` means. No pixel is read."""
    if files.is_folder(path):
        return _only_volume(_few(files.walk(path)))
    if nifti.is_nifti(path):
        return path
    header = read_header(path)
    if header.shape[0] > 1:
        return Volume([header])
    series, _ = _read_series(_few(files.walk(path.parent, deep=False)))
    return Volume(series.get(header.series, [header]))


def _only_volume(paths: list[Path]) -> Volume | Path:
    """DICOM comes before a NIfTI file beside it, which is likely to be its conversion."""
    converted = [
        path for path in paths if nifti.is_nifti(path) and not nifti.is_second_of_pair(path)
    ]
    series, problems = _read_series(path for path in paths if not nifti.is_nifti(path))
    volumes = []
    for headers in series.values():
        try:
            volumes.append(Volume(headers))
        except InputError as error:
            problems.insert(0, error)
    found: list[Volume | Path] = [*volumes] or [*converted]
    if len(found) > 1:
        raise InputError(f"holds {len(found)} scans; name the file or folder of one")
    if not found:
        raise problems[0] if problems else InputError("holds no DICOM or NIfTI file")
    return found[0]


def _read_series(paths: Iterable[Path]) -> tuple[dict[str, list[Header]], list[InputError]]:
    """Headers by series, a multi-frame file being one of its own, and what could not be read."""
    series: dict[str, dict[str, Header]] = defaultdict(dict)
    problems = []
    for path in paths:
        try:
            with naming(path.name):
                header = read_header(path)
            series[header.series if header.shape[0] == 1 else header.instance][header.instance] = (
                header
            )
        except InputError as error:
            if not isinstance(error, NotDicom) or path.suffix.lower() == ".dcm":
                problems.append(error)
    return {name: list(headers.values()) for name, headers in series.items()}, problems


def _few(paths: Iterable[Path]) -> list[Path]:
    listed = list(itertools.islice(paths, MAX_FILES + 1))
    if len(listed) > MAX_FILES:
        raise InputError(f"its folder has more than {MAX_FILES:,} files; give each scan its own")
    return listed
