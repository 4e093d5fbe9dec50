"""The reverse process with the same weights and noise. A CPU gets sizes that it can finish."""

import functools

import pytest
import torch

from bench.support import peer, runtimes
from bench.support.harness import DEVICE, GPU, OURS, case, time_by_kernel
from tcd_fast.evaluation.doctor import random_model
from tcd_fast.forecast.drawer import fast_drawer
from tcd_fast.forecast.sampler import Sampler
from tcd_fast.forecast.solvers import ddim, dpmpp
from tcd_fast.model.config import PRESETS
from tcd_fast.runtime.precision import relative_error

CHECKED_STEPS = 2
# Preset, patients, slices a patient, steps timed.
if GPU:
    CASES = [("paper", 1, 14, 250), ("paper", 4, 14, 50), ("paper", 32, 14, 10)]
else:  # The wide model gets as many slices as the sampler runs at once.
    CASES = [("paper", 1, 3, 2), ("tiny", 1, 14, 20), ("tiny", 32, 14, 2)]
PEERS = [peer.EAGER, peer.COMPILED, *(() if GPU else runtimes.RUNTIMES)]


def inputs(model, patients, slices):
    def random(seed, count, *shape):
        rows = (torch.Generator().manual_seed(1000 * seed + row) for row in range(count))
        return torch.stack([torch.randn(shape, generator=row) for row in rows]).to(DEVICE)

    images = random(0, patients * slices, 1 + model.coding.plane_count, *model.config.canvas)
    treatment = random(1, patients, model.code_size)
    return images[:, :1].contiguous(), images[:, 1:].contiguous(), treatment


def peer_network(model, implementation, slices=None):
    if implementation in runtimes.RUNTIMES:
        return runtimes.exported(peer.Peer(model), implementation, slices)
    network = peer.Peer(model).to(DEVICE)
    network.unet.to(torch.bfloat16 if GPU else torch.float32)
    return network.run_as(implementation)


@functools.cache
@torch.backends.cudnn.flags(enabled=True, benchmark=False)
def exact_first_slice(preset):
    model = random_model(PRESETS[preset])
    arguments = (tensor.double() for tensor in inputs(model, 1, 1))
    return peer.sample(peer.Peer(model).to(DEVICE, torch.float64), *arguments, CHECKED_STEPS)


@pytest.mark.parametrize(
    ("preset", "patients", "slices", "steps", "implementation"),
    [
        case(*sizes, name, slow=sizes[1] > (4 if name in (OURS, peer.EAGER) else 1))
        for sizes in CASES
        for name in (OURS, *PEERS)
    ],
)
def test_ddim(measure, preset, patients, slices, steps, implementation):
    model = random_model(PRESETS[preset])
    flops = peer.flops_per_slice(model) * patients * slices * steps
    if implementation != OURS:
        network = peer_network(model, implementation, slices)
    drawer = fast_drawer(model, DEVICE)
    noise, conditions, treatment = inputs(model, patients, slices)
    at_once = drawer.slabs  # The peers get the same batches.
    splits = (
        noise.split(at_once * slices),
        conditions.split(at_once * slices),
        treatment.split(at_once),
    )
    batches = list(zip(*splits, strict=True))

    def solve(batch, steps):
        if implementation == OURS:
            return drawer.sampler(*batch, ddim(steps))
        return peer.sample(network, *batch, steps)

    error = relative_error(solve(batches[0], CHECKED_STEPS)[:1], exact_first_slice(preset))
    assert error < (0.1 if GPU else 1e-4)
    figures = {"error": error, "flops": flops}
    if GPU and implementation == OURS and patients == 1:
        assert error < 0.02
        figures["split"] = time_by_kernel(lambda: Sampler(model)(*batches[0], ddim(1)))
    if len(batches) > 1:
        solve(batches[-1], CHECKED_STEPS)
    name = f"Sampling {preset}, {patients} × {slices} slices, {steps} DDIM steps"
    measure(
        name, implementation, lambda: [solve(b, steps) for b in batches], 3, warm=True, **figures
    )


@pytest.mark.parametrize("implementation", [OURS, peer.COMPILED])
def test_a_draw_of_equal_quality(measure, implementation):
    """50 steps of DPM-Solver++ against 250 of DDIM. bench/solvers.py measures how near they are."""
    preset = "paper" if GPU else "tiny"
    model = random_model(PRESETS[preset])
    arguments = inputs(model, 1, 14)
    if implementation == OURS:
        draw = functools.partial(fast_drawer(model, DEVICE).sampler, *arguments, dpmpp(50))
    else:
        draw = functools.partial(peer.sample, peer_network(model, implementation), *arguments, 250)
    assert draw().isfinite().all()
    measure(f"A draw of equal quality, {preset}, 1 patient", implementation, draw, 3, warm=True)
