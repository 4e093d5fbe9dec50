"""Which timesteps a sampler visits, and the rows of coefficients that `ddim_update` takes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tcd_fast.choices import TIMESTEPS, Solver
from tcd_fast.model.schedule import noise_levels

END_WEIGHT = 0.6  # The first and last steps are this much shorter than even ones.


class Plan(NamedTuple):
    timesteps: Tensor  # (steps,) int64, falling from the one at zero SNR.
    table: Tensor  # (steps, 5) float64: α, σ, α', σ', k. The last row ends at the clean image.


def ddim(steps: int) -> Plan:
    """Evenly spaced from the last timestep down ("trailing")."""
    return first_order((_remaining(steps) * TIMESTEPS / steps).round().long() - 1)


def dpmpp(steps: int) -> Plan:
    """DPM-Solver++(2M), with shorter steps at both ends, where log SNR changes fastest."""
    remaining = _remaining(steps)
    turn = math.tau * remaining / steps
    spare = (TIMESTEPS - steps) * (turn - END_WEIGHT * turn.sin()) / math.tau
    return second_order((remaining + spare).round().long() - 1)


def first_order(timesteps: Tensor) -> Plan:
    levels = noise_levels()[timesteps]
    following = torch.cat([levels[1:], levels.new_tensor([[1, 0]])])
    return Plan(timesteps, torch.cat([levels, following, levels.new_zeros(len(levels), 1)], 1))


def second_order(timesteps: Tensor) -> Plan:
    """k = (α' − σ' α / σ) h / 2 h₋₁, where h is a step's gain in log(α / σ).

    The first and the last h are infinite, so the first two steps and the last stay first-order.
    """
    plan = first_order(timesteps)
    alpha, sigma, next_alpha, next_sigma, k = plan.table.T
    h = (next_alpha / next_sigma).log() - (alpha / sigma).log()
    k[2:-1] = (next_alpha - next_sigma * alpha / sigma)[2:-1] * h[2:-1] / (2 * h[1:-2])
    return plan


def keeping_variance(plan: Plan) -> Plan:
    """The same plan for data that is close to the forward process's own noise.

    Such data has no velocity, and its exact solution stands still, but each step of a solver would
    shrink it by g = α'α + σ'σ + k (α − α₋₁). Dividing by g lets few steps keep a draw's noise.
    """
    if len(plan.table) == 1:  # One step gives the expected image.
        return plan
    alpha, sigma, next_alpha, next_sigma, k = plan.table.T
    earlier = torch.cat([alpha.new_zeros(1), alpha[:-1]])
    kept = next_alpha * alpha + next_sigma * sigma + k * (alpha - earlier)
    return Plan(
        plan.timesteps, torch.cat([plan.table[:, :2], plan.table[:, 2:] / kept[:, None]], 1)
    )


def _remaining(steps: int) -> Tensor:
    if not 1 <= steps <= TIMESTEPS:
        raise ValueError(f"steps must be from 1 to {TIMESTEPS}, not {steps}")
    return torch.arange(steps, 0, -1, dtype=torch.float64)


SOLVERS: dict[str, Callable[[int], Plan]] = {Solver.ddim: ddim, Solver.dpmpp: dpmpp}
