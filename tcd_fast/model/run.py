"""A run folder: the resolved config, the averaged weights and their calibration."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from torch import Tensor

from tcd_fast.cohort.history import History
from tcd_fast.cohort.stored import Cohort, Member, Split
from tcd_fast.doses.course import MONTHS
from tcd_fast.errors import InputError
from tcd_fast.imaging.identity import Identity, share_a_scan
from tcd_fast.imaging.provenance import UNSCALED, PreprocessedManifest, Preprocessing
from tcd_fast.model.association import Association
from tcd_fast.model.calibration import Calibration
from tcd_fast.model.config import Config
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.one_year import OneYearModel
from tcd_fast.model.two_level import TwoLevelModel
from tcd_fast.runtime.seeds import initialising
from tcd_fast.store.manifest import reading_stored
from tcd_fast.store.tensors import load_weights

WEIGHTS_FILE = "model.safetensors"
CALIBRATION_FILE = "calibration.json"  # Written last: a run that has it is complete.
TRUSTED_PATIENTS = (3, 13)  # Trust rises from 0 to 1 between these numbers of training patients.


class RunManifest(PreprocessedManifest):
    KIND: ClassVar[str] = "run"
    FORMAT: ClassVar[int] = 2

    config: Config
    cohort_fingerprint: str
    simulated: bool
    training_subjects: list[str]
    validation_subjects: list[str]
    identities: dict[str, Identity] = Field(default={})  # By subject, to recognise their scans.
    scan_digests: list[str] = Field(default=[])  # Format 1's means of recognising them.
    trust: float = Field(default=1, ge=0, le=1)  # The model's share of a forecast; see `trust_in`.
    versions: dict[str, str]

    @classmethod
    def of(cls, cohort: Cohort, config: Config) -> Self:
        members = cohort.manifest.members
        if not any(member.split == "validation" for member in members):
            raise InputError(f"training needs at least 3 patients; the cohort has {len(members)}")
        return cls(
            preprocessing=cohort.manifest.preprocessing,
            config=config,
            cohort_fingerprint=cohort.manifest.fingerprint,
            simulated=cohort.manifest.simulated,
            training_subjects=[m.subject for m in members if m.split == "train"],
            validation_subjects=[m.subject for m in members if m.split == "validation"],
            identities={m.subject: m.identity for m in members if m.split != "test"},
            trust=trust_in(len(learned_from(cohort, "train", config))),
            versions={name: version(name) for name in ("tcd-fast", "torch", "numpy")},
        )

    def require_same_as(self, folder: Path) -> None:
        stored = self.read(folder)
        if stored.cohort_fingerprint != self.cohort_fingerprint:
            raise InputError(
                f"{folder}: was started on another cohort, so it cannot go on with this"
            )
        if changed := [
            name for name, value in stored.config if value != getattr(self.config, name)
        ]:
            raise InputError(
                f"{folder}: was started with other settings ({', '.join(changed)});"
                " give --resume alone to use the stored ones, or another --out for these"
            )

    def mismatch(self, preprocessing: Preprocessing) -> list[str]:
        """A flag, if scans of that preprocessing are not of the kind that the run learned from."""
        sentence = (
            "The run was trained on scans that another release placed differently: prepare and"
            " train again for its best forecasts."
        )
        return [] if preprocessing == self.preprocessing else [sentence]

    def has_seen(self, cohort: Cohort) -> list[bool]:
        """For each patient, whether the run was trained or calibrated on them, under any id."""
        members, ids = cohort.manifest.members, {*self.training_subjects, *self.validation_subjects}
        comparable = cohort.manifest.preprocessing == self.preprocessing
        by_scan = share_a_scan([m.identity for m in members], list(self.identities.values()))

        def by_id(member: Member) -> bool:
            own = self.identities.get(member.subject, Identity())
            return member.subject in ids and (not comparable or own.could_be(member.identity))

        return [
            bool(shared.any()) or by_id(member) or _digest(patient.scans[0]) in self.scan_digests
            for member, shared, patient in zip(members, by_scan, cohort.patients, strict=True)
        ]


@dataclass(frozen=True)
class Run:
    manifest: RunManifest
    model: Forecaster
    calibration: Calibration

    @functools.cached_property
    def associations(self) -> list[Association]:
        return self.model.associations()

    @property
    def covariates(self) -> list[str]:
        """The names of those that it takes."""
        model = self.model
        return model.progression.covariates.names if isinstance(model, TwoLevelModel) else []

    @classmethod
    def load(cls, folder: Path) -> Self:
        manifest = RunManifest.read(folder)
        if not (folder / CALIBRATION_FILE).exists():
            raise InputError(
                f"{folder}: training has not finished; continue it with train --resume"
            )
        with reading_stored(folder / CALIBRATION_FILE):
            calibration = Calibration.model_validate_json((folder / CALIBRATION_FILE).read_bytes())
        if manifest.preprocessing == UNSCALED:
            calibration.features.clear()  # Those ranges are of scans that were measured otherwise.
        return cls(manifest, load_model(folder, manifest.config), calibration)


def new_model(config: Config) -> Forecaster:
    return TwoLevelModel(config) if config.has_two_levels else OneYearModel(config)


def load_model(folder: Path, config: Config) -> Forecaster:
    with initialising("stored"):
        model = new_model(config)
    return load_weights(model, folder / WEIGHTS_FILE, renamed_weights)


def learned_from(cohort: Cohort, split: Split, config: Config) -> list[History]:
    """A split's patients, as that model takes them."""
    patients = list(usable(cohort, cohort.indices(split), config).values())
    if not patients:
        raise InputError(
            f"no {split} patient has a scan at month 12 and twelve doses, which this model needs;"
            " use --preset tiny or base"
        )
    return patients


def usable(cohort: Cohort, indices: Sequence[int], config: Config) -> dict[int, History]:
    """By index. A one-year model takes only those with a scan at month 12 and all twelve doses."""
    if config.has_two_levels:
        return {index: cohort.patients[index] for index in indices}
    pairs = cohort.first_years(indices)
    return {i: pair for i, pair in pairs.items() if not np.isnan(pair.doses[:MONTHS]).any()}


def renamed_weights(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A model's tensors under today's names. Format 1 kept the mean and the coding as `anchor`."""

    def renamed(name: str) -> str:
        part = "coding." if name.endswith(("anchor.spread", "anchor.slice_mixing")) else "mean."
        return name.replace("anchor.", part)

    return {renamed(name): tensor for name, tensor in stored.items()}


def trust_in(patients: int) -> float:
    """A model fitted to few patients is worse than copying, so its forecast leans on the copy."""
    fewest, enough = TRUSTED_PATIENTS
    return min(max((patients - fewest) / (enough - fewest), 0), 1)


def _digest(screening: np.ndarray) -> str:
    return hashlib.sha256(screening.data).hexdigest()[:16]
