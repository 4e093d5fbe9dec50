"""Which timesteps a sampler visits, and the coefficients of each update."""

import torch
from torch import Tensor

from tcd_fast.limits import TIMESTEPS
from tcd_fast.model.schedule import noise_levels


def trailing_timesteps(steps: int) -> Tensor:
    """Evenly spaced from the last timestep down, so that the first step is at zero SNR."""
    if not 1 <= steps <= TIMESTEPS:
        raise ValueError(f"steps must be from 1 to {TIMESTEPS}, not {steps}")
    return (torch.arange(steps, 0, -1, dtype=torch.float64) * TIMESTEPS / steps).round().long() - 1


def ddim_table(timesteps: Tensor) -> Tensor:
    """Rows (α, σ, α', σ') for `ddim_update`, in float64. The last one ends at the clean image."""
    levels = noise_levels()[timesteps]
    return torch.cat([levels, torch.cat([levels[1:], levels.new_tensor([[1, 0]])])], 1)
