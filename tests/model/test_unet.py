import copy

import pytest
import torch

from tcd_fast.evaluation.doctor import random_model
from tcd_fast.model.config import PAPER, TINY, UNetConfig
from tcd_fast.model.convolutions import WINOGRAD
from tcd_fast.model.unet import UNet
from tcd_fast.runtime.precision import relative_error
from tcd_kernels import integers_suit
from tests.support.diffusers_unet import as_diffusers


@pytest.mark.parametrize("blocks", [1, 2])
def test_output_and_gradients_equal_diffusers_frozen_or_not(blocks):
    config = TINY.updated({"unet": {"widths": (8, 24, 40), "blocks": blocks, "patch": 1}})
    unet = random_model(config).unet
    peer = as_diffusers(unet, config.unet)
    generator = torch.Generator().manual_seed(0)
    images, treatment = (torch.randn(s, generator=generator) for s in [(3, 3, 20, 12), (3, 3)])
    timesteps = torch.tensor([0, 400, 999])
    wanted = peer(images, timesteps, class_labels=unet.condition(treatment).detach()).sample
    actual = unet(images, unet.modulate(timesteps, treatment))
    assert relative_error(actual, wanted) < 1e-5

    (actual.square().sum() + wanted.square().sum()).backward()
    gradients = copy.deepcopy(unet)
    for holder, weight in zip(gradients.parameters(), unet.parameters(), strict=True):
        holder.data = weight.grad
    pairs = zip(as_diffusers(gradients, config.unet).parameters(), peer.parameters(), strict=True)
    ours, theirs = zip(*((a.flatten(), b.grad.flatten()) for a, b in pairs), strict=True)
    assert relative_error(torch.cat(ours), torch.cat(theirs)) < 1e-4

    for _ in range(2):
        unet.freeze(torch.float32)
        assert relative_error(unet(images, unet.modulate(timesteps, treatment)), wanted) < 1e-5


def test_the_papers_size():
    assert PAPER.unet == UNetConfig(widths=(128, 256, 512, 512), blocks=2)
    with torch.device("meta"):
        unet = UNet(PAPER.unet, 2, 128)
    assert sum(weight.numel() for weight in unet.parameters()) == pytest.approx(99e6, rel=0.01)
    assert sum(isinstance(module, torch.nn.GroupNorm) for module in unet.modules()) == 45


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.int16, 5e-3)])
def test_the_full_width_network_on_a_cpu_is_close_to_float64(dtype, tolerance):
    unet, generator = random_model(PAPER).unet, torch.Generator().manual_seed(0)
    images = torch.randn(1, 2, 40, 24, generator=generator)
    with torch.no_grad():
        modulation = unet.modulate(torch.tensor([500]), torch.randn(1, 128, generator=generator))
        exact = copy.deepcopy(unet).double()(images.double(), modulation.double())
        unet.freeze(dtype)
        stored = dtype if integers_suit(512, 512) else torch.float32
        assert unet.middle[0].conv1.frozen_as == WINOGRAD
        assert unet.middle[0].conv1.weight.dtype == unet.up[0].shortcut.weight.dtype == stored
        assert relative_error(unet(images, modulation), exact) < tolerance
