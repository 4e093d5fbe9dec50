"""Winograd's F(4×4, 3×3) for inference: two Triton transforms round one `torch.bmm`.

The input transform applies AdaGN as it reads. The output transform adds the bias and the residual,
and measures the result. Between them are *planes*, (36, N × tiles, channels), or 25 of them after
upsampling. A thread holds whole tiles as tuples of values, so a transform is plain arithmetic.
"""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from tcd_kernels import tiles
from tcd_kernels.triton.activation import silu_of_twice
from tcd_kernels.triton.adagn_kernels import load_coefficients
from tcd_kernels.triton.tiling import OPTIONS, new_image, per_channel, sources, store_moments

BLOCK_C = 64  # A warp takes 128 bytes of each pixel of one tile. More would spill registers.


@triton.jit
def _transform_rows(values: tl.tuple, MATRIX: tl.constexpr) -> tl.tuple:
    """MATRIX × valuesᵀ, both as tuples of rows. Twice over, that is MATRIX × values × MATRIXᵀ."""
    result: tl.tuple = ()
    for i in tl.static_range(len(MATRIX)):
        row: tl.tuple = ()
        for j in tl.static_range(len(values)):
            total = -0.0  # The compiler knows that adding to this changes nothing.
            for k in tl.static_range(len(values[j])):
                if MATRIX[i][k] != 0:
                    total += MATRIX[i][k] * values[j][k]
            row += (total,)
        result += (row,)
    return result


@triton.jit
def _place(
    count: tl.tensor, C: tl.tensor, BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr
) -> tl.tuple:
    """This program's sample, chunk, (BLOCK_T, 1) tiles and channels, and which of those exist."""
    blocks = tl.cdiv(C, BLOCK_C)
    chunk = tl.program_id(0) // blocks
    tile = (chunk * BLOCK_T + tl.arange(0, BLOCK_T))[:, None]
    channels = (tl.program_id(0) % blocks) * BLOCK_C + tl.arange(0, BLOCK_C)
    exists = (tile < count) & (channels < C)[None, :]
    return tl.program_id(1).to(tl.int64), chunk, tile, channels, exists


