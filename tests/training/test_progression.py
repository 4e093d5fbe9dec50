"""On the simulator's courses of disease, whose form is not the model's."""

import numpy as np
import pytest

from tcd_fast.choices import DoseTiming
from tcd_fast.cohort.history import whole_course
from tcd_fast.imaging.levels import with_striatum
from tcd_fast.simulator.patient import Study
from tcd_fast.training.progression import fit_progression
from tests.support.models import simulated_readings, without


def fitted(study, seed=0):
    return fit_progression(list(simulated_readings(study, 150, seed)))


@pytest.fixture(scope="module")
def model():
    return fitted(Study())


@pytest.fixture(scope="module")
def new():
    return list(simulated_readings(Study(dropout=0), 200, 99))


def scored(model, patients, scans, visit):
    """The mean error of the ratios, and the share that their intervals cover."""
    errors, covered = [], []
    for patient in patients:
        outlook = model.outlook(
            patient.first(scans), patient.months[[visit]] - patient.months[scans - 1]
        )
        (low, high), truth = outlook.interval(0.9), with_striatum(patient.levels[visit])
        errors.append(np.abs(with_striatum(outlook.expected) - truth))
        covered.append((low < truth) & (truth < high))
    return np.mean(errors), np.mean(covered)


def test_intervals_cover_at_every_horizon_and_each_scan_lowers_the_error(model, new):
    found = {case: scored(model, new, *case) for case in [(1, 1), (1, 2), (1, 3), (2, 3), (3, 3)]}
    assert all(0.86 < covered < 0.94 for _, covered in found.values())
    assert found[3, 3][0] < found[2, 3][0] < found[1, 3][0]


def test_an_association_too_weak_to_report_still_widens_the_intervals(new):
    models = (fit_progression(list(simulated_readings(Study(), 7, seed))) for seed in range(6))
    assert np.mean([scored(model, new[:40], 1, 3)[1] for model in models]) > 0.8


@pytest.mark.parametrize("missing", ["covariates", "doses"])
def test_what_is_missing_widens_the_intervals_enough(model, new, missing):
    error, covered = scored(model, [without(patient, missing) for patient in new], 1, 3)
    assert error > scored(model, new, 1, 3)[0] and 0.85 < covered < 0.95


def test_draws_have_the_intervals_spread(model, new):
    outlook, rng = model.outlook(new[0].first(2), np.array([0.0, 30])), np.random.default_rng(0)
    draws = with_striatum(np.array([outlook.draw(rng) for _ in range(4000)]))
    np.testing.assert_allclose(
        np.quantile(draws, [0.05, 0.95], 0), outlook.interval(0.9), atol=0.015
    )


@pytest.mark.parametrize("timing", DoseTiming)
def test_a_planted_association_is_found_with_its_timing(timing, new):
    model = fitted(Study(dose_timing=timing))
    (found,) = (each for each in model.associations if each.found)
    assert found.timing == timing and found.slope == pytest.approx(-0.03, rel=0.3)

    def expected(doses):
        return model.outlook(new[0].first(1).under(whole_course(doses)), np.array([12.0])).mean[
            0, 0
        ]

    early, late = expected([450] * 6 + [150] * 6), expected([150] * 6 + [450] * 6)
    assert (late < early - 0.05) if timing == DoseTiming.recent else late == pytest.approx(early)
    assert expected([450] * 6 + [150] * 6 + [900] * 12) == pytest.approx(early)


@pytest.mark.parametrize("severity", [False, True])
@pytest.mark.parametrize("seed", [1, 2])
def test_no_association_is_invented(severity, seed):
    model = fitted(Study(dose_effect=0, doses_follow_severity=severity), seed)
    assert len(model.associations) == 2 and not any(each.found for each in model.associations)
    assert model.coefficients[-2:] == [0, 0]
