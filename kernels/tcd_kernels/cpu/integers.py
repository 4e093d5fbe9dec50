"""Weights for products in 16-bit integers. csrc/kernels/integers.h has the layout and the proof."""

import numpy as np
import torch
from torch import Tensor

from tcd_kernels import _cpu
from tcd_kernels.cpu.arrays import empty, plain, team

MIN_CHANNELS = 64  # In and out. With fewer, rounding the input costs more than the products save.


def integers_suit(inputs: int, outputs: int) -> bool:
    """Whether such a product is faster in 16-bit integers than in float32, on this processor."""
    fits = all(count >= MIN_CHANNELS and count % _cpu.PANEL == 0 for count in (inputs, outputs))
    return fits and _cpu.integer_instructions() is not None


def pack_integers(transposed: Tensor) -> Tensor:
    """From float32 matrices as (count, outputs, inputs)."""
    count, outputs, inputs = transposed.shape
    panels = empty(count, outputs // _cpu.PANEL, (inputs // 2 + 1) * _cpu.PANEL).view(np.int16)
    _cpu.pack_integers(plain(transposed), panels, team())
    return torch.from_numpy(panels)


def outputs_of(packed: Tensor) -> int:
    """Of float32 matrices as (count, inputs, outputs), or of `pack_integers`."""
    return packed.shape[1] * _cpu.PANEL if packed.dtype == torch.int16 else packed.shape[2]
