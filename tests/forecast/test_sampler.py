import pytest
import torch

from tcd_fast.evaluation.doctor import random_model
from tcd_fast.forecast.sampler import Sampler, Step
from tcd_fast.forecast.solvers import ddim, dpmpp
from tcd_fast.model.config import BASE, PAPER, TINY
from tcd_fast.model.run import new_model
from tcd_fast.runtime.graphs import Capturer
from tcd_fast.runtime.precision import relative_error
from tcd_kernels import use_backend
from tests.support.diffusers_unet import ddim_scheduler
from tests.support.graphs import NoHostTensors, TapeCapturer

SMALL = TINY.updated({"unet": {"widths": (8, 12), "groups": 2}})


def inputs(size, device="cpu", dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(size, 1, 12, 8), (size, 2, 12, 8), (size, 3)]
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


@pytest.mark.parametrize("steps", [1, 10, 250])
@torch.no_grad()
def test_sampling_equals_diffusers(steps):
    model, peer = random_model(SMALL), ddim_scheduler()
    peer.set_timesteps(steps)
    assert torch.equal(ddim(steps).timesteps, peer.timesteps)
    x, conditions, treatment = inputs(2)
    actual = Sampler(model)(x, conditions, treatment, ddim(steps))
    for timestep in peer.timesteps:
        x = peer.step(model(x, timestep.expand(2), conditions, treatment), timestep, x).prev_sample
    assert relative_error(actual, x) < 1e-4


def test_a_patients_slices_share_one_treatment():
    sampler, (x, conditions, treatment) = Sampler(random_model(SMALL)), inputs(6)
    shared = sampler(x, conditions, treatment[:2], ddim(2))
    repeated = sampler(x, conditions, treatment[[0, 0, 0, 1, 1, 1]], ddim(2))
    assert relative_error(shared, repeated) < 1e-6


@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 5e-3)])
def test_a_fused_sampling_run_matches_float64(fused, precision, tolerance):
    model = random_model(SMALL).place(fused)
    model.unet.freeze(precision)
    actual = Sampler(model)(*inputs(2, fused), dpmpp(4))
    with use_backend("reference"):
        wanted = Sampler(random_model(SMALL).double())(*inputs(2, dtype=torch.float64), dpmpp(4))
    assert relative_error(actual, wanted) < tolerance


def assert_replay_equals_eager(capturer, device):
    """New inputs, other step counts and a short batch, through graphs recorded once."""
    model = random_model(SMALL).place(device)
    eager, replayed = Sampler(model), Sampler(model, capturer)
    for seed, (size, plan) in enumerate([(2, ddim(1)), (1, ddim(2)), (2, dpmpp(4))]):
        arguments = *inputs(size, device, seed=seed), plan
        assert (
            relative_error(replayed(*arguments), eager(*arguments))
            < 2e-3 * (device.type == "cuda") + 1e-7
        )


def test_a_recorded_step_replays_correctly(fused):
    capturer = TapeCapturer()
    assert_replay_equals_eager(capturer, fused)
    assert capturer.captures == 2


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["triton", "reference"])
def test_a_cuda_graph_replays_correctly(backend):
    with use_backend(backend):
        assert_replay_equals_eager(Capturer(), torch.device("cuda"))


@pytest.mark.parametrize("config", [PAPER, BASE, TINY])
@torch.no_grad()
def test_the_step_never_touches_the_host(fused, config):
    with torch.device("meta"):
        model = new_model(config)
        x = torch.empty(14, 1, *config.canvas)
        planes = x.expand(-1, model.coding.plane_count, -1, -1)
        step = Step(model, x, planes, 1)
    model.unet.freeze(torch.float16)
    with NoHostTensors():
        step()
    assert step.x.dtype == torch.float32


def test_the_graph_checks_catch_planted_faults():
    position, table = torch.zeros(1, dtype=torch.int64), torch.arange(9.0)
    for fault in (lambda: table[position[0]], lambda: table[table > 1], lambda: torch.randn(2)):
        with pytest.raises(AssertionError):
            TapeCapturer().capture(fault)
    with pytest.raises(AssertionError, match="CPU tensor"), NoHostTensors():
        torch.empty(2, device="meta") * torch.ones(())
    counter = iter(range(9))
    replay = TapeCapturer().capture(lambda: position.fill_(next(counter)))
    replay(), replay()
    assert position == 1  # The Python number is frozen, as it would be in a graph.
