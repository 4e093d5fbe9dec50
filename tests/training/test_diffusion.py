import pytest
import torch

from tcd_fast.config import TINY
from tcd_fast.data import grid
from tcd_fast.evaluation.doctor import random_model, relative_error
from tcd_fast.training.diffusion import Trainer, diffusion_loss
from tcd_fast.training.slices import Batch, Slices
from tcd_kernels import use_backend

SMALL = TINY.updated({"unet": {"widths": (8, 12), "groups": 2, "patch": 4}})


def gradients(device, dtype):
    model = random_model(SMALL).place(device).to(dtype)
    generator = torch.Generator().manual_seed(0)
    images = 2 * torch.rand(2, 9, *grid.PLANE, generator=generator).to(device, dtype)
    batch = Batch(images[:, 2:], images[:, :1], images[:, 1:2], 200 * images[:, 0, 0, :12], None)
    noise = torch.randn(2, 1, *SMALL.canvas, generator=generator).to(device, dtype)
    loss = diffusion_loss(model, batch, noise, torch.tensor([300, 999], device=device))
    return loss, *torch.autograd.grad(loss, list(model.unet.parameters()))


def test_a_fused_training_step_matches_float64(fused):
    actual = gradients(fused, torch.float32)
    with use_backend("reference"):
        wanted = gradients(torch.device("cpu"), torch.float64)
    tolerance = 0.15 if fused.type == "cuda" else 1e-3  # A GPU trains in bfloat16.
    assert max(relative_error(*pair) for pair in zip(actual, wanted, strict=True)) < tolerance


@pytest.fixture
def trainer(cohort):
    config = SMALL.updated({"training": {"batch_size": 12}})
    return Trainer(random_model(config), Slices.of(cohort.arrays[:2], torch.device("cpu")), 100)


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
