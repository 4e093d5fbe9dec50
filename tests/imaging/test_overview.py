import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tcd_fast import _native

SHAPES = st.tuples(*[st.integers(1, 14)] * 3)


@pytest.mark.parametrize(("order", "mode"), [(1, "grid-constant"), (3, "nearest")])
@given(SHAPES, SHAPES, st.integers(0, 99), st.sampled_from([0.1, 1, 30]))
def test_resampling_equals_scipys(order, mode, before, after, seed, spread):
    rng = np.random.default_rng(seed)
    values, affine = rng.normal(size=before).astype("f"), np.eye(4)
    affine[:3] += spread * rng.normal(size=(3, 4))
    wanted = ndimage.affine_transform(values, affine, output_shape=after, order=order, mode=mode)
    found = _native.resample(values, affine, after, cubic=order == 3)
    np.testing.assert_allclose(found, wanted, atol=2e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300])
def test_an_affine_that_leads_nowhere_reads_nothing(value):
    found = _native.resample(
        np.ones((3, 3, 3), "f"), np.full((4, 4), value), (2, 2, 2), cubic=False
    )
    assert not found.any()
