"""Launches AdaGN's kernels as a differentiable op that keeps no activation but its input."""

from typing import Any

import torch
import triton
from torch import Tensor

from tcd_kernels.triton import adagn_kernels as kernels
from tcd_kernels.triton.residual import measure
from tcd_kernels.triton.tiling import (
    MAX_CHUNKS,
    OPTIONS,
    channels_last,
    new_image,
    per_channel,
    sources,
    tile,
)


def _merge_constants(channels: int, groups: int, chunks: int) -> dict[str, int]:
    group = channels // groups
    block_g, block_k = map(triton.next_power_of_2, (group, max(chunks, MAX_CHUNKS)))
    return {"ALL": channels, "GROUP": group, "BLOCK_K": block_k, "BLOCK_G": block_g, **OPTIONS}


def _new_coefficients(x: Tensor, skip: Tensor | None, weight: Tensor, *_: Any) -> Tensor:
    return per_channel(x, 5, len(weight))


def _forward_outputs(
    x: Tensor, skip: Tensor | None, weight: Tensor, *_: Any
) -> tuple[Tensor, Tensor]:
    return new_image(x, len(weight)), _new_coefficients(x, skip, weight)


def _backward_outputs(dy: Tensor, x: Tensor, skip: Tensor | None, *_: Any) -> list[Tensor]:
    d_sources = [torch.empty_like(source) for source, _part in sources(x, skip)]
    return [per_channel(x, 3, dy.shape[1]), per_channel(x, 2 * dy.shape[1]), *d_sources]


def _merge(
    x: Tensor,
    skip: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    modulation: Tensor | None,
    input_bias: Tensor | None,
    moments: Tensor | None,
    skip_moments: Tensor | None,
    groups: int,
    eps: float,
) -> Tensor:
    """The coefficients of each sample and channel."""
    if moments is None:
        moments = measure(x)
    if skip is not None and skip_moments is None:
        skip_moments = measure(skip)
    coefficients = _new_coefficients(x, skip, weight)
    chunks = [0 if each is None else each.shape[1] for each in (moments, skip_moments)]
    stride = 0 if modulation is None else modulation.stride(0)
    kernels.forward_merge[groups, len(x)](
        *(moments, skip_moments, weight, bias, modulation, input_bias, coefficients),
        *(stride, x.shape[2] * x.shape[3], *chunks, eps, x.shape[1]),
        **_merge_constants(len(weight), groups, max(chunks)),
    )
    return coefficients


merge = torch.library.custom_op("tcd_kernels::adagn_coefficients", _merge, mutates_args=())


@torch.library.custom_op("tcd_kernels::adagn", mutates_args=())
def forward(
    x: Tensor,
    skip: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    modulation: Tensor | None,
    input_bias: Tensor | None,
    moments: Tensor | None,
    skip_moments: Tensor | None,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor]:
    """The output, and the coefficients that the backward pass needs."""
    parameters = weight, bias, modulation, input_bias
    coefficients = _merge(x, skip, *parameters, moments, skip_moments, groups, eps)
    y = new_image(x, len(weight))
    for source, part in sources(x, skip):
        tiling = tile(source, reducing=False)
        kernels.forward_apply[tiling.grid](
            source,
            coefficients[..., part],
            y[:, part],
            tiling.pixels,
            len(weight),
            **tiling.constants,
        )
    return y, coefficients


@torch.library.custom_op("tcd_kernels::adagn_backward", mutates_args=())
def backward(
    dy: Tensor,
    x: Tensor,
    skip: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    modulation: Tensor | None,
    coefficients: Tensor,
    groups: int,
) -> list[Tensor]:
    """Each sample's gradients of the three vectors and of the modulation, then each source's."""
    d_vectors, d_modulation, *d_sources = outputs = _backward_outputs(dy, x, skip)
    sums, channels = tile(x, reducing=True), len(weight)
    partials, slopes = per_channel(x, sums.chunks, 2, channels), per_channel(x, 2, channels)
    for source, part in sources(x, skip):
        tiling = tile(source, reducing=True)
        kernels.backward_partials[tiling.grid](
            *(dy[:, part], source, coefficients[..., part], partials[..., part]),
            *(sums.pixels, sums.chunks, channels),
            **tiling.constants,
        )
    kernels.backward_merge[groups, len(x)](
        *(partials, coefficients, weight, bias, modulation, slopes, d_vectors, d_modulation),
        *(0 if modulation is None else modulation.stride(0), sums.pixels, sums.chunks),
        **_merge_constants(channels, groups, sums.chunks),
    )
    for (source, part), d_source in zip(sources(x, skip), d_sources, strict=True):
        tiling = tile(source, reducing=False)
        kernels.backward_apply[tiling.grid](
            *(dy[:, part], source, coefficients[..., part], slopes[..., part], d_source),
            *(sums.pixels, channels),
            **tiling.constants,
        )
    return outputs


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:5], output[1])
    ctx.groups = inputs[8]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, dy: Tensor, _: None) -> tuple[Tensor | None, ...]:
    d_vectors, d_modulation, *d_sources = backward(
        channels_last(dy), *ctx.saved_tensors, ctx.groups
    )
    d_weight, d_bias, d_input_bias = d_vectors.sum(0).unbind()
    gradients = [d_sources[0], d_sources[-1], d_weight, d_bias, d_modulation, d_input_bias]
    return tuple(gradients[i] if needed else None for i, needed in enumerate(ctx.needs_input_grad))


merge.register_fake(_new_coefficients)
forward.register_fake(_forward_outputs)
backward.register_fake(_backward_outputs)
forward.register_autograd(_differentiate, setup_context=_save)
