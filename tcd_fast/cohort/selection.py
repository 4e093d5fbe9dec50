"""Who is in the sources given to `prepare`, and what becomes of each patient and scan."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tcd_fast.cohort import decisions
from tcd_fast.cohort.collection import Collection
from tcd_fast.cohort.covariates import CovariateTable
from tcd_fast.cohort.decisions import Decision, Decisions
from tcd_fast.cohort.demographics import Demographics, is_study_table
from tcd_fast.cohort.patients import LeftOut, Patient
from tcd_fast.cohort.rows import read_study_table
from tcd_fast.doses.course import MONTHS, UNKNOWN
from tcd_fast.doses.log import FILE_NAME, LeddLog, is_log
from tcd_fast.doses.rules import Rule, known_doses
from tcd_fast.errors import InputError, naming
from tcd_fast.formats import files, ppmi
from tcd_fast.formats.dates import MONTH_DAYS, month_of
from tcd_fast.formats.sources import SCAN_NAME
from tcd_fast.formats.subjects import require_unique


@dataclass(frozen=True)
class Criteria:
    """How the patients of a download are chosen and dosed."""

    log: Path | None = None
    rule: str = "default"
    drugs: Path | None = None
    keep_untreated: bool = False
    collection: Path | None = None
    groups: Sequence[str] = ()


@dataclass(frozen=True)
class Selection:
    patients: Sequence[Patient] = ()
    left_out: Sequence[LeftOut] = ()
    scans: Mapping[ppmi.Found, Decision] = field(default_factory=dict)  # Those of downloads.
    notes: Sequence[str] = ()  # What was given and not used.

    def narrowed(
        self, kept: Sequence[Patient], unusable: Sequence[LeftOut], read: Mapping[Path, Decision]
    ) -> "Selection":
        """The selection once images have been `read`."""
        scans = {scan: read.get(scan.path, decision) for scan, decision in self.scans.items()}
        return replace(self, patients=kept, left_out=[*self.left_out, *unusable], scans=scans)

    def funnel(self) -> list[tuple[int, str]]:
        """Counts and what they count. Those of what was dropped are negative."""
        uses = Counter(decision.use for decision in self.scans.values())
        stages = Counter(patient.stage for patient in self.left_out)
        lines = [
            (len(self.scans), "scans found"),
            *((-uses[use], use) for use in decisions.UNUSED),
            (uses[decisions.SCREENING] + uses[decisions.FOLLOWUP], "scans used"),
            (len(self.patients) + len(self.left_out), "subjects found"),
            *((-stages[stage], stage) for stage in decisions.STAGES),
        ]
        return [*(line for line in lines if line[0]), (len(self.patients), "patients kept")]


@dataclass(frozen=True)
class Records:
    """The tables that go with a download's scans."""

    log: LeddLog
    rule: Rule
    keep_untreated: bool
    collection: Collection | None
    demographics: Demographics


def select_patients(
    sources: Sequence[Path], criteria: Criteria, covariates: Path | None = None
) -> Selection:
    """Reads headers and tables, and no image."""
    downloads, study_tables, patients, places, notes = [], [], [], [], []
    for source in dict.fromkeys(sources):
        with naming(source):
            is_download = files.is_folder(source)
        if is_download:
            downloads.append(source)
        elif is_study_table(source) or is_log(source):
            study_tables.append(source)
        else:
            listed, unused = read_study_table(source)
            patients += [patient for patient, _ in listed]
            places += [(patient.subject, f"{row}, column subject") for patient, row in listed]
            notes += unused
    if not downloads and (criteria != Criteria() or study_tables):
        raise InputError(
            "PPMI's tables and the log, rule, drug and group options are for a download, not a"
            " table of pairs"
        )
    table = CovariateTable(covariates) if covariates else None
    found = _select_from_downloads(downloads, study_tables, criteria) if downloads else Selection()
    downloaded = {scan.subject for scan in found.scans if scan.subject.isdecimal()}
    require_unique([*places, *((subject, "the download") for subject in downloaded)])
    patients = sorted([*patients, *found.patients], key=lambda patient: patient.subject)
    selection = replace(found, patients=patients, notes=[*notes, *found.notes])
    return _with_covariates(selection, table) if table else selection


