"""A run folder: the resolved config and the averaged weights, enough to forecast anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from tcd_fast.config import Config
from tcd_fast.errors import InputError
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.storage import Manifest, reading_stored, write_whole

WEIGHTS_FILE = "model.safetensors"


class RunManifest(Manifest):
    KIND: ClassVar[str] = "run"
    FORMAT: ClassVar[int] = 1

    config: Config
    cohort_fingerprint: str
    simulated: bool
    training_subjects: list[str]
    validation_subjects: list[str]
    versions: dict[str, str]


@dataclass(frozen=True)
class Run:
    manifest: RunManifest
    model: Forecaster

    @classmethod
    def load(cls, folder: Path) -> Self:
        manifest = RunManifest.read(folder)
        if not (folder / WEIGHTS_FILE).exists():
            raise InputError(
                f"{folder}: training has not finished; continue it with train --resume"
            )
        model = Forecaster(manifest.config)
        with reading_stored(folder / WEIGHTS_FILE):
            model.load_state_dict(load_file(folder / WEIGHTS_FILE))
        return cls(manifest, model.eval().requires_grad_(False))


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """safetensors refuses channels-last tensors and views of one buffer, so each is copied."""
    plain = torch.contiguous_format
    write_whole(
        path, save({k: t.to("cpu", copy=True, memory_format=plain) for k, t in tensors.items()})
    )
