import nibabel as nib
import numpy as np
import pytest
from nibabel.processing import resample_from_to
from scipy import ndimage

import tcd_fast
from tcd_fast.data import grid
from tcd_fast.data.regions import BOX, REGIONS, asymmetry, place_regions
from tcd_fast.data.slab import load_screening

LABELS = {"putamen_left": 1, "putamen_right": 2, "caudate_left": 3, "caudate_right": 4}


@pytest.fixture(scope="module")
def template(public):
    return nib.load(public / "raclopride_template.nii.gz")


@pytest.fixture(scope="module")
def atlas(public):
    return nib.load(public / "striatum_labels.nii.gz")


def test_regions_and_ratios_agree_with_the_atlas(template, atlas):
    screening = load_screening(template)
    labels = resample_from_to(atlas, (screening.core.shape, screening.affine), order=0).get_fdata()
    ratios = screening.regions.ratios(screening.core)
    for name, mask, ratio in zip(REGIONS, screening.regions.masks > 0.5, ratios, strict=False):
        wanted = labels == LABELS[name]
        assert 2 * (mask & wanted[BOX]).sum() / (mask.sum() + wanted.sum()) > 0.55
        assert ratio == pytest.approx(screening.core[wanted].mean() - 1, rel=0.2)


@pytest.mark.parametrize("region", REGIONS)
def test_a_lesion_drawn_with_the_atlas_shows_in_its_own_region(template, atlas, region):
    lesion = ndimage.gaussian_filter((atlas.get_fdata() == LABELS[region]).astype(float), 1)
    values = template.get_fdata() * (1 - 0.5 * lesion)
    before = tcd_fast.inspect_scan(template)
    after = tcd_fast.inspect_scan(nib.Nifti1Image(values, template.affine))
    for name in REGIONS:
        kept = after.sbr[name] / before.sbr[name]
        assert kept < 0.55 if name == region else 0.85 < kept < 1.06
    nucleus, side = region.split("_")
    assert after.asymmetry[nucleus] * (1 if side == "right" else -1) > 0.5


@pytest.mark.parametrize("seed", range(4))
def test_regions_follow_the_striatum(cohort, seed):
    scan = cohort.arrays.screening[seed].astype("f")
    shift = np.random.default_rng(seed).uniform(-1, 1, 3) * [0.5, 1.5, 1]
    moved = ndimage.shift(scan, shift, mode="nearest")
    first, second = (place_regions(x).ratios(x[grid.CORE]) for x in (scan, moved))
    np.testing.assert_allclose(second, first, rtol=0.02)
    mirrored = place_regions(scan[..., ::-1]).ratios(scan[grid.CORE, :, ::-1])
    np.testing.assert_allclose(mirrored[[1, 0, 3, 2, 4]], first, rtol=1e-4)


def test_asymmetry():
    ratios = dict(zip(REGIONS, [1.0, 3.0, 0.0, 0.0], strict=True))
    assert asymmetry(ratios) == {"caudate": -1, "putamen": 0}
