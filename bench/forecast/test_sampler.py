"""The reverse process with the same weights and noise. A CPU gets sizes that it can finish."""

import functools

import pytest
import torch

from bench.support import compiling, peer, runtimes
from bench.support.harness import DEVICE, GPU, OURS, case
from bench.support.inputs import sampling_inputs
from tcd_fast.evaluation.doctor import random_model
from tcd_fast.forecast.drawer import fast_drawer
from tcd_fast.forecast.solvers import SOLVERS
from tcd_fast.model.config import PRESETS
from tcd_fast.runtime.precision import relative_error

CHECKED_STEPS = 2
# Preset, patients, slices a patient, solver, steps timed.
if GPU:
    CASES = [
        ("paper", 1, 14, "ddim", 250),
        ("paper", 1, 14, "dpmpp", 50),
        ("paper", 4, 14, "ddim", 50),
    ]
    PEERS = [peer.EAGER, peer.CHANNELS_LAST, peer.COMPILED]
else:  # The wide model gets as many slices as the sampler runs at once.
    CASES = [("paper", 1, 3, "ddim", 2), ("tiny", 1, 14, "ddim", 20), ("tiny", 32, 14, "ddim", 2)]
    PEERS = [peer.EAGER, peer.COMPILED, *runtimes.RUNTIMES]

weights = functools.cache(lambda preset: random_model(PRESETS[preset]))


@functools.cache
def our_sampler(preset):
    drawer = fast_drawer(random_model(PRESETS[preset]), DEVICE)
    return lambda *inputs, steps, solver: drawer.sampler(*inputs, SOLVERS[solver](steps))


@functools.cache
def peer_sampler(preset, implementation, slices):
    if implementation in runtimes.RUNTIMES:
        network = runtimes.exported(peer.Peer(weights(preset)), implementation, slices)
    else:
        if implementation == peer.COMPILED:
            compiling.wait_for("sampling")
        dtype = torch.bfloat16 if GPU else torch.float32
        network = peer.for_sampling(weights(preset), implementation, dtype)
    return functools.partial(peer.sample, network)


@functools.cache
@torch.backends.cudnn.flags(enabled=True, benchmark=False)
def exact_first_slice(preset):
    model = weights(preset)
    arguments = (tensor.double() for tensor in sampling_inputs(model, 1, 1))
    return peer.sample(peer.Peer(model).to(DEVICE, torch.float64), *arguments, CHECKED_STEPS)


@pytest.mark.parametrize(
    ("preset", "patients", "slices", "solver", "steps", "implementation"),
    [case(*sizes, name, slow=sizes[1] > 1) for sizes in CASES for name in (OURS, *PEERS)],
)
def test_sampling(measure, preset, patients, slices, solver, steps, implementation):
    """A GPU takes all the patients at once, and a CPU one after another."""
    at_once, model = patients if GPU else 1, weights(preset)
    noise, conditions, code = sampling_inputs(model, patients, slices)
    splits = noise.split(at_once * slices), conditions.split(at_once * slices), code.split(at_once)
    batches, ours = list(zip(*splits, strict=True)), implementation == OURS
    solve = our_sampler(preset) if ours else peer_sampler(preset, implementation, slices)

    checked = solve(*batches[0], steps=CHECKED_STEPS, solver="ddim")
    error = relative_error(checked[:1], exact_first_slice(preset))
    assert error < ((0.02 if ours else 0.1) if GPU else 1e-4)
    flops = peer.flops_per_slice(model) * patients * slices * steps
    figures = {"error": error, "flops": flops}
    solve(*batches[0], steps=4, solver=solver)

    def work():
        for batch in batches:
            solve(*batch, steps=steps, solver=solver)

    profiled = GPU and steps == 250 and implementation in (OURS, peer.COMPILED)
    split = functools.partial(solve, *batches[0], steps=10, solver=solver) if profiled else None
    name = f"Sampling {preset}, {patients} × {slices} slices, {steps} {solver} steps"
    measure(name, implementation, work, 3, warm=True, split=split, **figures)
