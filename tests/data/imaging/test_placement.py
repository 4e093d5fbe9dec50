import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from nibabel.processing import resample_from_to, resample_to_output

import tcd_fast
from tcd_fast.data import grid
from tcd_fast.data.landmarks import find_landmarks
from tcd_fast.data.registration import register
from tcd_fast.data.scan import Scan
from tcd_fast.data.simulator.camera import acquire
from tcd_fast.data.simulator.download import draw_subject
from tcd_fast.errors import InputError
from tests.support.scans import as_nifti, on_a_scanner


@pytest.fixture(params=["simulated", "real"])
def image(request, scan_path):
    if request.param == "simulated":
        return as_nifti(scan_path)
    template = nib.load(request.getfixturevalue("public") / "raclopride_template.nii.gz")
    values = template.get_fdata()
    values[:45] -= 0.5 * np.maximum(values[:45] - 400, 0)  # So that the sides can be told apart.
    return nib.Nifti1Image(values, template.affine)


@pytest.mark.parametrize("seed", range(3))
def test_a_tilted_scanner_grid_agrees_and_its_forecast_overlays(image, model, seed):
    rng = np.random.default_rng(seed)
    degrees = rng.choice([-1, 1], 3) * rng.uniform([10, 3, 3], [25, 12, 12])
    native, motion = on_a_scanner(image, degrees, rng.uniform(-1, 1, 3) * [40, 40, 10])
    upright, found = tcd_fast.inspect_scan(image), tcd_fast.inspect_scan(native)
    assert upright.turned_degrees == 0
    assert found.turned_degrees == pytest.approx(np.linalg.norm(degrees), abs=6)
    assert found.sbr == pytest.approx(upright.sbr, rel=0.08)
    assert found.centre_mm == pytest.approx(apply_affine(motion, upright.centre_mm), abs=4)
    expected = model.forecast(native, 300, draws=0).expected
    beneath = resample_from_to(native, expected, order=1).get_fdata()
    assert np.corrcoef(beneath.ravel(), expected.get_fdata().ravel())[0, 1] > 0.93


def test_a_centred_head_is_not_turned_over_by_the_first_step():
    """This patient needs almost no shift, so nearly the whole step goes into the turn."""
    patient, setting, rng = draw_subject(901315, 1)
    values = acquire(setting, patient.binding[0], rng).astype("f")
    turn, correlation = register(
        find_landmarks(Scan(values, grid.centred_affine(grid.AXES, grid.SHAPE)))
    )
    assert np.abs(turn - np.eye(3)).max() < 0.12 and correlation > 0.97


def test_a_head_turned_on_ppmis_grid_is_set_upright(image):
    turned, _ = on_a_scanner(image, [14, -6, 10], np.zeros(3), image.shape, 2)
    assert tcd_fast.inspect_scan(turned).sbr == pytest.approx(
        tcd_fast.inspect_scan(image).sbr, rel=0.08
    )


@pytest.mark.parametrize("voxel", [(3, 3, 3.5), (1.5, 1.5, 1.5)])
def test_other_voxel_sizes(image, voxel):
    resampled = tcd_fast.inspect_scan(resample_to_output(image, voxel))
    assert resampled.sbr == pytest.approx(tcd_fast.inspect_scan(image).sbr, rel=0.02)


@pytest.mark.parametrize("axis", [1, 2])
def test_a_tilted_head_with_a_wrong_header_is_refused(image, axis):
    native, _ = on_a_scanner(image, [12, 5, -8], np.zeros(3))
    with pytest.raises(InputError, match="sides cannot be trusted"):
        tcd_fast.inspect_scan(nib.Nifti1Image(np.flip(native.get_fdata(), axis), native.affine))
