"""Runs the reverse process. On CUDA each step is one replay of a captured graph."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tcd_fast.forecast.solvers import Plan
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.runtime.graphs import Captures
from tcd_kernels import ddim_update

WINDOW = 50  # Steps whose modulation is computed in one product, ahead of their replays.
CPU_VALUES = 6 * 2**20  # In one activation: below the size at which malloc maps fresh pages.


class Step:
    """One denoising step at a fixed batch size.

    Everything that changes between steps, patients, solvers and step counts lives in these
    tensors, so one recording of `__call__` serves them all.
    """

    def __init__(self, model: Forecaster, x: Tensor, conditions: Tensor, patients: int) -> None:
        self.model = model
        # The state stays folded, as (N, H, W, C), for the whole solve.
        self.x = x.new_zeros(model.unet.fold(x).movedim(1, -1).shape)
        self.previous = torch.zeros_like(self.x)
        self.conditions = torch.zeros_like(model.unet.fold(conditions))
        self.table = x.new_zeros(WINDOW, 5)
        self.modulation = x.new_zeros(WINDOW, patients, model.unet.modulation.out_features)
        self.position = x.new_zeros(1, dtype=torch.int64)
        unet = model.config.unet
        widest = x.numel() * unet.widths[0] // unet.patch**2
        self.parts = min(math.ceil(widest / CPU_VALUES), len(x)) if x.device.type == "cpu" else 1

    def start(self, noise: Tensor, conditions: Tensor) -> None:
        self.x.copy_(self.model.unet.fold(noise).movedim(1, -1))
        self.previous.zero_()
        self.conditions.copy_(self.model.unet.fold(conditions))

    def load_window(self, timesteps: Tensor, table: Tensor, code: Tensor) -> None:
        self.table[: len(table)] = table
        self.modulation[: len(table)] = self.model.modulate(timesteps[:, None], code)
        self.position.zero_()

    def __call__(self) -> None:
        alpha = self.table.index_select(0, self.position)[:, 0]
        modulation = self.modulation.index_select(0, self.position)[0]
        modulation = (
            modulation[:, None].expand(-1, len(self.x) // len(modulation), -1).flatten(0, 1)
        )
        batch = (
            t.tensor_split(self.parts) for t in (self.x, self.previous, self.conditions, modulation)
        )
        for x, previous, conditions, rows in zip(*batch, strict=True):
            velocity = self.model.velocity(x.movedim(-1, 1), alpha, conditions, rows)
            ddim_update(x, velocity.movedim(1, -1), previous, self.table, self.position)
        self.position += 1


class Sampler:
    """Keeps one step, and with a `capturer` one graph, for each batch size it meets."""

    def __init__(self, model: Forecaster, capturer: Captures | None = None) -> None:
        self.model, self.capturer = model, capturer
        self._steps: dict[tuple[int, int], tuple[Step, Callable[[], object]]] = {}

    @torch.no_grad()
    def __call__(
        self,
        noise: Tensor,
        conditions: Tensor,
        code: Tensor,
        plan: Plan,
        on_step: Callable[[], None] = lambda: None,
    ) -> Tensor:
        """Solve from `noise`, (N, 1, *canvas). A plan of one step gives the expected image.

        `code` has a row for each patient, whose slices are consecutive and equally many.
        """
        key = len(noise), len(code)
        if key not in self._steps:
            step = Step(self.model, noise, conditions, len(code))
            self._steps[key] = step, self.capturer.capture(step) if self.capturer else step
        step, advance = self._steps[key]
        step.start(noise, conditions)
        windows = plan.timesteps.to(noise.device).split(WINDOW), plan.table.to(noise).split(WINDOW)
        for timesteps, table in zip(*windows, strict=True):
            step.load_window(timesteps, table, code)
            for _ in range(len(table)):
                advance()
                on_step()
        return self.model.unet.unfold(step.x.movedim(-1, 1)).clone()
