"""One deterministic DDIM step from a predicted velocity."""

import torch
from torch import Tensor

from tcd_kernels.backend import backend_for


def ddim_update(x: Tensor, v: Tensor, table: Tensor, step: Tensor) -> None:
    """Move `x` in place to the next noise level.

    Row `step` of `table` is (α, σ, α', σ'): this level's signal and noise, then the next's.

        clean = α x − σ v;   noise = σ x + α v;   x ← α' clean + σ' noise

    `x` is contiguous and at least float32, since 16-bit state drifts; `v` has its shape and any
    float dtype. `step` is a one-element int64 tensor, read on the device, so that a captured
    call serves every step. The caller keeps it inside the table.
    """
    if x.shape != v.shape or not x.is_contiguous() or x.dtype.itemsize < 4:
        raise ValueError("x must be contiguous, at least float32, and have the shape of v")
    if table.shape[1:] != (4,) or step.shape != (1,) or step.dtype != torch.int64:
        raise ValueError("table must be (steps, 4) and step a one-element int64 tensor")
    if backend_for(x.device) == "reference":
        return ddim_update_reference(x, v, table, step)

    from tcd_kernels.fused.ddim import update

    update(x, v.contiguous(), table.contiguous(), step)


def ddim_update_reference(x: Tensor, v: Tensor, table: Tensor, step: Tensor) -> None:
    """`ddim_update` in plain PyTorch."""
    alpha, sigma, next_alpha, next_sigma = table.index_select(0, step)[0].unbind()
    v = v.to(x.dtype)
    clean, noise = alpha * x - sigma * v, sigma * x + alpha * v
    x.copy_(next_alpha * clean + next_sigma * noise)
