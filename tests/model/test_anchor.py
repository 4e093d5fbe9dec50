import pytest
import torch

from tcd_fast.config import PAPER, TINY
from tcd_fast.data import grid
from tcd_fast.evaluation.doctor import random_model, relative_error
from tcd_fast.model.anchor import Anchor
from tcd_fast.model.association import DoseAssociation
from tcd_fast.model.forecaster import Forecaster


def cohort_with(loss, loss_per_100_mg, patients=24):
    generator = torch.Generator().manual_seed(0)
    binding = torch.zeros(patients, *grid.SCREENING_SHAPE)
    binding[:, :, 30:50, 25:65] = 1.5 + torch.rand(patients, 1, 1, 1, generator=generator)
    doses = (1000 * torch.rand(patients, 1, generator=generator)).expand(-1, 12)
    kept = 1 - loss - loss_per_100_mg * doses[:, 0, None, None, None] / 100
    return 1 + binding, doses, 1 + (kept * binding)[:, grid.CORE], torch.ones(patients, *grid.PLANE)


@pytest.mark.parametrize(("loss", "slope"), [(0.3, 0), (-0.1, 0), (0, 0.05)])
def test_it_learns_the_cohorts_own_decline(loss, slope):
    screening, doses, followup, weights = cohort_with(loss, slope)
    anchor = Anchor()
    anchor.fit(screening[4:], doses[4:], followup[4:], weights[4:])
    assert relative_error(anchor(screening[:4], doses[:4]) - 1, followup[:4] - 1) < 0.03


def test_doses_beyond_the_training_range_are_not_extrapolated():
    screening, doses, followup, weights = cohort_with(0, 0.05, 12)
    anchor = Anchor()
    anchor.fit(screening, doses, followup, weights)
    highest = anchor(screening[:1], doses.amax(0, keepdim=True))
    torch.testing.assert_close(anchor(screening[:1], torch.full((1, 12), 9000.0)), highest)


@pytest.mark.parametrize("slope", [0, -0.03])
def test_an_association_is_found_where_planted_and_not_by_severity(slope):
    generator = torch.Generator().manual_seed(0)
    found, covered = [], []
    for _ in range(300):
        uptake, extra, noise, reference = torch.randn(4, 150, generator=generator)
        uptake = 2 + 0.25 * uptake
        doses = (700 - 200 * uptake + 150 * extra)[:, None].expand(-1, 12)
        miss = slope * 1.5 * extra * (uptake - 1) + 0.08 * noise + 0.03 * reference * uptake
        dose = DoseAssociation()
        dose.fit(doses, uptake, miss + 0.2 * (uptake - 2), 0.03 * reference)
        estimate = dose.estimate()
        assert estimate.found == bool(dose(doses[0], uptake[0]))
        found.append(estimate.found)
        covered.append(estimate.low < slope < estimate.high)
    assert sum(covered) > 290
    assert sum(found) > 290 if slope else sum(found) < 10


def test_doses_reach_the_expected_image_through_the_anchor_alone():
    model, doses = random_model(TINY), torch.tensor([[0.0] * 12, [900.0] * 12])
    last, middle = model.modulate(torch.tensor([[999], [500]]), model.treatment(doses))
    assert torch.allclose(*last, atol=1e-6) and not torch.allclose(*middle, atol=1e-3)


def test_noise_takes_the_correlation_of_the_misses_across_slices():
    generator = torch.Generator().manual_seed(0)
    white = torch.randn(4, grid.SLICES + 1, *grid.PLANE, generator=generator)
    flat = torch.ones(4, *grid.SCREENING_SHAPE)
    model = Forecaster(TINY)
    model.anchor.fit(flat, torch.zeros(4, 12), white[:, 1:] + white[:, :-1], flat[:, 0])
    noise = model.shape_noise(torch.randn(grid.SLICES, 1, 200, 200, generator=generator))
    lag = (torch.arange(grid.SLICES)[:, None] - torch.arange(grid.SLICES)).abs()
    torch.testing.assert_close(
        noise.flatten(1).cov(), (1 - lag / 2).clamp(min=0), atol=0.04, rtol=0
    )


def test_training_anchors_hold_none_of_their_own_followup():
    followup = torch.randn(4, grid.SLICES, *grid.PLANE, generator=torch.Generator().manual_seed(0))
    flat = torch.ones(4, *grid.SCREENING_SHAPE)
    anchors = Anchor().fit(flat, torch.zeros(4, 12), followup, flat[:, 0])
    torch.testing.assert_close(anchors[0], followup[1:].mean(0))


@pytest.mark.parametrize("config", [TINY, PAPER.updated({"unet": TINY.unet.model_dump()})])
def test_decoding_inverts_encoding(config):
    model = Forecaster(config)
    images = 8 * torch.rand(2, 8, *grid.PLANE, generator=torch.Generator().manual_seed(0))
    encoded = model.encode(images[:, :1], images[:, 1:])
    assert encoded.shape[2:] == config.canvas
    torch.testing.assert_close(model.decode(encoded, images[:, 1:]), images[:, :1])
