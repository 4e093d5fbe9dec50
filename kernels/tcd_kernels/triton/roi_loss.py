"""The weighted L1 loss: one pass for the sums, one for the gradient, nothing kept between."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tcd_kernels.triton.tiling import OPTIONS

BLOCK = 2048


@triton.jit
def _load_block(
    prediction_ptr: tl.tensor,
    target_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    prediction = tl.load(prediction_ptr + offsets, inside, 0.0).to(tl.float32)
    target = tl.load(target_ptr + offsets, inside, 0.0).to(tl.float32)
    weights = tl.load(weights_ptr + offsets, inside, 0.0).to(tl.float32)
    return prediction - target, weights, offsets, inside


@triton.jit
def _partial_sums(
    prediction_ptr: tl.tensor,
    target_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    error, weights, _, _ = _load_block(prediction_ptr, target_ptr, weights_ptr, count, BLOCK)
    tl.store(sums_ptr + 2 * tl.program_id(0), tl.sum(weights * tl.abs(error)))
    tl.store(sums_ptr + 2 * tl.program_id(0) + 1, tl.sum(weights))


@triton.jit
def _gradient(
    prediction_ptr: tl.tensor,
    target_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    total_weight_ptr: tl.tensor,
    upstream_ptr: tl.tensor,
    gradient_ptr: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    error, weights, offsets, inside = _load_block(
        prediction_ptr, target_ptr, weights_ptr, count, BLOCK
    )
    sign = (error > 0).to(tl.float32) - (error < 0).to(tl.float32)
    factor = tl.load(upstream_ptr) / tl.load(total_weight_ptr)
    tl.store(gradient_ptr + offsets, factor * weights * sign, inside)


@torch.library.custom_op("tcd_kernels::roi_loss", mutates_args=())
def forward(prediction: Tensor, target: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The loss and the sum of the weights."""
    blocks = triton.cdiv(prediction.numel(), BLOCK)
    sums = prediction.new_empty((blocks, 2), dtype=torch.float32)
    _partial_sums[(blocks,)](
        prediction, target, weights, sums, prediction.numel(), BLOCK, **OPTIONS
    )
    total_error, total_weight = sums.sum(0).unbind()
    return total_error / total_weight, total_weight.clone()


@torch.library.custom_op("tcd_kernels::roi_loss_backward", mutates_args=())
def backward(
    upstream: Tensor, prediction: Tensor, target: Tensor, weights: Tensor, total_weight: Tensor
) -> Tensor:
    gradient = torch.empty_like(prediction)
    _gradient[(triton.cdiv(prediction.numel(), BLOCK),)](
        prediction,
        target,
        weights,
        total_weight,
        upstream,
        gradient,
        prediction.numel(),
        BLOCK,
        **OPTIONS,
    )
    return gradient


@forward.register_fake
def _forward_shapes(prediction: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    loss = prediction.new_empty((), dtype=torch.float32)
    return loss, torch.empty_like(loss)


@backward.register_fake
def _backward_shapes(upstream: Tensor, prediction: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(prediction)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, upstream: Tensor, _: None) -> tuple[Tensor, None, None]:
    return backward(upstream, *ctx.saved_tensors), None, None


forward.register_autograd(_differentiate, setup_context=_save)
