import nibabel as nib
import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from tcd_fast.imaging.visit import load_visit
from tcd_fast.simulator.camera import acquire, draw_setting
from tcd_fast.simulator.patient import HEALTHY_BINDING, Study, draw_patient
from tests.support.scans import MNI


def visits(bindings, seed=0):
    rng = np.random.default_rng(seed)
    settings = [draw_setting(rng) for _ in bindings]
    images = (acquire(*case, rng)[:, ::-1].T for case in zip(settings, bindings, strict=True))
    return settings, [load_visit(nib.Nifti1Image(image, MNI)) for image in images]


def test_putamen_binding_ratios_are_the_published_ones():
    def mean_ratio(bindings):
        return np.mean([v.regions.ratios(v.core)[2:4] for v in visits(bindings)[1]])

    assert mean_ratio([np.full((2, 2, 2), HEALTHY_BINDING)] * 8) == pytest.approx(1.81, abs=0.15)
    drawn = (draw_patient(np.random.default_rng(seed), Study()).binding[0] for seed in range(400))
    spread_evenly = sorted(drawn, key=lambda binding: binding[:, 1].mean())[10::20]
    assert mean_ratio(spread_evenly) == pytest.approx(0.66, abs=0.12)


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
