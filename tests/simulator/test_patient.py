import numpy as np
import pytest

from tcd_fast.doses.rules import Rule, known_doses
from tcd_fast.formats.dates import month_of
from tcd_fast.simulator.download import simulate
from tcd_fast.simulator.patient import HEALTHY_BINDING, Study, draw_patient


def patients(count, dose_effect=1):
    return [
        draw_patient(np.random.default_rng(seed), Study(dose_effect=dose_effect))
        for seed in range(count)
    ]


def test_loss_at_diagnosis_is_asymmetric_and_putamen_first():
    left = np.array([patient.binding[0] for patient in patients(500)]) / HEALTHY_BINDING
    worse, better = 1 - np.sort(left.mean((2, 3)), axis=1).mean(0)
    assert (worse, better) == pytest.approx((0.51, 0.40), abs=0.03)
    (caudate, _), (front, back) = left.mean((0, 1))
    assert caudate > front > back


@pytest.mark.parametrize("dose_effect", [0, 1, 2])
def test_decline_and_the_planted_association(dose_effect):
    cohort = patients(1000, dose_effect)
    change = np.array([np.log(p.binding[1] / p.binding[0]).mean() for p in cohort])
    assert np.expm1(change).mean() == pytest.approx(-0.098, abs=0.015)
    slope = np.polyfit([np.mean(p.doses[:12]) / 100 for p in cohort], change, 1)[0]
    assert slope == pytest.approx(-0.03 * dose_effect, abs=0.004)


def test_a_patient_depends_on_the_seed_alone(scan_path, tmp_path):
    for seed in (0, 1):
        simulate(tmp_path / str(seed), 1, seed=seed)
        same = min((tmp_path / str(seed)).rglob("*.dcm")).read_bytes() == scan_path.read_bytes()
        assert same == (seed == 0)


def test_the_rule_recovers_from_the_log_the_doses_that_were_taken():
    for patient in patients(300):
        found = known_doses(Rule().explain(patient.medications, month_of(patient.days[0]), 66))
        assert found == pytest.approx(patient.doses)


def test_decline_slows_patients_leave_and_doses_may_follow_severity():
    study = Study(dose_effect=0, doses_follow_severity=True)
    cohort = [draw_patient(np.random.default_rng(seed), study) for seed in range(1000)]
    stayed = [patient for patient in cohort if len(patient.days) == 4]
    assert len(stayed) == pytest.approx(640, abs=40)
    first, second, last = np.diff([np.log(p.binding).mean((1, 2, 3)) for p in stayed]).mean(0)
    assert first < second < last / 2 < 0
    for group, (low, high) in [(cohort, (-1, -0.3)), (patients(1000), (-0.1, 0.1))]:
        assert (
            low
            < np.corrcoef([(p.binding[0].mean(), p.doses.mean()) for p in group], rowvar=False)[
                0, 1
            ]
            < high
        )
