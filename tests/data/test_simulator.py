import nibabel as nib
import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from tcd_fast.data.simulator.camera import acquire, draw_setting
from tcd_fast.data.simulator.download import simulate
from tcd_fast.data.simulator.patient import HEALTHY_BINDING, draw_patient
from tcd_fast.data.slab import load_visit
from tests.support.scans import MNI


def patients(count, dose_effect=1):
    return [draw_patient(np.random.default_rng(seed), dose_effect) for seed in range(count)]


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
    slope = np.polyfit([np.mean(p.doses) / 100 for p in cohort], change, 1)[0]
    assert slope == pytest.approx(-0.03 * dose_effect, abs=0.003)


def visits(bindings, seed=0):
    rng = np.random.default_rng(seed)
    settings = [draw_setting(rng) for _ in bindings]
    images = (acquire(*case, rng)[:, ::-1].T for case in zip(settings, bindings, strict=True))
    return settings, [load_visit(nib.Nifti1Image(image, MNI)) for image in images]


def test_putamen_binding_ratios_are_the_published_ones():
    def mean_ratio(bindings):
        return np.mean([v.regions.ratios(v.core)[2:4] for v in visits(bindings)[1]])

    assert mean_ratio([np.full((2, 2, 2), HEALTHY_BINDING)] * 8) == pytest.approx(1.81, abs=0.15)
    assert mean_ratio([p.binding[0] for p in patients(20)]) == pytest.approx(0.66, abs=0.12)


def test_heads_vary_in_size_and_ventricles_on_several_cameras():
    settings, found = visits([np.full((2, 2, 2), 3.0)] * 12, seed=1)
    assert len({setting.camera for setting in settings}) >= 3
    sizes = np.array([setting.anatomy.size for setting in settings])
    assert np.ptp(sizes, axis=0).min() > 0.05
    np.testing.assert_allclose([v.placement.sizes for v in found], sizes, atol=0.06)
    # Wide ventricles push the caudates apart.
    columns = [[center_of_mass(mask)[2] for mask in v.regions.masks[:2]] for v in found]
    apart = 2 * np.ptp(columns, axis=1)
    assert np.ptp(apart) > 5
    assert abs(np.corrcoef(apart, [s.anatomy.shape[0] for s in settings])[0, 1]) > 0.6


def test_the_left_side_is_at_the_last_columns():
    rng = np.random.default_rng(0)
    left_only = np.stack([np.full((2, 2), 4.0), np.zeros((2, 2))])
    scan = acquire(draw_setting(rng), left_only, rng)[30:50]
    assert np.unravel_index(scan.argmax(), scan.shape)[2] > 48


def test_a_patient_depends_on_the_seed_alone(scan_path, tmp_path):
    for seed in (0, 1):
        simulate(tmp_path / str(seed), 1, seed=seed)
        same = min((tmp_path / str(seed)).rglob("*.dcm")).read_bytes() == scan_path.read_bytes()
        assert same == (seed == 0)
