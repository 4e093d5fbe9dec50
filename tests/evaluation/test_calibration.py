from dataclasses import replace

import numpy as np
import pytest

from tcd_fast.evaluation.calibration import half_widths, measure_spread
from tcd_fast.simulator.patient import Study
from tcd_fast.training.progression import fit_progression
from tests.support.models import simulated_readings


@pytest.mark.parametrize("noise", ["standard_normal", "laplace"])
def test_a_one_year_models_intervals_cover_nine_new_patients_in_ten(noise):
    draw = getattr(np.random.default_rng(0), noise)
    covered = np.abs(draw(size=(5000, 5))) < half_widths(list(draw(size=(150, 5))))
    np.testing.assert_allclose(covered.mean(0), 0.9, atol=0.04)


def test_the_spread_is_one_for_a_right_model_and_grows_with_its_errors():
    patients, rng = list(simulated_readings(Study(), 120, 0)), np.random.default_rng(0)
    model = fit_progression(patients)
    assert measure_spread(model, patients) == pytest.approx(1, abs=0.08)
    noisier = [
        replace(p, levels=p.levels + rng.normal(0, 0.15, p.levels.shape) * [1, 1, 1, 1, 0])
        for p in patients
    ]
    assert measure_spread(model, noisier) > 1.5
