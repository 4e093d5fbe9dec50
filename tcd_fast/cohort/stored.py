"""A prepared cohort: each patient's history, and a manifest of who is in which split."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from tcd_fast.cohort.history import History, whole_course
from tcd_fast.cohort.patients import YEAR_DAYS
from tcd_fast.formats import grid
from tcd_fast.formats.dates import MONTH_DAYS
from tcd_fast.imaging.identity import Identity, noise_print
from tcd_fast.imaging.provenance import UNSCALED, PreprocessedManifest, current_preprocessing
from tcd_fast.imaging.regions import Regions, place_regions
from tcd_fast.runtime.capacity import require_memory
from tcd_fast.runtime.threads import map_ahead
from tcd_fast.store.arrays import Rows, open_arrays, write_arrays
from tcd_fast.store.manifest import reading_stored

Split = Literal["train", "validation", "test"]

HELD_OUT_SHARE = 0.15  # For validation, and again for test.
SCAN_BYTES = 430_000  # One scan, with its share of the patient's other arrays.
PATIENT_BYTES = 300_000  # Those other arrays, and a card on the quality sheet.
ARRAYS_FILE = "arrays.safetensors"
FIRST_FORMAT_ARRAYS = ("screening", "followup", "weights", "doses")


class Member(BaseModel):
    subject: str
    split: Split
    days: list[int]  # Of each scan, since the first.
    followup: int | None  # Which scan is that of month 12, if any is.
    interval_days: int | None  # That scan's days, if they were given and not assumed.
    covariates: dict[str, float | str] = {}
    flags: list[str] = []  # Reasons to doubt a scan.
    identity: Identity = Field(default_factory=Identity)


class CohortManifest(PreprocessedManifest):
    KIND: ClassVar[str] = "cohort"
    FORMAT: ClassVar[int] = 2

    fingerprint: str  # SHA-256 of the arrays and the members.
    seed: int
    simulated: bool  # Some scans came from `tcd-fast simulate`.
    members: list[Member]

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if fields["format_version"] == 1:
            for member in fields["members"]:
                member |= {"days": [0, member["interval_days"] or YEAR_DAYS], "followup": 1}
        return super().migrated(fields)


@dataclass(frozen=True)
class Cohort:
    manifest: CohortManifest
    patients: list[History]  # In the order of the members. Their scans are float16.

    @classmethod
    def build(
        cls, members: list[Member], patients: list[History], seed: int, simulated: bool
    ) -> Self:
        manifest = CohortManifest(
            preprocessing=current_preprocessing(),
            fingerprint=_fingerprint(members, patients),
            seed=seed,
            simulated=simulated,
            members=members,
        )
        return cls(manifest, patients)

    @classmethod
    def load(cls, folder: Path) -> Self:
        manifest = CohortManifest.read(folder)
        members = manifest.members
        with reading_stored(folder / ARRAYS_FILE):
            stored = open_arrays(folder / ARRAYS_FILE)
            if "scans" in stored:
                patients = _histories(members, stored)
                found = _fingerprint(members, patients)
            else:
                require_memory(6 * SCAN_BYTES * len(members), str(folder), "free some")
                patients = _histories(members, _from_first_format(stored))
                splits = [(member.subject, member.split) for member in members]
                found = _digest(splits, (stored[name] for name in FIRST_FORMAT_ARRAYS))
            if found != manifest.fingerprint:
                raise ValueError("it does not match the fingerprint in cohort.json")
        if manifest.preprocessing == UNSCALED:  # Format 1 stored no identities.
            for member, patient in zip(members, patients, strict=True):
                member.identity.prints = list(map(noise_print, patient.cores))
        return cls(manifest, patients)

    def save(self, folder: Path) -> None:
        arrays: dict[str, list[Rows]] = {
            "scans": [patient.stored for patient in self.patients],
            "weights": [patient.weights[None] for patient in self.patients],
            "doses": [patient.doses[None] for patient in self.patients],
            "regions": [patient.regions.masks[None] for patient in self.patients],
        }
        write_arrays(folder / ARRAYS_FILE, arrays)
        self.manifest.write(folder)

    def split(self, name: Split) -> list[History]:
        return [self.patients[index] for index in self.indices(name)]

    def indices(self, name: Split) -> list[int]:
        return [i for i, member in enumerate(self.manifest.members) if member.split == name]

    def first_years(self, indices: Iterable[int]) -> dict[int, History]:
        """By index, the screening scan and that of month 12, of those patients who have it."""
        followups = {index: self.manifest.members[index].followup for index in indices}
        return {i: self.patients[i].pair(later) for i, later in followups.items() if later}

    def pairs(self, indices: Sequence[int]) -> dict[int, History]:
        """`first_years`, or if nobody has a scan at month 12, everyone's first two scans."""
        return self.first_years(indices) or {i: self.patients[i].pair(1) for i in indices}


def assign_splits(subjects: list[str], seed: int) -> dict[str, Split]:
    """70/15/15 by patient, whatever order they come in. Three patients leave one to validate."""
    ranked = sorted(subjects, key=lambda id_: hashlib.sha256(f"{seed}/{id_}".encode()).digest())
    test = round(HELD_OUT_SHARE * len(ranked))
    validation = max(test, int(len(ranked) >= 3))
    return {
        subject: "test" if rank < test else "validation" if rank < test + validation else "train"
        for rank, subject in enumerate(ranked)
    }


def _histories(members: list[Member], arrays: Mapping[str, Rows]) -> list[History]:
    ends = itertools.accumulate((len(member.days) for member in members), initial=0)
    scans = (arrays["scans"][start:end] for start, end in itertools.pairwise(ends))
    others = (np.asarray(arrays[name]) for name in ("regions", "weights", "doses"))
    return [
        History(
            own,
            np.divide(member.days, MONTH_DAYS),
            Regions(masks),
            weights,
            whole_course(doses),
            member.covariates,
        )
        for member, own, masks, weights, doses in zip(members, scans, *others, strict=True)
    ]


def _from_first_format(stored: Mapping[str, Rows]) -> dict[str, Rows]:
    """It had no regions, and no slices beyond the follow-up's 14: the outermost stand in."""
    margins = [(0, 0), (grid.MARGIN, grid.MARGIN), (0, 0), (0, 0)]
    screening = np.asarray(stored["screening"])
    pairs = np.stack([screening, np.pad(stored["followup"], margins, "edge")], 1)
    masks = [regions.masks for regions in map_ahead(place_regions, screening)]
    return {**stored, "scans": pairs.reshape(-1, *pairs.shape[2:]), "regions": np.stack(masks)}


def _fingerprint(members: list[Member], patients: list[History]) -> str:
    facts = [(m.subject, m.split, m.days, m.followup, m.covariates) for m in members]
    arrays = ((p.scans, p.weights, p.doses, p.regions.masks) for p in patients)
    return _digest(facts, (array for own in arrays for array in own))


def _digest(facts: object, arrays: Iterable[Rows]) -> str:
    digest = hashlib.sha256(repr(facts).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
