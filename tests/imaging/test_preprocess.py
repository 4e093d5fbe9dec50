import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tcd_fast.imaging import preprocess
from tests.support import skimage_preprocess as reference


def blobs(shape, seed):
    noise = np.random.default_rng(seed).normal(size=shape)
    smooth = ndimage.gaussian_filter(noise, (3, 2, 2))
    return (0.3 + 0.4 * smooth / (smooth.std() + 1e-3) + 0.02 * noise).astype(np.float32)


def assert_matches_scikit_image(slab, threads):
    masked = preprocess.soft_mask(slab, threads)
    np.testing.assert_allclose(masked, reference.soft_mask(slab), atol=1e-5)
    weights = preprocess.roi_weights(slab, threads)
    np.testing.assert_array_equal(weights, reference.roi_weights(slab))


@given(st.integers(1, 6), st.integers(1, 50), st.integers(1, 50), st.integers(1, 4), st.integers(0))
def test_any_shape_matches_scikit_image(slices, rows, columns, threads, seed):
    assert_matches_scikit_image(blobs((slices, rows, columns), seed), threads)


def test_scans_match_scikit_image(cohort):
    for patient in cohort.patients[:4]:
        assert_matches_scikit_image(patient.latest[:, ::-1], 2)


def test_the_head_is_kept_and_the_background_attenuated():
    slab = np.full((1, 70, 70), 0.2, np.float32)
    slab[0, 15:55, 15:55] = 1
    slab[0, 28:42, 28:42] = 0.1  # A ventricle.
    masked = preprocess.soft_mask(slab)
    assert masked[0, [20, 35, 2], 35] == pytest.approx([1, 0.1, 0.1], abs=1e-4)


def test_the_roi_is_symmetric_and_holds_the_striatum(cohort):
    for patient in cohort.patients:
        scan, weights = patient.scans[0], patient.weights
        assert np.array_equal(weights, weights[:, ::-1])
        assert np.unique(weights) == pytest.approx([0.4, 0.8, 1])
        assert weights.flat[scan.astype(float).sum(0).argmax()] == 1
        assert 0.03 < (weights == 1).mean() < 0.12
        assert (weights[75:] < 1).all()


@pytest.mark.parametrize("function", [preprocess.soft_mask, preprocess.roi_weights])
def test_other_threads_run_meanwhile(function):
    """With switching off, this thread gets the GIL back only if the extension gives it up."""
    slab, finished = np.tile(blobs((1, 300, 300), 0), (200, 1, 1)), []
    worker = threading.Thread(target=lambda: finished.append(function(slab)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        assert not finished
    finally:
        sys.setswitchinterval(interval)
        worker.join()
    assert finished


@pytest.mark.parametrize(
    ("slab", "cause"),
    [
        (np.ones((4, 4)), "shape"),
        (np.ones((0, 4, 4)), "shape"),
        (np.full((1, 4, 4), np.nan), "NaN"),
    ],
)
def test_bad_slabs_are_refused(slab, cause):
    for function in (preprocess.soft_mask, preprocess.roi_weights):
        with pytest.raises(ValueError, match=cause):
            function(slab)
