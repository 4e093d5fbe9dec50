"""Every scan in the sources given to `measure`, by patient and in order of date."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcd_fast.cohort.collection import Collection
from tcd_fast.cohort.patients import ALIASES, Listed, unused_note
from tcd_fast.errors import InputError, naming
from tcd_fast.formats import files, ppmi, sheets
from tcd_fast.formats.dates import parse_dates
from tcd_fast.formats.sources import default_subject
from tcd_fast.formats.subjects import row_subject, subject_folder
from tcd_fast.formats.tables import Row, read_table


def list_patients(
    sources: Sequence[Path], collection: Collection | None
) -> tuple[list[list[Listed]], list[str]]:
    """With notes of what is not used. A file in no download or table is a patient of its own."""
    notes: list[str] = []
    folders: list[Path] = []
    tabled: list[list[Listed]] = []
    for source in dict.fromkeys(sources):
        with naming(source):
            is_folder = files.is_folder(source)
        if is_folder:
            folders.append(source)
        elif source.suffix.lower() in sheets.SUFFIXES:
            tabled += _table_patients(source, notes)
        else:
            tabled.append([Listed(default_subject(source), "", source)])

    # The scans' readers are loaded only once the tables have passed.
    from tcd_fast.cohort import timeline
    from tcd_fast.formats.reader import loose_scans

    paths = files.walk_all(folders)
    downloaded = ppmi.by_subject(ppmi.find_scans(paths))
    if collection and not downloaded:
        raise InputError("--collection is for a download, and none is among the sources")
    others = [path for path in paths if not ppmi.is_scan_folder(path.parent)]
    patients = [timeline.in_order(scans, collection) for scans in downloaded]
    patients += [[Listed(name, "", path)] for name, path in loose_scans(others)]
    if not patients + tabled:
        raise InputError(f"{', '.join(map(str, sources))}: holds no DICOM or NIfTI file")
    return patients + tabled, notes


def _table_patients(table: Path, notes: list[str]) -> list[list[Listed]]:
    """Rows without a date follow those with one, in the table's order."""
    rows = read_table(table, ["subject"], ALIASES)
    columns = [name for name in ("scan", "screening", "followup") if name in rows[0].columns]
    if columns not in (["scan"], ["screening", "followup"]):
        raise InputError(f"{table}: needs a column scan, or else screening and followup")
    notes += unused_note(rows, [*columns, *["date"] * (columns == ["scan"])])
    with naming(f"{table}, column date"):
        dates = parse_dates([row.calculated("date") if columns == ["scan"] else "" for row in rows])
    patients: dict[str, list[Listed]] = defaultdict(list)
    for row, date in zip(rows, dates, strict=True):
        patients[row_subject(row)] += _row_scans(row, columns, date)
    if columns == ["scan"]:
        for scans in patients.values():
            scans.sort(key=lambda scan: (not scan.date, scan.date))
    return list(patients.values())


def _row_scans(row: Row, columns: list[str], date: str) -> Iterator[Listed]:
    from tcd_fast.cohort import timeline

    subject = row_subject(row)
    for column in columns:
        try:
            with naming(f"{row}, column subject"):
                subject_folder(subject)
            path = row.path(column)
            yield Listed(subject, date or timeline.folder_date(path), path)
        except InputError as error:
            yield Listed(subject, date, Path(row.key(column)), problem=str(error))
