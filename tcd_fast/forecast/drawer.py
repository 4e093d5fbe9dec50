"""Runs the diffusion model on whole slabs, as many at once as the device holds."""

import copy
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from tcd_fast.choices import Precision
from tcd_fast.forecast.sampler import Sampler
from tcd_fast.forecast.solvers import Plan, ddim
from tcd_fast.forecast.tuning import freeze_fastest
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.unet import UNet
from tcd_fast.runtime.forks import ProcessLock
from tcd_fast.runtime.graphs import Captures, capturer_for
from tcd_fast.runtime.precision import dtype_name, frozen_dtype, wide_dtype, without_tf32
from tcd_kernels import backend_for

log = logging.getLogger(__name__)

MAX_SLABS = 16  # Keeps every tensor of the paper's model within 32-bit indices.
# Of what is free, for the largest batch. The graphs of the smaller ones may take as much again, and
# so may the run that comes before a capture.
MEMORY_SHARE = 0.25

OnStep = Callable[[int], None]  # Is called with the number of slabs that a network has just run.


class Job(NamedTuple):
    """One slab to draw. Its noise is its own, so it never depends on the rest of a batch."""

    planes: Tensor  # (14, K, 109, 91): see `Coding`.
    code: Tensor
    noise: torch.Generator
    finish: Callable[[Image], Image]  # Is applied to the result.


class Drawer:
    """`widen` puts the model in a wider dtype, once, if its results are not finite."""

    def __init__(
        self,
        model: Forecaster,
        capturer: Captures | None = None,
        slabs: int = 1,
        widen: Callable[[], None] | None = None,
    ) -> None:
        self._widen = widen
        self.model, self.sampler = model, Sampler(model, capturer)
        self.slabs = slabs  # How many go through the network at once.
        self._lock = ProcessLock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One thread at a time runs the networks, since the sampler keeps state of its own."""
        with self._lock, without_tf32() if self.model.levels.is_cuda else nullcontext():
            yield

    def __call__(
        self, jobs: Iterable[Job], plan: Plan, on_step: OnStep = lambda slabs: None
    ) -> Iterator[Image]:
        """Takes jobs only as their images are asked for."""
        remaining = iter(jobs)
        while batch := list(itertools.islice(remaining, self.slabs)):
            with self.turn():
                images = [
                    image
                    for part in _in_powers_of_two(batch)
                    for image in self._solve(part, plan, on_step)
                ]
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
        if self._widen and not encoded.isfinite().all() and planes.isfinite().all():
            self._widen()
            self._widen, self.sampler = None, Sampler(self.model, capturer_for(planes.device))
            encoded = self.sampler(*inputs, plan)
        return coding.decode(encoded, planes)[:, 0].unflatten(0, (len(jobs), -1)).cpu().numpy()


def fast_drawer(
    model: Forecaster,
    device: torch.device,
    slabs: int | None = None,
    precision: str = Precision.fast,
) -> Drawer:
    """Takes over `model`: moves it to `device` and casts it for sampling."""
    dtype, widen = frozen_dtype(device, precision), None
    if dtype == torch.float16:
        widen = functools.partial(_widen, model, copy.deepcopy(model.unet).cpu(), device)
    _freeze(model, device, dtype)
    slabs = slabs or (_fit_to_memory(model, device) if device.type == "cuda" else 1)
    return Drawer(model, capturer_for(device), slabs, widen)


def slabs_that_fit(free_bytes: int, slab_bytes: int) -> int:
    most = min(max(int(MEMORY_SHARE * free_bytes / slab_bytes), 1), MAX_SLABS)
    return _power_of_two_within(most)


def _in_powers_of_two(jobs: list[Job]) -> Iterator[list[Job]]:
    """Each batch size has a graph that keeps its memory, so there are few sizes."""
    while jobs:
        count = _power_of_two_within(len(jobs))
        yield jobs[:count]
        jobs = jobs[count:]


def _power_of_two_within(count: int) -> int:
    return 2 ** (count.bit_length() - 1)


def _freeze(model: Forecaster, device: torch.device, dtype: torch.dtype) -> None:
    model.place(device)
    if device.type == "cuda" and dtype.itemsize == 2 and backend_for(device) == "triton":
        freeze_fastest(model, dtype)
    for unet in model.unets():
        unet.freeze(dtype if unet is model.unet else torch.float32)


def _widen(model: Forecaster, unfrozen: UNet, device: torch.device) -> None:
    dtype = wide_dtype(device)
    log.warning("This model overflows float16, so sampling goes on in %s.", dtype_name(dtype))
    model.unet = unfrozen
    _freeze(model, device, dtype)


def _fit_to_memory(model: Forecaster, device: torch.device) -> int:
    """Measures half a slab: at a size run later, cuDNN would keep its untuned choice."""
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved(device)
    torch.cuda.reset_peak_memory_stats(device)
    images = model.levels.new_zeros(
        grid.SLICES // 2, 1 + model.coding.plane_count, *model.config.canvas
    )
    Sampler(model)(images[:, :1], images[:, 1:], images.new_zeros(1, model.code_size), ddim(1))
    peak = max(torch.cuda.max_memory_reserved(device) - before, 1)
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    allowed = torch.cuda.get_per_process_memory_fraction(device) * total - before
    return slabs_that_fit(int(min(free, allowed)), 2 * peak)
