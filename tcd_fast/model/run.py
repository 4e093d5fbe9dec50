"""A run folder: the resolved config, the averaged weights and their calibration."""

import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from tcd_fast.config import Config
from tcd_fast.data.cohort import Cohort
from tcd_fast.data.provenance import UNSCALED, PreprocessedManifest, Preprocessing
from tcd_fast.errors import InputError
from tcd_fast.model.calibration import Calibration
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.tensors import load_weights
from tcd_fast.storage import reading_stored

WEIGHTS_FILE = "model.safetensors"
CALIBRATION_FILE = "calibration.json"  # Written last: a run that has it is complete.


class RunManifest(PreprocessedManifest):
    KIND: ClassVar[str] = "run"
    FORMAT: ClassVar[int] = 2

    config: Config
    cohort_fingerprint: str
    simulated: bool
    training_subjects: list[str]
    validation_subjects: list[str]
    scan_digests: list[str]  # Of those patients' screening scans, to know them under other ids.
    versions: dict[str, str]

    @classmethod
    def of(cls, cohort: Cohort, config: Config) -> Self:
        members = cohort.manifest.members
        if not any(member.split == "validation" for member in members):
            raise InputError(f"training needs at least 3 patients; the cohort has {len(members)}")
        scans = zip(members, cohort.arrays.screening, strict=True)
        return cls(
            preprocessing=cohort.manifest.preprocessing,
            config=config,
            cohort_fingerprint=cohort.manifest.fingerprint,
            simulated=cohort.manifest.simulated,
            training_subjects=[m.subject for m in members if m.split == "train"],
            validation_subjects=[m.subject for m in members if m.split == "validation"],
            scan_digests=[scan_digest(scan) for member, scan in scans if member.split != "test"],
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
                " give --resume alone to use the stored ones"
            )

    def mismatch(self, preprocessing: Preprocessing) -> list[str]:
        """A flag, if scans of that preprocessing are not of the kind that the run learned from."""
        sentence = (
            "The run was trained on scans that another release placed differently: prepare and"
            " train again for its best forecasts."
        )
        return [] if preprocessing == self.preprocessing else [sentence]

    def has_seen(self, subject: str, screening: np.ndarray) -> bool:
        seen = self.training_subjects + self.validation_subjects
        return subject in seen or scan_digest(screening) in self.scan_digests


@dataclass(frozen=True)
class Run:
    manifest: RunManifest
    model: Forecaster
    calibration: Calibration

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
            calibration.traits.clear()  # Those ranges are of scans that were measured otherwise.
        model = load_weights(Forecaster(manifest.config), folder / WEIGHTS_FILE)
        return cls(manifest, model, calibration)


def scan_digest(screening: np.ndarray) -> str:
    return hashlib.sha256(screening.data).hexdigest()[:16]
