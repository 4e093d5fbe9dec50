"""The reverse process with the same weights and noise. A CPU gets sizes that it can finish."""

import functools

import pytest
import torch

from bench.support import compiling, peer, runtimes
from bench.support.harness import DEVICE, GPU, OURS, Entry, case, group_name, groups
from bench.support.inputs import sampling_inputs
from tcd_fast.evaluation.doctor import random_model
from tcd_fast.forecast.drawer import fast_drawer
from tcd_fast.forecast.solvers import SOLVERS
from tcd_fast.model.config import PRESETS
from tcd_fast.runtime.precision import relative_error

EXACT = f"{OURS}, float32"
# A preset and its slices at once; then the solver and the steps of each run that is timed.
if GPU:
    CASES = {("paper", 14): [("ddim", 250), ("dpmpp", 50)], ("paper", 56): [("ddim", 50)]}
    IMPLEMENTATIONS = [OURS, *peer.PYTORCH]
else:  # The wide model gets as many slices as the sampler runs at once.
    CASES = {("paper", 3): [("ddim", 1)], ("base", 14): [("dpmpp", 4), ("ddim", 250)]}
    IMPLEMENTATIONS = [OURS, EXACT, *peer.PYTORCH, *runtimes.RUNTIMES]
# The most that one evaluation may be off by. 8 bits need only be recognisable.
LIMITS = {OURS: 5e-3, EXACT: 1e-4, runtimes.EIGHT_BITS: 1}
PEER_LIMIT = 0.1

weights = functools.cache(lambda preset: random_model(PRESETS[preset]))


@functools.lru_cache(1 if GPU else len(IMPLEMENTATIONS))
def sampler(preset, slices, implementation):
    """A function of the inputs, the steps and the solver."""
    if implementation in (OURS, EXACT):
        precision = "fast" if implementation == OURS else "float32"
        ours = fast_drawer(random_model(PRESETS[preset]), DEVICE, precision=precision).sampler
        return lambda *inputs, steps, solver: ours(*inputs, SOLVERS[solver](steps))
    if implementation in runtimes.RUNTIMES:
        network = runtimes.exported(weights(preset), implementation, slices)
    else:
        if peer.PYTORCH[implementation].compiled:
            compiling.wait_for("sampling")
        network = peer.for_sampling(weights(preset), implementation)
    return functools.partial(peer.sample, network)


@functools.cache
@torch.backends.cudnn.flags(enabled=True, benchmark=False)
def exact_first_slice(preset):
    """One step from zero SNR gives minus the network's output."""
    model = weights(preset)
    arguments = (tensor.double() for tensor in sampling_inputs(model, 1, 1))
    return peer.sample(peer.Peer(model).to(DEVICE, torch.float64), *arguments, 1)


def entry(preset, slices, implementation, solver, steps):
    model, patients = weights(preset), max(slices // 14, 1)
    inputs = sampling_inputs(model, patients, slices // patients)
    solve = functools.partial(sampler(preset, slices, implementation), *inputs, solver=solver)
    error = relative_error(solve(steps=1, solver="ddim")[:1], exact_first_slice(preset))
    assert error < LIMITS.get(implementation, PEER_LIMIT)
    if steps > 1:
        solve(steps=4)
    figures = {"error": error, "flops": peer.flops_per_slice(model) * slices * steps}
    split = functools.partial(solve, steps=10) if steps == 250 else None
    return Entry(implementation, functools.partial(solve, steps=steps), figures, split=split)


@pytest.mark.parametrize(
    ("preset", "slices", "group", "solver", "steps"),
    [
        case(*size, group, *run, slow=size[1] > 14 or (run[1] != 4 and not GPU))
        for size, runs in CASES.items()
        for group in groups(IMPLEMENTATIONS)
        for run in runs
    ],
    ids=group_name,
)
def test_sampling(race, preset, slices, group, solver, steps):
    entries = [entry(preset, slices, name, solver, steps) for name in group]
    if (preset, steps) == ("base", 250):
        default = entry(preset, slices, OURS, "dpmpp", 4)
        entries.append(default._replace(implementation=f"{OURS}, its default 4 steps"))
    rounds, repeats = (15, 3) if steps == 4 else (3, 1)
    race(f"Sampling {preset}, {slices} slices, {steps} of {solver}", entries, rounds, repeats)
