import numpy as np
import pytest
from statsmodels.regression.mixed_linear_model import MixedLM

from tcd_fast.evaluation.ratio_baselines import RatioBaselines
from tcd_fast.model.progression import to_ratios, to_z
from tcd_fast.simulator.patient import Study
from tests.support.models import simulated_readings

STUDY = Study(dropout=0)


@pytest.fixture(scope="module")
def patients():
    return list(simulated_readings(STUDY, 40, 0))


@pytest.fixture(scope="module")
def baselines(patients):
    return RatioBaselines.fit(patients)


@pytest.mark.filterwarnings("ignore")
def test_the_stored_mixed_model_forecasts_as_statsmodels_own_random_effects_do(patients, baselines):
    rows = [baselines.inputs.mixed_rows(patient, patient.months) for patient in patients]
    fixed, random = map(np.concatenate, zip(*rows, strict=True))
    z = np.concatenate([to_z(patient.levels[:, :4]).ravel() for patient in patients])
    fit = MixedLM(z, fixed, np.arange(40).repeat(16), random).fit(method="lbfgs")
    later_fixed, later_random = baselines.inputs.mixed_rows(patients[0], np.array([60.0]))
    wanted = to_ratios(
        later_fixed @ fit.fe_params + later_random @ fit.random_effects[0].to_numpy()
    )
    np.testing.assert_allclose(baselines.forecast(patients[0], 60)["mixed"][:4], wanted, atol=2e-3)


def test_both_beat_copying_and_gain_from_more_scans(baselines):
    new, errors = list(simulated_readings(STUDY, 100, 1)), {}
    for scans in (1, 3):
        found = [
            baselines.forecast(p.first(scans), p.months[3]) | {"copy": p.levels[scans - 1]}
            for p in new
        ]
        for name in found[0]:
            errors[name, scans] = np.mean(
                [np.abs(own[name] - p.levels[3])[:4] for own, p in zip(found, new, strict=True)]
            )
    for name in ("regression", "mixed"):
        assert errors[name, 3] < errors[name, 1] < 0.6 * errors["copy", 1]
