"""A convolution for inference on a GPU, with its bias, residual and statistics in one kernel."""

from typing import NamedTuple

import torch
from torch import Tensor

from tcd_kernels.backend import BackendError, backend_for
from tcd_kernels.residual import Features

# Which of a kernel's three taps meet the first and the second pixel, for even and for odd outputs.
UPSAMPLED_TAPS = [[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]]
ALIGNMENT = 16  # Bytes. A pixel's channels must take a multiple of this.


class Blocks(NamedTuple):
    """How `direct_conv` cuts up its work. All but `stages` are powers of two."""

    outputs: int  # The channels that a program writes.
    pixels: int
    depth: int  # The input channels that it multiplies at once.
    warps: int
    stages: int  # The loads that are under way at once.


def pack_direct(weight: Tensor, upsample: bool = False) -> Tensor:
    """(K, C, 3, 3) or (K, C, 1, 1) to (taps, K, C). An upsampled input meets 16 sums of taps."""
    if not upsample:
        return weight.detach().permute(2, 3, 0, 1).flatten(0, 1).contiguous()
    taps = weight.new_tensor(UPSAMPLED_TAPS, dtype=torch.float64)
    packed = torch.einsum("pai,qbj,kcij->pqabkc", taps, taps, weight.detach().double())
    return packed.flatten(0, 3).to(weight.dtype).contiguous()


def direct_conv(
    x: Tensor,
    packed: Tensor,
    blocks: Blocks,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    skip: Tensor | None = None,
    measure: bool = True,
) -> Features:
    """conv(cat(x, skip)) + bias + residual, padded to keep its size, without gradients.

    `packed` is from `pack_direct`, and has the dtype of `x`. Without `measure`, no statistics are
    taken for a norm.
    """
    if backend_for(x.device, x.dtype) != "triton":
        raise BackendError("direct_conv is a Triton kernel, and has no other backend")
    channels = [source.shape[1] for source in (x, skip) if source is not None]
    if packed.ndim != 3 or len(packed) not in (1, 9, 16) or packed.shape[2] != sum(channels):
        raise ValueError(f"the weight must be packed for {channels} channels, not {packed.shape}")
    if any(count * x.itemsize % ALIGNMENT for count in channels):
        raise ValueError(f"channels must come in multiples of {ALIGNMENT} bytes, not {channels}")

    from tcd_kernels.triton.direct import convolve
    from tcd_kernels.triton.tiling import channels_last

    inputs = channels_last(x), packed.contiguous(), list(blocks), channels_last(skip)
    out, moments = convolve(*inputs, bias, channels_last(residual), measure)
    return Features(out, moments if measure else None)
