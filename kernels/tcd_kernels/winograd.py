"""A 3×3 convolution with the ops on either side of it fused into its transforms."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from tcd_kernels.adagn import Norm, adagn, split_norm, triton_arguments
from tcd_kernels.backend import backend_for
from tcd_kernels.cpu import winograd as cpu_winograd
from tcd_kernels.residual import Features

MIN_CHANNELS = 20  # In plus out. With fewer, the transforms cost more than the products save.


def winograd_suits(weight: Tensor, stride: int) -> bool:
    """Whether this is on a CPU and beats a direct convolution. On a GPU, time both to know."""
    shaped = weight.shape[2:] == (3, 3) and stride == 1 and sum(weight.shape[:2]) >= MIN_CHANNELS
    return shaped and backend_for(weight.device, weight.dtype) == "native"


def pack_winograd(weight: Tensor, upsample: bool, integers: bool = False) -> Tensor:
    """G w Gᵀ: (K, C, 3, 3) to (36, C, K), or 25 of those planes for an upsampled input.

    With `integers`, on a CPU, the products will be in 16-bit integers.
    """
    if backend_for(weight.device, weight.dtype) != "triton":
        return cpu_winograd.pack(weight, upsample, integers)

    from tcd_kernels.triton.winograd import pack

    return pack(weight, upsample)


def winograd_conv(
    x: Tensor | Features,
    weight: Tensor,
    norm: Norm | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    upsample: bool = False,
    tiles: int = 8,
) -> Features:
    """conv(upsample(adagn(x, *norm))) + bias + residual, padded to keep its size.

    Upsampling is nearest, by 2. `weight` is (K, C, 3, 3), or for inference its `pack_winograd`.
    The C++ version is float32, and differentiable once in every tensor. The Triton one takes a
    packed weight in the dtype of `x`, and has no gradients. Its programs take `tiles` tiles each,
    a power of two.
    """
    if weight.shape[2:] != (3, 3) and (weight.ndim, len(weight)) != (3, 25 if upsample else 36):
        raise ValueError(f"weight must be (K, C, 3, 3) or packed to match, not {weight.shape}")
    values = Features.of(x).values
    if backend_for(values.device, values.dtype) == "triton":
        return _on_triton(x, weight, norm, bias, residual, tiles)
    settings, inputs = split_norm(x, norm) if norm else (None, (values,))
    run = (
        cpu_winograd.Convolution.apply
        if torch.is_grad_enabled()
        else functools.partial(cpu_winograd.Convolution.forward, None)
    )
    return Features(*run(upsample, settings, weight, bias, residual, *inputs))


def _on_triton(
    x: Tensor | Features,
    packed: Tensor,
    norm: Norm | None,
    bias: Tensor | None,
    residual: Tensor | None,
    tiles: int,
) -> Features:
    from tcd_kernels.triton.adagn import merge
    from tcd_kernels.triton.tiling import channels_last
    from tcd_kernels.triton.winograd import convolve

    values, skip, coefficients = channels_last(Features.of(x).values), None, None
    if norm:
        values, skip, *_ = arguments = triton_arguments(*split_norm(x, norm))
        coefficients = merge(*arguments)
    channels = values.shape[1] + (0 if skip is None else skip.shape[1])
    if packed.ndim != 3 or packed.shape[1] != channels:
        raise ValueError(f"the weight must be packed for {channels} channels, not {packed.shape}")
    return Features(
        *convolve(values, packed, tiles, skip, coefficients, bias, channels_last(residual))
    )


def winograd_conv_reference(
    x: Tensor,
    weight: Tensor,
    norm: Norm | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    upsample: bool = False,
) -> Tensor:
    """`winograd_conv` with a direct convolution."""
    x = adagn(x, *norm) if norm else x
    y = F.conv2d(F.interpolate(x, scale_factor=2) if upsample else x, weight, bias, padding=1)
    return y if residual is None else y + residual
