"""A run folder: the resolved config, the averaged weights and their calibration."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from tcd_fast.config import Config
from tcd_fast.errors import InputError
from tcd_fast.model.calibration import Calibration
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.storage import Manifest, reading_stored, write_whole

WEIGHTS_FILE = "model.safetensors"
CALIBRATION_FILE = "calibration.json"  # Written last: a run that has it is complete.

Module = TypeVar("Module", bound=nn.Module)


class RunManifest(Manifest):
    KIND: ClassVar[str] = "run"
    FORMAT: ClassVar[int] = 1

    config: Config
    cohort_fingerprint: str
    simulated: bool
    training_subjects: list[str]
    validation_subjects: list[str]
    scan_digests: list[str]  # Of those patients' screening scans, to know them under other ids.
    versions: dict[str, str]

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
        model = load_weights(Forecaster(manifest.config), folder / WEIGHTS_FILE)
        return cls(manifest, model, calibration)


def scan_digest(screening: np.ndarray) -> str:
    return hashlib.sha256(screening.data).hexdigest()[:16]


def load_weights(module: Module, path: Path) -> Module:
    with reading_stored(path):
        module.load_state_dict(load_file(path))
    return module.eval().requires_grad_(False)


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """safetensors refuses channels-last tensors and views of one buffer, so each is copied."""
    plain = torch.contiguous_format
    write_whole(
        path, save({k: t.to("cpu", copy=True, memory_format=plain) for k, t in tensors.items()})
    )