def _with_covariates(selection: Selection, table: CovariateTable) -> Selection:
    patients, notes = [], [*selection.notes, *table.notes]
    for patient in selection.patients:
        covariates = {**patient.covariates, **(table.of(patient.subject) or {})}
        patients.append(replace(patient, covariates=covariates))
    if absent := [patient.subject for patient in patients if table.of(patient.subject) is None]:
        if len(absent) == len(patients):
            raise InputError(f"{table.path}: has none of the subjects, such as {absent[0]}")
        notes.append(f"{table.path}: has no row for {len(absent)} patients, such as {absent[0]}")
    return replace(selection, patients=patients, notes=notes)


def _select_from_downloads(
    downloads: list[Path], study_tables: list[Path], criteria: Criteria
) -> Selection:
    paths = list(dict.fromkeys([*files.walk_all(downloads), *study_tables]))
    scans, place = ppmi.find_scans(paths), ", ".join(map(str, downloads))
    if not scans:
        raise InputError(f"{place}: holds no scans laid out as {ppmi.LAYOUT}")
    log = LeddLog(criteria.log or _find_log(paths, place))
    rule = Rule(criteria.rule, criteria.drugs)
    if criteria.groups and not criteria.collection:
        raise InputError("--group needs the collection's table; name it with --collection")
    collection = Collection(criteria.collection, criteria.groups) if criteria.collection else None
    demographics = Demographics(list(filter(is_study_table, paths)))
    records = Records(log, rule, criteria.keep_untreated, collection, demographics)
    subjects, decided = [], dict.fromkeys(scans, Decision())
    for own in ppmi.by_subject(scans):
        subject, about_scans = _select_one(own, records)
        subjects.append(subject)
        decided |= about_scans
    patients = [subject for subject in subjects if isinstance(subject, Patient)]
    left_out = [subject for subject in subjects if isinstance(subject, LeftOut)]
    return Selection(patients, left_out, decided, _stray_note(paths) + demographics.notes())


def _select_one(scans: list[ppmi.Found], records: Records) -> tuple[Patient | LeftOut, Decisions]:
    """Takes one subject down the funnel, as far as they get."""
    from tcd_fast.cohort.timeline import choose_visits  # Only now are the scans' readers needed.

    subject, collection = scans[0].subject, records.collection
    if not subject.isdecimal():
        reason = "is a phantom: the subject is not a patient number"
        unused = dict.fromkeys(scans, Decision(decisions.PHANTOM))
        return LeftOut(subject, reason, decisions.NO_PATIENT), unused
    if collection and (reason := collection.outside_groups(subject)):
        return LeftOut(subject, reason, decisions.NOT_IN_GROUP), {}
    visits, decided, followup, problem = choose_visits(scans, collection)
    if problem:
        return LeftOut(subject, problem, decisions.NO_PAIR), decided
    first = min(visits)
    span = round((max(visits) - first).days / MONTH_DAYS)
    try:
        medications = records.log.medications(subject, records.keep_untreated)
        months = records.rule.explain(medications, month_of(first), max(span, MONTHS))
        known_doses(months[: min(span, MONTHS)])
    except InputError as error:
        return LeftOut(subject, str(error), decisions.NO_DOSES), decided
    gaps = [f"The dose in {m.month} is unknown: {m.note}." for m in months if m.ledd is None]
    other_uses = decisions.EXTRA, decisions.RECONSTRUCTION
    patient = Patient(
        subject,
        scans={(day - first).days: scan.path for day, scan in visits.items()},
        doses=tuple(UNKNOWN if month.ledd is None else month.ledd for month in months),
        covariates=records.demographics.of(subject, first),
        followup=(followup - first).days if followup else None,
        others=tuple(scan.path for scan in scans if decided[scan].use in other_uses),
        flags=tuple(gaps[:1]),
    )
    return patient, decided


def _stray_note(paths: list[Path]) -> list[str]:
    strays = [p for p in paths if SCAN_NAME.search(p.name) and not ppmi.is_scan_folder(p.parent)]
    if not strays:
        return []
    return [
        f"{len(strays)} scan files are not used, as they are not laid out as {ppmi.LAYOUT}:"
        f" the first is {strays[0]}"
    ]


def _find_log(paths: list[Path], place: str) -> Path:
    logs = list(filter(is_log, paths))
    if len(logs) != 1:
        raise InputError(
            f"{place}: holds {len(logs)} files named {FILE_NAME}; name the log with --ledd"
        )
    return logs[0]
