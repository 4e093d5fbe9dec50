"""Random streams named by what they are for, so that none depends on what ran before it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tcd_fast.runtime.forks import ProcessLock

_building = ProcessLock()  # Layers draw their first weights from the one generator of all threads.


def stream(*name: object, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(seed_of(*name))


@contextmanager
def initialising(*name: object) -> Iterator[None]:
    """Seeds the layers built in the block, and leaves the caller's random state as it was."""
    with _building, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_of(*name))
        yield


def seed_of(*name: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(name).encode()).digest()[:8]) >> 1
