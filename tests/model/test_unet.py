import copy

import pytest
import torch

from tcd_fast.config import PAPER, TINY, UNetConfig
from tcd_fast.evaluation.doctor import random_model, relative_error
from tcd_fast.model.unet import UNet
from tests.support.diffusers_unet import as_diffusers


@pytest.mark.parametrize("blocks", [1, 2])
def test_output_equals_diffusers(blocks):
    shape = {"widths": (8, 16, 24), "blocks": blocks, "patch": 1}
    config = TINY.updated({"unet": shape})
    unet = random_model(config).unet
    generator = torch.Generator().manual_seed(0)
    images, treatment = (torch.randn(s, generator=generator) for s in [(3, 8, 20, 12), (3, 16)])
    timesteps = torch.tensor([0, 400, 999])
    wanted = as_diffusers(copy.deepcopy(unet), config.unet)(
        images, timesteps, class_labels=unet.condition(treatment)
    )
    assert relative_error(unet(images, timesteps, treatment), wanted.sample) < 1e-5


def test_the_papers_size():
    assert PAPER.unet == UNetConfig(widths=(128, 256, 512, 512), blocks=2)
    with torch.device("meta"):
        unet = UNet(PAPER.unet, 2, 128)
    assert sum(weight.numel() for weight in unet.parameters()) == pytest.approx(99e6, rel=0.01)
    assert sum(isinstance(module, torch.nn.GroupNorm) for module in unet.modules()) == 45
