import pytest
import torch

from tcd_fast.cohort.pairs import Conditioning
from tcd_fast.formats import grid
from tcd_fast.model.anchor import Anchor
from tcd_fast.runtime.precision import relative_error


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
    anchor.fit(Conditioning(screening, doses)[4:], followup[4:], weights[4:])
    assert relative_error(anchor(Conditioning(screening, doses)[:4]) - 1, followup[:4] - 1) < 0.03


def test_doses_beyond_the_training_range_are_not_extrapolated():
    screening, doses, followup, weights = cohort_with(0, 0.05, 12)
    anchor = Anchor()
    anchor.fit(Conditioning(screening, doses), followup, weights)
    highest = anchor(Conditioning(screening[:1], doses.amax(0, keepdim=True)))
    torch.testing.assert_close(
        anchor(Conditioning(screening[:1], torch.full((1, 12), 9000.0))), highest
    )


def test_training_anchors_hold_none_of_their_own_followup():
    followup = torch.randn(4, grid.SLICES, *grid.PLANE, generator=torch.Generator().manual_seed(0))
    flat = torch.ones(4, *grid.SCREENING_SHAPE)
    anchors, _ = Anchor().fit(Conditioning(flat, torch.zeros(4, 12)), followup, flat[:, 0])
    torch.testing.assert_close(anchors[0], followup[1:].mean(0))
