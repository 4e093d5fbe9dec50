"""Turns the patients of a selection into a stored cohort."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tcd_fast.choices import MAX_HORIZON
from tcd_fast.cohort.decisions import FOLLOWUP, NO_IMAGES, SCREENING, UNREAD, Decision
from tcd_fast.cohort.history import History
from tcd_fast.cohort.patients import LeftOut, Patient
from tcd_fast.cohort.selection import Selection
from tcd_fast.cohort.stored import PATIENT_BYTES, Cohort, Member, assign_splits
from tcd_fast.cohort.visits import as_history, load_later, load_scan
from tcd_fast.doses.course import MONTHS, column_names
from tcd_fast.errors import InputError
from tcd_fast.formats.dates import MONTH_DAYS
from tcd_fast.formats.tables import write_table
from tcd_fast.imaging.identity import Anatomy, Identity, noise_print, share_a_scan
from tcd_fast.imaging.visit import Visit, load_visit
from tcd_fast.runtime.capacity import require_memory
from tcd_fast.runtime.threads import map_ahead
from tcd_fast.store.arrays import Spool

LEFT_OUT_FILE = "excluded.csv"
SCANS_FILE = "scans.csv"
TEST_TABLE = "test.csv"


@dataclass(frozen=True)
class Loaded:
    member: Member  # Its split is still to be assigned.
    history: History
    decisions: dict[Path, Decision]
    simulated: bool


def build_cohort(
    selection: Selection, seed: int, spool: Spool, on_progress: Callable[[int, int], None]
) -> tuple[Cohort, Selection]:
    """Also returns the selection without the patients and scans that proved unusable."""
    patients = selection.patients
    needed = PATIENT_BYTES * len(patients)
    require_memory(needed, f"a cohort of {len(patients):,}", "free some, or give fewer")
    kept, loaded, unusable = [], [], []
    for patient, outcome in zip(patients, map_ahead(_load, patients), strict=True):
        if isinstance(outcome, LeftOut):
            unusable.append(outcome)
        else:
            kept.append(patient)
            history = replace(outcome.history, stored=spool.add(outcome.history.scans))
            loaded.append(replace(outcome, history=history))
        on_progress(len(kept) + len(unusable), len(patients))
    read = {path: decision for each in loaded for path, decision in each.decisions.items()}
    selection = selection.narrowed(kept, unusable, read)
    if not kept:
        reasons = [f"  {patient.subject}: {patient.reason}" for patient in selection.left_out]
        raise InputError("\n".join(["no patient could be kept:", *reasons]))
    members = [each.member for each in loaded]
    splits = assign_splits([member.subject for member in members], seed)
    for member in members:
        member.split = splits[member.subject]
    _flag_shared_scans(members)
    histories, simulated = [each.history for each in loaded], any(e.simulated for e in loaded)
    return Cohort.build(members, histories, seed, simulated), selection


def write_lists(out: Path, home: Path, selection: Selection, cohort: Cohort) -> None:
    """Who was left out, what became of each scan, and the test patients as a batch table.

    That table's paths are relative to `home`, where it will lie.
    """
    left_out = [(patient.subject, patient.stage, patient.reason) for patient in selection.left_out]
    write_table(out / LEFT_OUT_FILE, ["subject", "stage", "reason"], left_out)
    scans = [(s.subject, s.day, str(s.path), *decision) for s, decision in selection.scans.items()]
    write_table(out / SCANS_FILE, ["subject", "date", "scan", "use", "detail", "flags"], scans)

    months = min(max(MONTHS, *(history.now for history in cohort.patients)), MAX_HORIZON)
    names = sorted({name for patient in selection.patients for name in patient.covariates})
    rows = []
    for index in cohort.indices("test"):
        patient, course = selection.patients[index], cohort.patients[index].doses[:months]
        path = os.path.relpath(patient.scans[0].resolve(), home.resolve())
        doses = ["" if np.isnan(dose) else dose for dose in course.tolist()]
        rows.append([patient.subject, path, *doses, *map(patient.covariates.get, names)])
    write_table(out / TEST_TABLE, ["subject", "scan", *column_names(months), *names], rows)


def _load(patient: Patient) -> Loaded | LeftOut:
    """A later scan that is unusable costs the patient that visit alone."""
    try:
        visits, problems = {0: load_scan(patient.scans[0])}, {}
    except InputError as error:
        return LeftOut(patient.subject, str(error), NO_IMAGES)
    for day, path in list(patient.scans.items())[1:]:
        try:
            visits[day] = load_later(path, list(visits.values()))
        except InputError as error:
            problems[day] = str(error)
    if len(visits) == 1:
        reason = next(iter(problems.values()), "has no scan after the screening scan")
        return LeftOut(patient.subject, reason, NO_IMAGES)
    decisions = {patient.scans[day]: Decision(UNREAD, problem) for day, problem in problems.items()}
    for day, visit in visits.items():
        use = FOLLOWUP if day else SCREENING
        decisions[patient.scans[day]] = Decision(use, flags=" ".join(visit.flags))
    history = as_history(visits, patient.doses, patient.covariates, np.float16)
    return Loaded(_member(patient, visits, problems), history, decisions, visits[0].simulated)


def _member(patient: Patient, visits: Mapping[int, Visit], problems: Mapping[int, str]) -> Member:
    def label(day: int) -> str:
        names = {0: "Screening", patient.followup: "Follow-up"}
        return names.get(day, f"Month {day / MONTH_DAYS:.0f}")

    flags = [f"{label(day)}: {flag}" for day, visit in visits.items() for flag in visit.flags]
    flags += [f"{label(day)} is not used: {problem}" for day, problem in problems.items()]
    prints = [noise_print(visit.core) for visit in visits.values()]
    for path in (*patient.others, *(patient.scans[day] for day in problems)):
        with suppress(InputError):  # A scan that cannot be read needs no recognising.
            prints.append(noise_print(load_visit(path).core))
    days = list(visits)
    followup = days.index(patient.followup) if patient.followup in days else None
    return Member(
        subject=patient.subject,
        split="train",
        days=days,
        followup=followup,
        interval_days=patient.followup if followup and patient.dated else None,
        covariates=dict(patient.covariates),
        flags=[*flags, *patient.flags],
        identity=Identity(prints=prints, anatomy=Anatomy.of(visits[0].head, visits[days[1]].head)),
    )


def _flag_shared_scans(members: list[Member]) -> None:
    identities = [member.identity for member in members]
    for member, shared in zip(members, share_a_scan(identities, identities), strict=True):
        others = [members[i].subject for i in np.flatnonzero(shared) if members[i] is not member]
        if others:
            member.flags.append(f"Shares a scan with {others[0]}, so the two are one person.")
