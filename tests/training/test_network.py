from unittest import mock

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from tcd_fast.cohort.pairs import Conditioning
from tcd_fast.evaluation.doctor import random_model
from tcd_fast.formats import grid
from tcd_fast.model.config import TINY
from tcd_fast.runtime.graphs import Capturer
from tcd_fast.runtime.precision import relative_error
from tcd_fast.training.diffusion import diffusion_loss
from tcd_fast.training.stage import Batch, Validation
from tcd_kernels import use_backend
from tests.support.graphs import NoHostTensors, TapeCapturer
from tests.support.models import STAGES, stage_of

CPU = torch.device("cpu")
NARROW = {"widths": (8, 12), "groups": 2, "patch": 4}
SMALL = {"unet": NARROW, "anatomy": NARROW, "training": {"batch_size": 2}}


def gradients(device, dtype):
    model = random_model(TINY.updated(SMALL)).place(device).to(dtype)
    generator = torch.Generator().manual_seed(0)
    images = 0.5 + torch.rand(2, 4, *grid.PLANE, generator=generator).to(device, dtype)
    batch = Batch(images[:, 2:], images[:, :1], images[:, 1:2], images[:, 0, 0, :3])
    noise = torch.randn(2, 1, *TINY.canvas, generator=generator).to(device, dtype)
    loss = diffusion_loss(model, batch, noise, torch.tensor([300, 999], device=device))
    return loss, *torch.autograd.grad(loss, list(model.unet.parameters()))


@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.3)])
def test_a_fused_training_step_matches_float64(fused, precision, tolerance):
    with mock.patch("tcd_fast.runtime.precision.training_dtype", return_value=precision):
        actual = gradients(fused, torch.float32)
    with use_backend("reference"):
        wanted = gradients(torch.device("cpu"), torch.float64)
    assert max(relative_error(*pair) for pair in zip(actual, wanted, strict=True)) < tolerance


def trained(cohort, device, capturer, steps, name=STAGES[1]):
    trainer = stage_of(name, cohort.patients[:2], SMALL, device, steps, capturer=capturer)
    model = trainer.model
    initial = parameters_to_vector(w.contiguous() for w in model.unet.parameters()).detach()
    losses = torch.stack([trainer.step(step) for step in range(steps)])
    nets = model.unet, trainer.average.unet
    return losses, *(
        parameters_to_vector(w.contiguous() for w in n.parameters()) - initial for n in nets
    )


@pytest.mark.parametrize("name", STAGES)
@use_backend("reference")  # The C++ kernels are not PyTorch ops, so no tape holds them.
def test_a_recorded_training_step_replays_correctly(cohort, name):
    torch.testing.assert_close(*(trained(cohort, CPU, c, 5, name) for c in (TapeCapturer(), None)))


@pytest.mark.gpu
@pytest.mark.parametrize("name", STAGES)
def test_a_captured_training_step_replays_correctly(cohort, name):
    results = [trained(cohort, torch.device("cuda"), c, 8, name) for c in (Capturer(), None)]
    losses, *changes = (relative_error(*pair) for pair in zip(*results, strict=True))
    assert losses < 0.01 and max(changes) < 0.2


@pytest.mark.parametrize("name", STAGES)
def test_the_fused_training_step_never_touches_the_host(fused, cohort, name):
    with use_backend("reference"):
        stage = stage_of(name, cohort.patients[:2], SMALL, CPU, 5)
    stage.model.to("meta")
    for holder in (stage, stage.data):
        for key, value in vars(holder).items():
            if isinstance(value, torch.Tensor | Conditioning):
                moved = (
                    value.to("meta")
                    if torch.is_tensor(value)
                    else value.map(lambda t: t.to("meta"))
                )
                setattr(holder, key, moved)
    # AdamW has no meta kernel; the replay test covers it.
    stage.device, stage.optimiser = torch.device("meta"), mock.Mock()
    with NoHostTensors():
        stage.update()
    assert all(weight.grad.is_meta for weight in stage.model.unet.parameters())


def test_the_weights_kept_are_the_best_that_a_scheduled_validation_saw(cohort):
    stage, kept = stage_of(STAGES[0], cohort.patients[:2], SMALL, CPU, 5), []
    # The second score is that of the untrained weights.
    losses = iter([3, 4, 2, 2.5, 1])
    stage.score = lambda slices: Validation(next(losses), 0, None)
    for step in range(4):
        stage.step(step)
        stage.validate(1, scheduled=step < 3)
        kept.append(stage.average.unet.head.weight.clone())
    assert [torch.equal(stage.finish().unet.head.weight, each) for each in kept] == [
        False,
        True,
        False,
        False,
    ]


def test_the_average_trails_the_weights(cohort):
    cpu = torch.device("cpu")
    (_, first, copied), (_, second, average) = (trained(cohort, cpu, None, n) for n in (1, 2))
    torch.testing.assert_close(copied, first)
    torch.testing.assert_close(average, 0.1 * first + 0.9 * second)


@pytest.fixture
def trainer(cohort):
    return stage_of(STAGES[2], cohort.patients[:2], {"training": {"batch_size": 12}}, CPU, 100)


def test_each_epoch_holds_each_slice_once(trainer):
    epochs = torch.cat([trainer._indices(step) for step in range(7)]).view(3, 28)
    assert epochs.sort().values.tolist() == [list(range(28))] * 3
    assert not torch.equal(epochs[0], epochs[1])


def test_a_quarter_of_the_timesteps_are_at_zero_snr(trainer):
    generator = torch.Generator().manual_seed(0)
    drawn = torch.cat([trainer._timesteps(torch.rand(6, generator=generator)) for _ in range(2000)])
    assert (drawn == 999).float().mean() == pytest.approx(0.25, abs=0.01)
    assert drawn[drawn < 999].float().mean() == pytest.approx(499, abs=5)
    assert drawn.min() == 0


@pytest.mark.gpu
def test_a_gpu_without_bfloat16_trains_in_float16(cohort):
    wanted = trained(cohort, torch.device("cuda"), Capturer(), 8)
    with mock.patch("tcd_fast.runtime.precision.training_dtype", return_value=torch.float16):
        found = trained(cohort, torch.device("cuda"), Capturer(), 8)
    losses, *changes = (relative_error(*pair) for pair in zip(found, wanted, strict=True))
    assert losses < 0.01 and max(changes) < 0.3


@use_backend("reference")
def test_a_scaled_loss_takes_the_same_recorded_steps(cohort):
    wanted = trained(cohort, CPU, None, 3)
    with mock.patch("tcd_fast.training.network.loss_scaler", lambda _: torch.amp.GradScaler("cpu")):
        torch.testing.assert_close(trained(cohort, CPU, TapeCapturer(), 3), wanted)