@triton.jit(do_not_specialize=["count", "across", "height", "width"])
def input_transform(
    x_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    planes_ptr: tl.tensor,
    count: tl.tensor,
    across: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    C: tl.tensor,
    ALL: tl.tensor,
    MATRIX: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Runs once a source: C counts its channels, and ALL those of both."""
    side: tl.constexpr = len(MATRIX[0])
    sample, _, tile, channels, exists = _place(count, C, BLOCK_T, BLOCK_C)
    top, left = tile // across * (side - 2) - 1, tile % across * (side - 2) - 1
    corner = x_ptr + sample * height * width * C + ((top * width + left) * C + channels[None, :])
    if coefficients_ptr is not None:
        mean, rstd, gain, offset = load_coefficients(coefficients_ptr, sample, channels, C, ALL)
        slope = rstd * gain / 2
        intercept = offset / 2 - mean * slope
    values: tl.tuple = ()
    for i in tl.static_range(side):
        row: tl.tuple = ()
        for j in tl.static_range(side):
            inside = exists & (top + i >= 0) & (top + i < height)
            inside &= (left + j >= 0) & (left + j < width)
            value = tl.load(corner + (i * width + j) * C, inside, 0.0).to(tl.float32)
            if coefficients_ptr is not None:
                half = tl.where(inside, value * slope + intercept, 0.0)
                value = silu_of_twice(half, x_ptr.dtype.element_ty)
            row += (value,)
        values += (row,)
    values = _transform_rows(_transform_rows(values, MATRIX), MATRIX)
    plane = planes_ptr + (sample * count + tile) * ALL + channels[None, :]
    for i in tl.static_range(len(MATRIX)):
        for j in tl.static_range(len(MATRIX)):
            tl.store(plane, values[i][j], exists)
            plane += tl.num_programs(1).to(tl.int64) * count * ALL


@triton.jit(do_not_specialize=["count", "across", "height", "width"])
def output_transform(
    planes_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    out_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    count: tl.tensor,
    across: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    C: tl.tensor,
    MATRIX: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    sample, chunk, tile, channels, exists = _place(count, C, BLOCK_T, BLOCK_C)
    plane = planes_ptr + (sample * count + tile) * C + channels[None, :]
    values: tl.tuple = ()
    for _i in tl.static_range(len(MATRIX[0])):
        row: tl.tuple = ()
        for _j in tl.static_range(len(MATRIX[0])):
            row += (tl.load(plane, exists, 0.0).to(tl.float32),)
            plane += tl.num_programs(1).to(tl.int64) * count * C
        values += (row,)
    top, left = tile // across * 4, tile % across * 4
    corner = sample * height * width * C + ((top * width + left) * C + channels[None, :])
    bias = tl.zeros((1, BLOCK_C), tl.float32)
    if bias_ptr is not None:
        bias = tl.load(bias_ptr + channels, channels < C, 0.0).to(tl.float32)[None, :]
    # All is loaded before anything is stored, or each load would wait for the store before it.
    insides: tl.tuple = ()
    added: tl.tuple = ()
    for p in tl.static_range(16):
        insides += (exists & (top + p // 4 < height) & (left + p % 4 < width),)
        extra = bias
        if residual_ptr is not None:
            pixel = residual_ptr + corner + (p // 4 * width + p % 4) * C
            extra += tl.load(pixel, insides[p], 0.0).to(tl.float32)
        added += (extra,)
    values = _transform_rows(_transform_rows(values, MATRIX), MATRIX)
    stored: tl.tuple = ()
    total = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    for p in tl.static_range(16):
        value = (values[p // 4][p % 4] + added[p]).to(out_ptr.dtype.element_ty)
        tl.store(out_ptr + corner + (p // 4 * width + p % 4) * C, value, insides[p])
        stored += (tl.where(insides[p], value.to(tl.float32), 0.0),)
        total += stored[p]
    pixels = tl.sum(
        tl.where(tile < count, tl.minimum(height - top, 4) * tl.minimum(width - left, 4), 0)
    )
    mean, squares = tl.sum(total, 0) / pixels, tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    for p in tl.static_range(16):
        deviation = tl.where(insides[p], stored[p] - mean[None, :], 0.0)
        squares += deviation * deviation
    place = sample * tl.cdiv(count, BLOCK_T) + chunk
    store_moments(moments_ptr, place, channels, C, pixels, mean, tl.sum(squares, 0))


def _matrices(upsample: bool) -> tiles.Matrices:
    points = tiles.WHOLE_POINTS if upsample else tiles.FINE_POINTS
    return tiles.matrices(points, upsample).balanced()


def pack(weight: Tensor, upsample: bool) -> Tensor:
    """G w Gᵀ: (K, C, 3, 3) to (planes, C, K). Float64 keeps TF32 from rounding it."""
    kernel = weight.new_tensor(_matrices(upsample).kernel, dtype=torch.float64)
    packed = torch.einsum("ai,bj,kcij->abck", kernel, kernel, weight.detach().double())
    return packed.flatten(0, 1).to(weight.dtype).contiguous()


def _outputs(x: Tensor, packed: Tensor, block: int, *_: Any) -> tuple[Tensor, Tensor]:
    zoom = 2 if len(packed) == 25 else 1
    out = new_image(x, packed.shape[2], zoom)
    count = triton.cdiv(out.shape[2], tiles.TILE) * triton.cdiv(out.shape[3], tiles.TILE)
    return out, per_channel(x, triton.cdiv(count, block), 3, packed.shape[2])


@torch.library.custom_op("tcd_kernels::winograd_conv", mutates_args=())
def convolve(
    x: Tensor,
    packed: Tensor,
    block: int,
    skip: Tensor | None,
    coefficients: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The result and its moments. A program takes `block` tiles."""
    out, moments = _outputs(x, packed, block)
    matrices, (samples, outputs, height, width) = _matrices(len(packed) == 25), out.shape
    across = triton.cdiv(width, tiles.TILE)
    count, inputs = triton.cdiv(height, tiles.TILE) * across, packed.shape[1]
    sizes = {"BLOCK_T": block, "BLOCK_C": BLOCK_C, "num_warps": block, **OPTIONS}

    def grid(channels: int) -> tuple[int, int]:
        return moments.shape[1] * triton.cdiv(channels, BLOCK_C), samples

    planes = x.new_empty(len(packed), samples * count, inputs)
    for source, part in sources(x, skip):
        own = None if coefficients is None else coefficients[..., part]
        input_transform[grid(source.shape[1])](
            *(source, own, planes[..., part], count, across, *x.shape[2:], source.shape[1], inputs),
            _constant(matrices.data),
            **sizes,
        )
    output_transform[grid(outputs)](
        *(torch.bmm(planes, packed), bias, residual, out, moments),
        *(count, across, height, width, outputs, _constant(matrices.output)),
        **sizes,
    )
    return out, moments


def _constant(matrix: np.ndarray) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, matrix.tolist()))


convolve.register_fake(_outputs)
