"""Memory, threads and BLAS that PyTorch and the extension share."""

import ctypes
import functools
import math
from typing import overload

import numpy as np
import torch
from torch import Tensor

from tcd_kernels import _cpu
from tcd_kernels.backend import BackendError

CACHE_LINE = 64


def team() -> tuple[int, int]:
    """PyTorch's thread count, and the function that runs work on those threads.

    That is 0 for a PyTorch built without OpenMP; the extension then starts threads of its own.
    """
    return torch.get_num_threads(), _address("GOMP_parallel")


def gemm() -> int:
    """The matrix product of PyTorch's BLAS, so that a thread can call it on its own planes."""
    if not (address := _address("sgemm_")):
        raise BackendError(
            f"the C++ kernels need sgemm_ from PyTorch's binary, and PyTorch {torch.__version__}"
            " does not export it; install another release, or set TCD_KERNELS=reference to run"
            " slower"
        )
    return address


@functools.cache
def _address(name: str) -> int:
    """Of a C function in PyTorch or a library that it links, or 0 if there is none."""
    try:
        function = getattr(ctypes.CDLL(torch._C.__file__), name)
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def describe() -> str:
    """The instructions and the threads that the kernels use. Raises if they cannot run."""
    gemm()
    sets = dict.fromkeys(filter(None, [_cpu.instruction_set(), _cpu.integer_instructions()]))
    return " and ".join(sets) + ("" if team()[1] else ", on threads of their own")


@overload
def pixels(x: Tensor) -> np.ndarray: ...
@overload
def pixels(x: None) -> None: ...
def pixels(x: Tensor | None) -> np.ndarray | None:
    """(N, C, H, W) as contiguous (N, H, W, C). Channels-last memory is not copied."""
    return None if x is None else np.ascontiguousarray(x.numpy(force=True).transpose(0, 2, 3, 1))


def image(array: np.ndarray) -> Tensor:
    """The inverse of `pixels`."""
    return torch.from_numpy(array.transpose(0, 3, 1, 2))


def plain(x: Tensor | None) -> np.ndarray | None:
    return None if x is None else np.ascontiguousarray(x.numpy(force=True))


def empty(*shape: int) -> np.ndarray:
    """Aligned float32. NumPy asks for huge pages, which are far cheaper to touch than PyTorch's."""
    size = math.prod(shape)
    block = np.empty(size + CACHE_LINE // 4, np.float32)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % CACHE_LINE // 4
    return block[start : start + size].reshape(shape)


def empty_moments(x: np.ndarray) -> np.ndarray:
    samples, height, _, channels = x.shape
    return np.empty((samples, -(-height // _cpu.STRIP), 2, channels), np.float32)
