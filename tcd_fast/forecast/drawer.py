"""Runs the diffusion model on whole slabs, as many at once as the device holds."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tcd_fast.forecast.sampler import Sampler
from tcd_fast.forecast.solvers import Plan, ddim
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.runtime.device import sampling_dtype
from tcd_fast.runtime.forks import ProcessLock
from tcd_fast.runtime.graphs import Captures, capturer_for

MAX_SLABS = 16  # Keeps every tensor of the paper's model within 32-bit indices.
MEMORY_SHARE = 0.4  # Of what is free. The rest is for cuDNN, fragmentation and a last short batch.

OnStep = Callable[[int], None]  # Is called with the number of slabs that a network has just run.


class Job(NamedTuple):
    """One slab to draw. Its noise is its own, so it never depends on the rest of a batch."""

    planes: Tensor  # (14, K, 109, 91): see `Coding`.
    code: Tensor
    noise: torch.Generator
    finish: Callable[[Image], Image]  # Is applied to the result.


class Drawer:
    def __init__(self, model: Forecaster, capturer: Captures | None = None, slabs: int = 1) -> None:
        self.model, self.sampler = model, Sampler(model, capturer)
        self.slabs = slabs  # How many go through the network at once.
        self.turn = ProcessLock()  # The sampler keeps its state in tensors of its own.

    def __call__(
        self, jobs: Iterable[Job], plan: Plan, on_step: OnStep = lambda slabs: None
    ) -> Iterator[Image]:
        """Takes jobs only as their images are asked for."""
        remaining = iter(jobs)
        while batch := list(itertools.islice(remaining, self.slabs)):
            with self.turn:
                images = self._solve(batch, plan, on_step)
            yield from (job.finish(image) for job, image in zip(batch, images, strict=True))

    @torch.no_grad()
    def _solve(self, jobs: list[Job], plan: Plan, on_step: OnStep) -> Image:
        coding, shape = self.model.coding, (grid.SLICES, 1, *self.model.config.canvas)
        planes = torch.cat([job.planes for job in jobs])
        noise = torch.cat(
            [
                coding.shape_noise(torch.randn(shape, generator=job.noise).to(planes), job.code)
                for job in jobs
            ]
        )
        inputs = noise, coding.conditions(planes), torch.stack([job.code for job in jobs])
        encoded = self.sampler(*inputs, plan, lambda: on_step(len(jobs)))
        return coding.decode(encoded, planes)[:, 0].unflatten(0, (len(jobs), -1)).cpu().numpy()


def fast_drawer(model: Forecaster, device: torch.device, slabs: int | None = None) -> Drawer:
    """Takes over `model`: moves it to `device` and casts it for sampling."""
    for unet in model.place(device).unets():
        unet.freeze(sampling_dtype(device) if unet is model.unet else torch.float32)
    slabs = slabs or (_fit_to_memory(model, device) if device.type == "cuda" else 1)
    return Drawer(model, capturer_for(device), slabs)


def slabs_that_fit(free_bytes: int, slab_bytes: int) -> int:
    return min(max(int(MEMORY_SHARE * free_bytes / slab_bytes), 1), MAX_SLABS)


def _fit_to_memory(model: Forecaster, device: torch.device) -> int:
    """Measures half a slab: at a size run later, cuDNN would keep its untuned choice."""
    before = torch.cuda.memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    images = model.levels.new_zeros(
        grid.SLICES // 2, 1 + model.coding.plane_count, *model.config.canvas
    )
    Sampler(model)(images[:, :1], images[:, 1:], images.new_zeros(1, model.code_size), ddim(1))
    peak = torch.cuda.max_memory_allocated(device) - before
    torch.cuda.empty_cache()
    return slabs_that_fit(torch.cuda.mem_get_info()[0], 2 * peak)
