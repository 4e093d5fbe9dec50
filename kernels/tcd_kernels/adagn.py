"""Adaptive group normalisation followed by SiLU."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tcd_kernels.backend import backend_for


def adagn(
    x: Tensor,
    groups: int,
    weight: Tensor,
    bias: Tensor,
    modulation: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """silu((group_norm(x) * weight + bias) * (1 + scale) + shift), in the dtype of `x`.

    `x` is (N, C, H, W), fastest in channels-last memory. `weight` and `bias` are (C,).
    `modulation` is (N, 2C), scale then shift, and may be a column slice of a wider matrix.
    Arithmetic is at least float32. Differentiable once in all four tensors.
    """
    if x.ndim != 4 or x.shape[1] % groups:
        raise ValueError(f"x must be (N, C, H, W) with C a multiple of {groups}, not {x.shape}")
    samples, channels = x.shape[:2]
    if weight.shape != (channels,) or bias.shape != (channels,):
        raise ValueError(f"weight and bias must be ({channels},)")
    if modulation is not None and modulation.shape != (samples, 2 * channels):
        raise ValueError(f"modulation must be ({samples}, {2 * channels}), not {modulation.shape}")
    if backend_for(x.device) == "reference":
        return adagn_reference(x, groups, weight, bias, modulation, eps)

    from tcd_kernels.fused.adagn import forward

    if modulation is not None and modulation.stride(1) != 1:
        modulation = modulation.contiguous()
    x = x.contiguous(memory_format=torch.channels_last)
    return forward(x, weight.contiguous(), bias.contiguous(), modulation, groups, eps)[0]


def adagn_reference(
    x: Tensor,
    groups: int,
    weight: Tensor,
    bias: Tensor,
    modulation: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`adagn` in plain PyTorch."""
    wide = torch.promote_types(x.dtype, torch.float32)
    y = F.group_norm(x.to(wide), groups, weight.to(wide), bias.to(wide), eps)
    if modulation is not None:
        scale, shift = modulation.to(wide)[:, :, None, None].chunk(2, dim=1)
        y = y * (1 + scale) + shift
    return F.silu(y).to(x.dtype)
