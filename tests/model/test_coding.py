import pytest
import torch

from tcd_fast.cohort.pairs import Conditioning
from tcd_fast.evaluation.doctor import random_model
from tcd_fast.formats import grid
from tcd_fast.model.one_year import OneYearModel
from tests.support.models import ANCHORED, NARROW_PAPER


def test_doses_reach_the_expected_image_through_the_anchor_alone():
    model, doses = random_model(ANCHORED), torch.tensor([[0.0] * 12, [900.0] * 12])
    last, middle = model.modulate(torch.tensor([[999], [500]]), model.treatment(doses))
    assert torch.allclose(*last, atol=1e-6) and not torch.allclose(*middle, atol=1e-3)


def test_noise_takes_the_correlation_of_the_misses_across_slices():
    generator = torch.Generator().manual_seed(0)
    white = torch.randn(4, grid.SLICES + 1, *grid.PLANE, generator=generator)
    flat = torch.ones(4, *grid.SCREENING_SHAPE)
    model = OneYearModel(ANCHORED)
    model.fit_mean(Conditioning(flat, torch.zeros(4, 12)), white[:, 1:] + white[:, :-1], flat[:, 0])
    noise = model.coding.shape_noise(
        torch.randn(grid.SLICES, 1, 200, 200, generator=generator), None
    )
    lag = (torch.arange(grid.SLICES)[:, None] - torch.arange(grid.SLICES)).abs()
    torch.testing.assert_close(
        noise.flatten(1).cov(), (1 - lag / 2).clamp(min=0), atol=0.04, rtol=0
    )


@pytest.mark.parametrize("config", [ANCHORED, NARROW_PAPER])
def test_decoding_inverts_encoding(config):
    model = OneYearModel(config)
    images = 8 * torch.rand(2, 8, *grid.PLANE, generator=torch.Generator().manual_seed(0))
    encoded = model.coding.encode(images[:, :1], images[:, 1:])
    assert encoded.shape[2:] == config.canvas
    torch.testing.assert_close(model.coding.decode(encoded, images[:, 1:]), images[:, :1])
