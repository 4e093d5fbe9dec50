import pytest
import torch

from tcd_fast.model.yearly_dose import DoseAssociation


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
