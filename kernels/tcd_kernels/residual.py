"""A convolution's bias and a residual, added in the pass that measures them for the next norm."""

from typing import NamedTuple

from torch import Tensor

from tcd_kernels.backend import backend_for
from tcd_kernels.cpu.residual import ResidualAdd


class Features(NamedTuple):
    """Activations, with per-channel statistics that spare `adagn` a pass over them."""

    values: Tensor  # (N, C, H, W). Not to be changed in place.
    moments: Tensor | None = None  # Opaque; the reference backend keeps none.

    @staticmethod
    def of(x: "Tensor | Features") -> "Features":
        return x if isinstance(x, Features) else Features(x)


def residual_add(x: Tensor, bias: Tensor, residual: Tensor | None = None) -> Features:
    """x + bias + residual in the dtype of `x`, which is (N, C, H, W). `bias` is (C,)."""
    if x.ndim != 4 or bias.shape != x.shape[1:2]:
        raise ValueError(f"x must be (N, C, H, W) and bias (C,), not {x.shape} and {bias.shape}")
    if residual is not None and residual.shape != x.shape:
        raise ValueError(f"residual must be {x.shape}, not {residual.shape}")
    backend = backend_for(x.device, x.dtype)
    if backend == "reference":
        return residual_add_reference(x, bias, residual)
    if backend == "native":
        return Features(*ResidualAdd.apply(x, bias, residual))

    from tcd_kernels.triton.residual import forward
    from tcd_kernels.triton.tiling import channels_last

    return Features(*forward(channels_last(x), bias.contiguous(), channels_last(residual)))


def residual_add_reference(x: Tensor, bias: Tensor, residual: Tensor | None = None) -> Features:
    """`residual_add` in plain PyTorch."""
    total = x + bias[:, None, None]
    if residual is not None:
        total += residual
    return Features(total.to(x.dtype))
