"""Adaptive group normalisation followed by SiLU."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tcd_kernels.backend import backend_for
from tcd_kernels.cpu.adagn import AdaGN, Inputs, Settings
from tcd_kernels.residual import Features


class Norm(NamedTuple):
    """The arguments of `adagn` after x."""

    groups: int
    weight: Tensor
    bias: Tensor
    modulation: Tensor | None = None
    input_bias: Tensor | None = None
    skip: Tensor | Features | None = None
    eps: float = 1e-5


def adagn(
    x: Tensor | Features,
    groups: int,
    weight: Tensor,
    bias: Tensor,
    modulation: Tensor | None = None,
    input_bias: Tensor | None = None,
    skip: Tensor | Features | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """silu((group_norm(h) * weight + bias) * (1 + scale) + shift), in the dtype of `x`.

    h = cat(x, skip) + input_bias is (N, C, H, W); the kernels never build it, and are fastest on
    channels-last memory. `weight`, `bias` and `input_bias` are (C,). `modulation` is (N, 2C),
    scale then shift, and may be a column slice of a wider matrix. Arithmetic is at least float32.
    Differentiable once in every tensor.
    """
    settings, inputs = split_norm(x, Norm(groups, weight, bias, modulation, input_bias, skip, eps))
    values, second = inputs[:2]
    backend = backend_for(values.device, values.dtype)
    if backend == "reference":
        return adagn_reference(values, groups, weight, bias, modulation, input_bias, second, eps)
    if backend == "native":
        return AdaGN.apply(settings, *inputs)

    from tcd_kernels.triton.adagn import forward

    return forward(*triton_arguments(settings, inputs))[0]


def adagn_reference(
    x: Tensor,
    groups: int,
    weight: Tensor,
    bias: Tensor,
    modulation: Tensor | None = None,
    input_bias: Tensor | None = None,
    skip: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`adagn` in plain PyTorch."""
    wide = torch.promote_types(x.dtype, torch.float32)
    h = (x if skip is None else torch.cat([x, skip], 1)).to(wide)
    if input_bias is not None:
        h = h + input_bias[:, None, None]
    y = F.group_norm(h, groups, weight.to(wide), bias.to(wide), eps)
    if modulation is not None:
        scale, shift = modulation.to(wide)[:, :, None, None].chunk(2, dim=1)
        y = y * (1 + scale) + shift
    return F.silu(y).to(x.dtype)


def split_norm(x: Tensor | Features, norm: Norm) -> tuple[Settings, Inputs]:
    """Checks the arguments, and parts those with gradients from the rest."""
    values, moments = Features.of(x)
    skip, skip_moments = (None, None) if norm.skip is None else Features.of(norm.skip)
    _check(values, norm.groups, [norm.weight, norm.bias, norm.input_bias], norm.modulation, skip)
    settings = norm.groups, norm.eps, moments, skip_moments
    return settings, (values, skip, norm.weight, norm.bias, norm.modulation, norm.input_bias)


def triton_arguments(settings: Settings, inputs: Inputs) -> tuple[Any, ...]:
    """The result of `split_norm`, in the order and the layouts that the Triton ops take."""
    from tcd_kernels.triton.tiling import channels_last

    x, skip, weight, bias, modulation, input_bias = inputs
    if modulation is not None and modulation.stride(1) != 1:
        modulation = modulation.contiguous()
    input_bias = None if input_bias is None else input_bias.contiguous()
    parameters = weight.contiguous(), bias.contiguous(), modulation, input_bias
    return channels_last(x), channels_last(skip), *parameters, *settings[2:], *settings[:2]


def _check(
    x: Tensor,
    groups: int,
    vectors: list[Tensor | None],
    modulation: Tensor | None,
    skip: Tensor | None,
) -> None:
    if x.ndim != 4:
        raise ValueError(f"x must be (N, C, H, W), not {x.shape}")
    samples, channels = x.shape[:2]
    if skip is not None:
        if (len(skip), skip.shape[2:]) != (samples, x.shape[2:]):
            raise ValueError(f"skip must be like x but for its channels, not {skip.shape}")
        channels += skip.shape[1]
    if channels % groups:
        raise ValueError(f"the {channels} channels must be a multiple of the {groups} groups")
    if any(vector is not None and vector.shape != (channels,) for vector in vectors):
        raise ValueError(f"weight, bias and input_bias must be ({channels},)")
    if modulation is not None and modulation.shape != (samples, 2 * channels):
        raise ValueError(f"modulation must be ({samples}, {2 * channels}), not {modulation.shape}")
