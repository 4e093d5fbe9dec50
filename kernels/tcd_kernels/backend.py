"""Chooses between the Triton kernels and their references. There is no fallback."""

import functools
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import torch

Backend = Literal["triton", "reference"]

_chosen: ContextVar[Backend | None] = ContextVar("backend", default=None)


class BackendError(RuntimeError):
    """The kernels asked for cannot run here."""


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Run every op in the block on one backend, whatever the device and the environment."""
    token = _chosen.set(backend)
    try:
        yield
    finally:
        _chosen.reset(token)


def backend_for(device: torch.device) -> Backend:
    """The backend set by `use_backend`, else by `TCD_KERNELS`, else Triton on CUDA alone."""
    default = "triton" if device.type == "cuda" else "reference"
    name = _chosen.get() or os.environ.get("TCD_KERNELS") or default
    if name == "reference":
        return "reference"
    if name != "triton":
        raise BackendError(f"TCD_KERNELS is {name!r}; it must be 'triton' or 'reference'")
    if not _has_triton():
        raise BackendError(
            "the fused kernels need Triton: install it, or set TCD_KERNELS=reference to run slower"
        )
    if device.type == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        raise BackendError("Triton kernels run on a CPU only with TRITON_INTERPRET=1")
    return "triton"


@functools.cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None
