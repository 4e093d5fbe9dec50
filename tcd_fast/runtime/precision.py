"""Which floating-point formats training and sampling use on a device."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from tcd_fast.choices import Precision
from tcd_fast.errors import InputError

LOSS_SCALE = 2.0**14  # Lifts a pixel's gradient, about 4e-6, to where float16 is precise.


def training_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 on GPUs that have it (Ampere on), and float16 with a scaled loss on older ones."""
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if _has_bfloat16(device) else torch.float16


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Autocast for training. Its weight cache is off: it would go stale in a graph."""
    dtype = training_dtype(device)
    if dtype == torch.float32:
        return nullcontext()
    return torch.autocast(device.type, dtype, cache_enabled=False)


def loss_scaler(device: torch.device) -> torch.amp.GradScaler:
    """Does nothing but in float16. Its scale only ever falls, so a checkpoint can leave it out."""
    needed = training_dtype(device) == torch.float16
    return torch.amp.GradScaler(device.type, LOSS_SCALE, growth_interval=2**31 - 1, enabled=needed)


def sampling_dtype(device: torch.device) -> torch.dtype:
    """float16 runs as fast as bfloat16 and rounds an image eight times more finely."""
    return torch.float16 if device.type == "cuda" else torch.float32


def frozen_dtype(device: torch.device, precision: str) -> torch.dtype:
    """What a U-Net is frozen as for sampling: see `Conv.freeze`."""
    if precision not in tuple(Precision):
        raise InputError(f"precision must be {' or '.join(Precision)}")
    if precision == Precision.float32:
        return torch.float32
    return torch.int16 if device.type == "cpu" else sampling_dtype(device)


@contextmanager
def without_tf32() -> Iterator[None]:
    """cuDNN otherwise rounds float32 to 11 bits."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def wide_dtype(device: torch.device) -> torch.dtype:
    """What sampling goes on in after float16 has overflowed."""
    return torch.bfloat16 if device.type == "cuda" and _has_bfloat16(device) else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def relative_error(actual: Tensor, reference: Tensor) -> float:
    """In the Euclidean norm."""
    reference = reference.detach().double()
    return float((actual.detach().to(reference) - reference).norm() / reference.norm())


def _has_bfloat16(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device) >= (8, 0)
