"""Tensors in a safetensors file that carries their checksum."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from tcd_fast.store.folders import write_whole
from tcd_fast.store.manifest import reading_stored


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """safetensors refuses channels-last tensors and views of one buffer, so each is copied."""
    layout = torch.contiguous_format
    plain = {k: t.detach().to("cpu", copy=True, memory_format=layout) for k, t in tensors.items()}
    write_whole(path, save(plain, {"sha256": _checksum(plain)}))


def load_tensors(path: Path) -> dict[str, Tensor]:
    with reading_stored(path):
        if _checksum(tensors := load_file(path)) != stored_checksum(path):
            raise ValueError("it does not match its checksum")
    return tensors


def stored_checksum(path: Path) -> str:
    with safe_open(path, "pt") as file:
        return file.metadata()["sha256"]


def load_weights[Module: nn.Module](
    module: Module,
    path: Path,
    migrate: Callable[[dict[str, Tensor]], dict[str, Tensor]] = lambda stored: stored,
) -> Module:
    with reading_stored(path):
        module.load_state_dict(migrate(load_tensors(path)))
    return module.eval().requires_grad_(False)


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].numpy().data)
    return digest.hexdigest()
