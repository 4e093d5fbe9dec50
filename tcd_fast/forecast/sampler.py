"""Runs the reverse process. On CUDA each step is one replay of a captured graph."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from tcd_fast.forecast.solvers import ddim_table, trailing_timesteps
from tcd_fast.limits import TIMESTEPS
from tcd_fast.model.forecaster import Forecaster
from tcd_kernels import ddim_update


class Captures(Protocol):
    def capture(self, work: Callable[[], object]) -> Callable[[], object]: ...


class Step:
    """One denoising step at a fixed batch size.

    Everything that changes between steps, patients and step counts lives in these tensors, so one
    recording of `__call__` serves them all.
    """

    def __init__(self, model: Forecaster, x: Tensor, conditions: Tensor, treatment: Tensor) -> None:
        self.model = model
        self.x = torch.zeros_like(x, memory_format=torch.contiguous_format)
        self.conditions, self.treatment = torch.zeros_like(conditions), torch.zeros_like(treatment)
        self.table = x.new_zeros(TIMESTEPS, 4)
        self.timesteps = x.new_zeros(TIMESTEPS, dtype=torch.int64)
        self.position = x.new_zeros(1, dtype=torch.int64)

    def load(self, noise: Tensor, conditions: Tensor, treatment: Tensor, steps: int) -> None:
        timesteps = trailing_timesteps(steps)
        self.timesteps[:steps].copy_(timesteps)
        self.table[:steps].copy_(ddim_table(timesteps))
        self.position.zero_()
        self.x.copy_(noise)
        self.conditions.copy_(conditions)
        self.treatment.copy_(treatment)

    def __call__(self) -> None:
        timesteps = self.timesteps.index_select(0, self.position).expand(len(self.x))
        velocity = self.model(self.x, timesteps, self.conditions, self.treatment)
        ddim_update(self.x, velocity, self.table, self.position)
        self.position += 1


class Sampler:
    """Keeps one step, and with a `capturer` one graph, for each batch size it meets."""

    def __init__(self, model: Forecaster, capturer: Captures | None = None) -> None:
        self.model, self.capturer = model, capturer
        self._steps: dict[int, tuple[Step, Callable[[], object]]] = {}

    @torch.no_grad()
    def __call__(
        self,
        noise: Tensor,
        conditions: Tensor,
        treatment: Tensor,
        steps: int,
        on_step: Callable[[], None] = lambda: None,
    ) -> Tensor:
        """Deterministic DDIM from `noise`, (N, 1, *canvas). One step gives the expected image."""
        if len(noise) not in self._steps:
            step = Step(self.model, noise, conditions, treatment)
            self._steps[len(noise)] = step, self.capturer.capture(step) if self.capturer else step
        step, advance = self._steps[len(noise)]
        step.load(noise, conditions, treatment, steps)
        for _ in range(steps):
            advance()
            on_step()
        return step.x.clone()
