"""The DDIM update in one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tcd_kernels.triton.tiling import OPTIONS

BLOCK = 1024


@triton.jit
def _update(
    x_ptr: tl.tensor,
    v_ptr: tl.tensor,
    previous_ptr: tl.tensor,
    table_ptr: tl.tensor,
    step_ptr: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = table_ptr + 5 * tl.load(step_ptr)
    alpha, sigma = tl.load(row), tl.load(row + 1)
    next_alpha, next_sigma = tl.load(row + 2), tl.load(row + 3)
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    x = tl.load(x_ptr + offsets, inside)
    v = tl.load(v_ptr + offsets, inside).to(tl.float32)
    clean, noise = alpha * x - sigma * v, sigma * x + alpha * v
    correction = tl.load(row + 4) * (clean - tl.load(previous_ptr + offsets, inside))
    tl.store(x_ptr + offsets, next_alpha * clean + next_sigma * noise + correction, inside)
    tl.store(previous_ptr + offsets, clean, inside)


@torch.library.custom_op("tcd_kernels::ddim_update", mutates_args=("x", "previous"))
def update(x: Tensor, v: Tensor, previous: Tensor, table: Tensor, step: Tensor) -> None:
    _update[(triton.cdiv(x.numel(), BLOCK),)](
        x, v, previous, table, step, x.numel(), BLOCK, **OPTIONS
    )
