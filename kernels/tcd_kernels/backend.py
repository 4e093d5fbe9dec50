"""Chooses between the Triton kernels, the C++ ones and their references. There is no fallback."""

import functools
import importlib.util
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import torch

Backend = Literal["triton", "native", "reference"]

DEFAULTS = {"cuda": "triton", "cpu": "native"}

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


def backend_for(device: torch.device, dtype: torch.dtype = torch.float32) -> Backend:
    """The backend set by `use_backend`, else by `TCD_KERNELS`, else the device's own.

    "native" is the C++ extension. It is float32 code: other dtypes on a CPU use the references.
    """
    name = _chosen.get() or os.environ.get("TCD_KERNELS") or DEFAULTS.get(device.type, "reference")
    if name == "reference":
        return "reference"
    if name == "native":
        if device.type != "cpu":
            raise BackendError("the native kernels run on a CPU only")
        return "native" if dtype == torch.float32 else "reference"
    if name != "triton":
        raise BackendError(f"TCD_KERNELS is {name!r}; it must be 'triton', 'native' or 'reference'")
    if not _has_triton():
        raise BackendError(
            "the fused kernels need Triton: install it, or set TCD_KERNELS=reference to run slower"
        )
    if device.type == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        raise BackendError("Triton kernels run on a CPU only with TRITON_INTERPRET=1")
    if device.type == "cuda":
        _start_triton()
    return "triton"


@functools.cache
def _start_triton() -> None:
    """Triton builds a small C extension when it first meets a GPU."""
    from triton.runtime import driver

    try:
        driver.active.utils  # noqa: B018
    except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
        raise BackendError(
            "Triton could not build its launcher, which takes a C compiler and Python.h (on Debian,"
            " gcc and python3-dev); install them, or set TCD_KERNELS=reference to run slower"
            f" ({str(error)[:200]})"
        ) from error


@functools.cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None
