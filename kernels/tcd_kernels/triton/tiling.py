"""How a pass over channels-last activations, (sample, pixel, channel), is cut into programs.

A program takes one block of channels over one chunk of pixels, a tile at a time. The grid is
(chunks × channel blocks, N). Nothing depends on N, so a sample's result is the same in any batch.
"""

from typing import NamedTuple, overload

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_VALUES = 2048  # Two 128-bit loads a thread, at 16 bits and four warps.
CHUNK_PIXELS = 128  # The least a program takes, to pay for its per-channel loads.
MAX_CHUNKS = 64  # Of a reduction: one merging program holds them all in registers.
# For every launch. From Triton 3.10 on, a product and a sum are otherwise two instructions.
OPTIONS = {"enable_fp_fusion": True}


class Tiling(NamedTuple):
    grid: tuple[int, int]
    pixels: int
    chunks: int
    constants: dict[str, int]


def tile(x: Tensor, *, reducing: bool) -> Tiling:
    """Chunks depend on the pixel count alone, so two sources can share their partial sums."""
    samples, channels, height, width = x.shape
    pixels = height * width
    if samples > 65_535 or channels * pixels >= 2**29:
        raise ValueError(f"the limit is 65,535 samples of under 2**29 values, not {x.shape}")
    chunk_pixels = CHUNK_PIXELS * (
        triton.cdiv(pixels, CHUNK_PIXELS * MAX_CHUNKS) if reducing else 1
    )
    chunks = triton.cdiv(pixels, chunk_pixels)
    block_c = min(max(triton.next_power_of_2(channels), 16), 64)
    block_p = TILE_VALUES // block_c
    constants = {
        "C": channels,
        "BLOCK_P": block_p,
        "BLOCK_C": block_c,
        "TILES": chunk_pixels // block_p,
    }
    grid = (chunks * triton.cdiv(channels, block_c), samples)
    return Tiling(grid, pixels, chunks, constants | OPTIONS)


@overload
def channels_last(x: Tensor) -> Tensor: ...
@overload
def channels_last(x: None) -> None: ...
def channels_last(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.contiguous(memory_format=torch.channels_last)


def sources(x: Tensor, skip: Tensor | None) -> list[tuple[Tensor, slice]]:
    """Each source, and its channels among those of both."""
    first = (x, slice(x.shape[1]))
    return [first] if skip is None else [first, (skip, slice(x.shape[1], None))]


def new_image(x: Tensor, channels: int, zoom: int = 1) -> Tensor:
    """Uninitialised and channels-last, with the samples and `zoom` times the sides of `x`."""
    samples, _, height, width = x.shape
    return x.new_empty((samples, zoom * height, zoom * width, channels)).permute(0, 3, 1, 2)


def per_channel(x: Tensor, *shape: int) -> Tensor:
    """An uninitialised float32 (N, *shape) beside `x`."""
    return x.new_empty((x.shape[0], *shape), dtype=torch.float32)


@triton.jit
def place(C: tl.constexpr, BLOCK_C: tl.constexpr) -> tl.tuple:
    """This program's sample, chunk and channels. Neighbours in the grid are so in memory."""
    blocks: tl.constexpr = (C + BLOCK_C - 1) // BLOCK_C
    channels = (tl.program_id(0) % blocks) * BLOCK_C + tl.arange(0, BLOCK_C)
    return tl.program_id(1).to(tl.int64), tl.program_id(0) // blocks, channels


@triton.jit
def tile_rows(
    index: tl.tensor, channels: tl.tensor, pixels: tl.tensor, C: tl.constexpr, BLOCK_P: tl.constexpr
) -> tl.tuple:
    """A tile's pixels as (BLOCK_P, 1), and which of its (BLOCK_P, BLOCK_C) values exist."""
    rows = (index * BLOCK_P + tl.arange(0, BLOCK_P))[:, None]
    return rows, (rows < pixels) & (channels < C)[None, :]


@triton.jit
def store_pair(
    pointers: tl.tensor,
    stride: tl.constexpr,
    first: tl.tensor,
    second: tl.tensor,
    inside: tl.tensor,
) -> None:
    """Two consecutive rows of per-channel values."""
    tl.store(pointers, first, inside)
    tl.store(pointers + stride, second, inside)


@triton.jit
def store_moments(
    moments_ptr: tl.tensor,
    place: tl.tensor,
    channels: tl.tensor,
    C: tl.tensor,
    pixels: tl.tensor,
    mean: tl.tensor,
    m2: tl.tensor,
) -> None:
    """Moments are (N, chunks, 3, C), and `place` counts the chunks of all samples.

    A chunk is any set of pixels. It has their mean, their sum of squared deviations, M2, and their
    number.
    """
    pointers = moments_ptr + place * 3 * C + channels
    store_pair(pointers, C, mean, m2, channels < C)
    tl.store(pointers + 2 * C, pixels.to(tl.float32), channels < C)
