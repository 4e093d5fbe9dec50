"""A convolution as one matrix product a block of pixels, for inference.

The same kernel adds the bias and the residual and measures the result. Its operands come through
tensor descriptors, which read zero outside an image, so padding costs nothing. The product is
(outputs, pixels): a channel's pixels then lie within a few threads, and are cheap to sum.

Weights are (phases × taps, K, C). After upsampling there are four *phases*, the pixels of each 2×2
block of the result, and each meets 2×2 pixels of the input.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from tcd_kernels.direct import Blocks
from tcd_kernels.triton.tiling import OPTIONS, new_image, per_channel, store_moments

BLOCK_W = 16


@triton.jit
def _accumulate(
    total: tl.tensor,
    image: tl.tensor_descriptor,
    weights: tl.tensor_descriptor,
    sample: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    first_tap: tl.tensor,
    first_output: tl.tensor,
    SIDE: tl.constexpr,
) -> tl.tensor:
    depth: tl.constexpr = weights.block_shape[2]
    outputs: tl.constexpr = weights.block_shape[1]
    count: tl.constexpr = image.block_shape[1] * image.block_shape[2]
    for index in range(tl.cdiv(image.shape[3], depth) * SIDE * SIDE):
        channel, tap = index // (SIDE * SIDE) * depth, index % (SIDE * SIDE)
        pixels = image.load([sample, top + tap // SIDE, left + tap % SIDE, channel])
        taps = weights.load([first_tap + tap, first_output, channel]).reshape(outputs, depth)
        total = tl.dot(taps, pixels.reshape(count, depth).T, total)
    return total


@triton.jit(do_not_specialize=["height", "width"])
def direct(
    x: tl.tensor_descriptor,
    weights: tl.tensor_descriptor,
    skip: tl.tensor_descriptor,
    skip_weights: tl.tensor_descriptor,
    bias_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    out_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    K: tl.tensor,
    SIDE: tl.constexpr,
    ZOOM: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    """The grid is (chunks × blocks of outputs, N). `height` and `width` are the input's.

    WHOLE says that no block reaches past the result's edges, which spares masking them.
    """
    rows: tl.constexpr = x.block_shape[1]
    columns: tl.constexpr = x.block_shape[2]
    outputs: tl.constexpr = weights.block_shape[1]
    blocks, across = tl.cdiv(K, outputs), tl.cdiv(width, columns)
    sample, chunk = tl.program_id(1), tl.program_id(0) // blocks
    first_output = tl.program_id(0) % blocks * outputs
    block, phase = chunk // (ZOOM * ZOOM), chunk % (ZOOM * ZOOM)
    top, left = block // across * rows, block % across * columns
    down, right = phase // ZOOM, phase % ZOOM

    channels, pixel = first_output + tl.arange(0, outputs), tl.arange(0, rows * columns)[:, None]
    total = tl.zeros((outputs, rows * columns), tl.float32)
    corner = sample, top + down - SIDE // 2, left + right - SIDE // 2
    total = _accumulate(total, x, weights, *corner, phase * SIDE * SIDE, first_output, SIDE)
    if skip is not None:
        total = _accumulate(
            total, skip, skip_weights, *corner, phase * SIDE * SIDE, first_output, SIDE
        )
    if bias_ptr is not None:
        total += tl.load(bias_ptr + channels, channels < K, 0.0).to(tl.float32)[:, None]

    result = total.to(
        out_ptr.dtype.element_ty
    ).T  # Rounded first, so there is half as much to turn.
    row, column = top + pixel // columns, left + pixel % columns
    inside = WHOLE | ((row < height) & (column < width) & (channels < K)[None, :])
    start = sample.to(tl.int64) * height * width * ZOOM * ZOOM * K
    offsets = ((row * ZOOM + down) * width * ZOOM + column * ZOOM + right) * K + channels[None, :]
    if residual_ptr is not None:
        residual = tl.load(residual_ptr + start + offsets, inside, 0.0)
        result = (result.to(tl.float32) + residual.to(tl.float32)).to(out_ptr.dtype.element_ty)
    tl.store(out_ptr + start + offsets, result, inside)
    if moments_ptr is not None:
        pixels = tl.minimum(height - top, rows) * tl.minimum(width - left, columns)
        mean = tl.sum(tl.where(inside, result.to(tl.float32), 0.0), 0) / pixels
        deviation = tl.where(inside, result.to(tl.float32) - mean[None, :], 0.0)
        place = sample.to(tl.int64) * (tl.num_programs(0) // blocks) + chunk
        store_moments(
            moments_ptr, place, channels, K, pixels, mean, tl.sum(deviation * deviation, 0)
        )


def _outputs(x: Tensor, packed: Tensor, sizes: list[int], *_: Any) -> tuple[Tensor, Tensor]:
    zoom, rows = 2 if len(packed) == 16 else 1, Blocks(*sizes).pixels // BLOCK_W
    chunks = triton.cdiv(x.shape[2], rows) * triton.cdiv(x.shape[3], BLOCK_W) * zoom**2
    out = new_image(x, packed.shape[1], zoom)
    if x.dtype.itemsize == 1:
        out = torch.empty_like(out, dtype=torch.float16)
    return out, per_channel(x, chunks, 3, packed.shape[1])


@torch.library.custom_op("tcd_kernels::direct_conv", mutates_args=())
def convolve(
    x: Tensor,
    packed: Tensor,
    sizes: list[int],
    skip: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    measure: bool,
) -> tuple[Tensor, Tensor]:
    """The result and its moments."""
    (out, moments), blocks = _outputs(x, packed, sizes), Blocks(*sizes)
    side, zoom = {1: (1, 1), 9: (3, 1), 16: (2, 2)}[len(packed)]

    def operands(source: Tensor, weights: Tensor) -> tuple[TensorDescriptor, TensorDescriptor]:
        depth = min(blocks.depth, max(triton.next_power_of_2(source.shape[1]), 16))
        pixels = [1, rows, BLOCK_W, depth]
        # PyTorch's own strides may be anything along an axis of length one.
        samples, channels, height, width = source.shape
        strides = [height * width * channels, width * channels, channels, 1]
        rows_apart = [packed.shape[1] * packed.shape[2], packed.shape[2], 1]
        return (
            TensorDescriptor(source, [samples, height, width, channels], strides, pixels),
            TensorDescriptor(weights, list(weights.shape), rows_apart, [1, blocks.outputs, depth]),
        )

    first, rows = x.shape[1], blocks.pixels // BLOCK_W
    whole = not (x.shape[2] % rows or x.shape[3] % BLOCK_W or out.shape[1] % blocks.outputs)
    direct[moments.shape[1] * triton.cdiv(out.shape[1], blocks.outputs), len(x)](
        *operands(x, packed[..., :first]),
        *((None, None) if skip is None else operands(skip, packed[..., first:])),
        *(
            bias,
            residual,
            out,
            moments if measure else None,
            *x.shape[2:],
            out.shape[1],
            side,
            zoom,
            whole,
        ),
        num_warps=blocks.warps,
        num_stages=blocks.stages,
        **OPTIONS,
    )
    return out, moments


convolve.register_fake(_outputs)
