"""One optimiser step. Peak memory is what the step holds beyond weights, moments and data."""

import functools

import numpy as np
import pytest
import torch

from bench.support import compiling, peer
from bench.support.harness import DEVICE, GPU, OURS, Entry, case, group_name, groups
from bench.support.inputs import training_batch
from tcd_fast.cohort.readings import Readings
from tcd_fast.cohort.visits import as_history
from tcd_fast.evaluation.doctor import random_model
from tcd_fast.model.config import PRESETS
from tcd_fast.runtime.graphs import capturer_for
from tcd_fast.runtime.precision import relative_error
from tcd_fast.simulator.example import example_patient
from tcd_fast.training.diffusion import DiffusionStage
from tcd_fast.training.progression import fit_progression
from tcd_fast.training.residuals import Residuals
from tcd_fast.training.slices import Slices

CASES = [("paper", 16)] if GPU else [case("paper", 1, slow=True), ("tiny", 16)]
REPEATS = 10 if GPU else 1


def our_trainer(model):
    visit, doses = example_patient()
    patients = [as_history({0: visit, 365: visit}, doses, {}, np.float16)] * 8
    if model.config.has_two_levels:
        readings = list(map(Readings.of, patients))
        model.progression = fit_progression(readings, iterations=0)
        data = Residuals(model, patients, readings)
    else:
        data = Slices(model, patients)
    return DiffusionStage(model, data, 1000, capturer_for(DEVICE))


@functools.cache
@torch.backends.cudnn.flags(enabled=True, benchmark=False)
def exact_gradient(preset, size):
    """One slice at a time, which takes 2 GB where the whole batch would take 29."""
    model = random_model(PRESETS[preset])
    exact = peer.Peer(model).to(DEVICE, torch.float64).requires_grad_(False)
    stem = exact.unet.conv_in.weight.requires_grad_()
    wide = [t.double() if t.is_floating_point() else t for t in training_batch(model, size)]
    for one in zip(*(tensor.split(1) for tensor in wide), strict=True):
        (peer.loss(exact, *one) * one[-1].sum() / wide[-1].sum()).backward()
    return stem.grad


def gradient_error(network, stem, inputs, exact):
    """Of the first layer's weights, which every other layer's backward pass feeds."""
    peer.loss(network, *inputs).backward()
    error = relative_error(stem.weight.grad, exact)
    network.zero_grad()
    return error


def entry(preset, size, implementation):
    model = random_model(PRESETS[preset].updated({"training": {"batch_size": size}}))
    figures = {"flops": 3 * size * peer.flops_per_slice(model)}
    exact, inputs = exact_gradient(preset, size), training_batch(model, size)
    if implementation == OURS:
        model.place(DEVICE)
        figures["error"] = gradient_error(model, model.unet.stem, inputs, exact)
        trainer = our_trainer(model)
        step = functools.partial(trainer.step, 100)

        def uncaptured():
            trainer.capturer = None
            step()

    else:
        if implementation == peer.COMPILED:
            compiling.wait_for("training")
        network = peer.Peer(model).to(DEVICE).run_as(implementation)
        figures["error"] = gradient_error(network, network.unet.conv_in, inputs, exact)
        step = peer.training_step(network, inputs)
        # A replayed graph allocates nothing, so its peak cannot be read.
        uncaptured = None if GPU and implementation == peer.COMPILED else step
    if not figures["error"] < (0.2 if GPU or "autocast" in implementation else 0.01):
        assert peer.COMPILED in implementation
        implementation += " (wrong gradients)"  # The compiler's fault: shown, and still timed.
    step(), step()
    return Entry(implementation, step, figures, uncaptured, step)


@pytest.mark.parametrize("group", groups([OURS, *peer.PYTORCH]), ids=group_name)
@pytest.mark.parametrize(("preset", "size"), CASES)
def test_step(race, preset, size, group):
    rounds, repeats = (15, 3) if preset == "tiny" else (3, REPEATS)
    entries = [entry(preset, size, name) for name in group]
    race(f"Training {preset}, batch {size}", entries, rounds, repeats)
