"""One pass that adds a bias and a residual, if given, and measures the result."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tcd_kernels.triton.tiling import per_channel, place, store_moments, tile, tile_rows


@triton.jit
def _add_tile(
    x_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    out_ptr: tl.tensor,
    start: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    inside: tl.tensor,
    C: tl.constexpr,
) -> tl.tensor:
    """The tile as stored, so that the moments are those of the rounded values."""
    offsets = rows * C + channels[None, :]
    x = tl.load(x_ptr + start + offsets, inside, 0.0).to(tl.float32)
    if out_ptr is not None:
        x += tl.load(bias_ptr + channels, channels < C, 0.0).to(tl.float32)[None, :]
        if residual_ptr is not None:
            x += tl.load(residual_ptr + start + offsets, inside, 0.0).to(tl.float32)
        rounded = x.to(out_ptr.dtype.element_ty)
        tl.store(out_ptr + start + offsets, rounded, inside)
        x = tl.where(inside, rounded.to(tl.float32), 0.0)
    return x


@triton.jit
def add_and_measure(
    x_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    out_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    pixels: tl.tensor,
    chunks: tl.tensor,
    C: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    sample, chunk, channels = place(C, BLOCK_C)
    start = sample * pixels * C
    remaining = pixels - chunk * TILES * BLOCK_P
    # Sums are taken about the first tile's mean: E[x²] − E[x]² would lose a small variance.
    rows, inside = tile_rows(chunk * TILES, channels, pixels, C, BLOCK_P)
    x = _add_tile(x_ptr, bias_ptr, residual_ptr, out_ptr, start, rows, channels, inside, C)
    pivot = tl.sum(x, 0) / tl.minimum(remaining, BLOCK_P)
    sums = tl.where(inside, x - pivot[None, :], 0.0)
    squares = sums * sums
    for index in range(1, TILES):
        rows, inside = tile_rows(chunk * TILES + index, channels, pixels, C, BLOCK_P)
        x = _add_tile(x_ptr, bias_ptr, residual_ptr, out_ptr, start, rows, channels, inside, C)
        deviation = tl.where(inside, x - pivot[None, :], 0.0)
        sums += deviation
        squares += deviation * deviation
    total = tl.sum(sums, 0)
    count = tl.minimum(remaining, TILES * BLOCK_P)
    drift = total / count
    m2 = tl.maximum(tl.sum(squares, 0) - total * drift, 0.0)
    store_moments(moments_ptr, sample * chunks + chunk, channels, C, count, pivot + drift, m2)


def measure(
    x: Tensor, bias: Tensor | None = None, residual: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """The moments of `x`, or, with `out`, of the sum that is written there."""
    tiling, moments = tile(x, reducing=True), _new_moments(x)
    add_and_measure[tiling.grid](
        x, bias, residual, out, moments, tiling.pixels, tiling.chunks, **tiling.constants
    )
    return moments


def _new_moments(x: Tensor) -> Tensor:
    return per_channel(x, tile(x, reducing=True).chunks, 3, x.shape[1])


@torch.library.custom_op("tcd_kernels::residual_add", mutates_args=())
def forward(x: Tensor, bias: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
    out = torch.empty_like(x)
    return out, measure(x, bias, residual, out)


@forward.register_fake
def _shapes(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), _new_moments(x)


def _save(ctx: Any, inputs: tuple[Tensor | None, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.has_residual = inputs[2] is not None
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, dy: Tensor, _: None) -> tuple[Tensor | None, ...]:
    return dy, dy.sum((0, 2, 3), dtype=torch.float32), dy if ctx.has_residual else None


forward.register_autograd(_differentiate, setup_context=_save)
