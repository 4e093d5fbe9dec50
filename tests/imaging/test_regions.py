import itertools

import nibabel as nib
import numpy as np
import pytest
from nibabel.processing import resample_from_to
from scipy import ndimage

import tcd_fast
from tcd_fast.formats import grid
from tcd_fast.imaging.names import REGIONS
from tcd_fast.imaging.regions import BOX, MASKS_SHAPE, OUTLINE, Regions, asymmetry, place_regions
from tcd_fast.imaging.visit import load_visit
from tests.support import phantoms

LABELS = {"putamen_left": 1, "putamen_right": 2, "caudate_left": 3, "caudate_right": 4}


@pytest.fixture(scope="module")
def template(public):
    return nib.load(public / "raclopride_template.nii.gz")


@pytest.fixture(scope="module")
def atlas(public):
    return nib.load(public / "striatum_labels.nii.gz")


def test_regions_and_ratios_agree_with_the_atlas(template, atlas):
    screening = load_visit(template)
    labels = resample_from_to(atlas, (screening.core.shape, screening.affine), order=0).get_fdata()
    ratios = screening.regions.ratios(screening.core)
    for name, mask, ratio in zip(REGIONS, screening.regions.masks > OUTLINE, ratios, strict=False):
        wanted = labels == LABELS[name]
        assert 2 * (mask & wanted[BOX]).sum() / (mask.sum() + wanted.sum()) > 0.7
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
    scan = cohort.patients[seed].scans[0].astype("f")
    shift = np.random.default_rng(seed).uniform(-1, 1, 3) * [0.5, 1.5, 1]
    moved = ndimage.shift(scan, shift, mode="nearest")
    first, second = (place_regions(x).ratios(x[grid.CORE]) for x in (scan, moved))
    np.testing.assert_allclose(second, first, atol=0.025)
    mirrored = place_regions(scan[..., ::-1]).ratios(scan[grid.CORE, :, ::-1])
    np.testing.assert_allclose(mirrored[[1, 0, 3, 2, 4]], first, rtol=1e-4)


def test_asymmetry():
    ratios = dict(zip(REGIONS, [1.0, 3.0, 0.0, 0.0], strict=True))
    assert asymmetry(ratios) == {"caudate": -1, "putamen": 0}


def test_the_putamen_is_halved_by_volume():
    masks = np.zeros(MASKS_SHAPE, np.uint8)
    masks[2, :, 10:13, 30], masks[3, :, 10:14, 10] = 255, 100
    slab = np.ones((grid.SLICES, *grid.PLANE))
    slab[BOX][:, 10:14] += np.array([4, 2, 1, 0])[:, None]
    assert Regions(masks).putamen_parts(slab) == pytest.approx([5 / 1.5, 3, 2 / 1.5, 0.5])


def test_ratios_are_those_of_real_heads_own_masks(heads):
    """The networks were fitted to these heads, on other scans. The study leaves heads out."""
    rng, ours, truth = np.random.default_rng(0), [], []
    for path, stage in zip(heads, itertools.cycle(phantoms.STAGES)):
        head = phantoms.subject(path)
        clean = phantoms.blurred(phantoms.activity(head, phantoms.draw_binding(rng, stage)), 11)
        found = tcd_fast.inspect_scan(head.image(phantoms.with_noise(rng, clean, 0.05)))
        assert not found.flags
        ours.append(list(found.sbr.values()))
        truth.append(head.ratios(clean))
    # The slab leaves out the caudate's dim tail.
    misses = np.array(ours) * [0.92, 0.92, 1.03, 1.03] - truth
    assert np.sqrt(np.square(misses).mean()) < 0.09
