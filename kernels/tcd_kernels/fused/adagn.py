"""Launches AdaGN's kernels as a differentiable PyTorch op that keeps only its input."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from tcd_kernels.fused import adagn_kernels as kernels

TILE_VALUES = 2048  # Two 128-bit loads a thread at 16 bits and four warps.
MAX_CHUNKS = 64  # Partials a channel, which one merging program holds in registers.
CHUNK_TILES = 4  # Least tiles a program, to pay for its per-channel loads and reductions.


class Tiling(NamedTuple):
    """How one pass over an (N, C, H, W) tensor is cut into programs."""

    grid: tuple[int, int]
    chunks: int
    chunk_pixels: int
    constants: dict[str, int]


def _tiling(x: Tensor, *, reducing: bool) -> Tiling:
    """Depends on the image and not on N, so that a sample's result is the same in any batch."""
    samples, channels, height, width = x.shape
    if samples > 65_535 or channels * height * width >= 2**30:
        raise ValueError(f"adagn takes up to 65,535 samples of under 2**30 values, not {x.shape}")
    block_c = min(triton.next_power_of_2(channels), 64)
    block_p = TILE_VALUES // block_c
    all_tiles = triton.cdiv(height * width, block_p)
    tiles = max(CHUNK_TILES, triton.cdiv(all_tiles, MAX_CHUNKS)) if reducing else CHUNK_TILES
    chunks = triton.cdiv(all_tiles, tiles)
    constants = {"C": channels, "BLOCK_P": block_p, "BLOCK_C": block_c, "TILES": tiles}
    grid = (chunks * triton.cdiv(channels, block_c), samples)
    return Tiling(grid, chunks, tiles * block_p, constants)


def _merge_constants(channels: int, groups: int) -> dict[str, int]:
    group = channels // groups
    block_g = triton.next_power_of_2(group)
    return {"C": channels, "GROUP": group, "BLOCK_K": MAX_CHUNKS, "BLOCK_G": block_g}


def _per_channel(x: Tensor, *rows: int) -> Tensor:
    return x.new_empty((x.shape[0], *rows, x.shape[1]), dtype=torch.float32)


def _forward_outputs(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), _per_channel(x, 4)


def _backward_outputs(dy: Tensor, x: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return torch.empty_like(x), _per_channel(x, 2), _per_channel(x, 2)


@torch.library.custom_op("tcd_kernels::adagn", mutates_args=())
def forward(
    x: Tensor, weight: Tensor, bias: Tensor, modulation: Tensor | None, groups: int, eps: float
) -> tuple[Tensor, Tensor]:
    """The output and the coefficients that the backward pass needs."""
    samples, channels, height, width = x.shape
    pixels = height * width
    stride = 0 if modulation is None else modulation.stride(0)
    sums, apply = _tiling(x, reducing=True), _tiling(x, reducing=False)
    y, coefficients = _forward_outputs(x)
    partials = _per_channel(x, sums.chunks, 2)
    kernels.forward_partials[sums.grid](x, partials, pixels, sums.chunks, **sums.constants)
    kernels.forward_merge[groups, samples](
        *(partials, weight, bias, modulation, coefficients),
        *(stride, pixels, sums.chunks, sums.chunk_pixels, eps),
        **_merge_constants(channels, groups),
    )
    kernels.forward_apply[apply.grid](x, coefficients, y, pixels, **apply.constants)
    return y, coefficients


@torch.library.custom_op("tcd_kernels::adagn_backward", mutates_args=())
def backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    modulation: Tensor | None,
    coefficients: Tensor,
    groups: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient of `x`, then each sample's of (weight, bias) and of (scale, shift)."""
    samples, channels, height, width = x.shape
    pixels = height * width
    stride = 0 if modulation is None else modulation.stride(0)
    sums, apply = _tiling(x, reducing=True), _tiling(x, reducing=False)
    dx, d_affine, d_modulation = _backward_outputs(dy, x)
    partials, slopes = _per_channel(x, sums.chunks, 2), _per_channel(x, 2)
    kernels.backward_partials[sums.grid](
        dy, x, coefficients, partials, pixels, sums.chunks, **sums.constants
    )
    kernels.backward_merge[groups, samples](
        *(partials, weight, bias, modulation, slopes, d_affine, d_modulation),
        *(stride, pixels, sums.chunks),
        **_merge_constants(channels, groups),
    )
    kernels.backward_apply[apply.grid](dy, x, coefficients, slopes, dx, pixels, **apply.constants)
    return dx, d_affine, d_modulation


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:4], output[1])
    ctx.groups = inputs[4]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, dy: Tensor, _: None) -> tuple[Tensor | None, ...]:
    x, weight, bias, modulation, coefficients = ctx.saved_tensors
    dy = dy.contiguous(memory_format=torch.channels_last)
    dx, d_affine, d_modulation = backward(dy, x, weight, bias, modulation, coefficients, ctx.groups)
    d_weight, d_bias = d_affine.sum(0).unbind()
    return dx, d_weight, d_bias, None if modulation is None else d_modulation.flatten(1), None, None


forward.register_fake(_forward_outputs)
backward.register_fake(_backward_outputs)
forward.register_autograd(_differentiate, setup_context=_save)
