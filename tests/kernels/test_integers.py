import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tcd_fast.runtime.precision import relative_error
from tcd_kernels import _cpu, pack_integers, pack_winograd, pointwise_conv, winograd_conv
from tcd_kernels.winograd import winograd_conv_reference

pytestmark = pytest.mark.skipif(not _cpu.integer_instructions(), reason="no integer products here")
PANELS = st.integers(1, 8)


def product(rows, matrix, split=None):
    x = rows.T[None, :, :, None]
    parts = (x, None) if split is None else (x[:, :split], x[:, split:])
    return pointwise_conv(parts[0], pack_integers(matrix.T[None]), parts[1])[0, :, :, 0].T


@given(st.integers(1, 30), PANELS, st.integers(0, 3), PANELS)
def test_any_size_of_product(rows, own, skipped, outputs):
    generator = torch.Generator().manual_seed(0)
    a = torch.randn(rows, 16 * (own + skipped), generator=generator)
    b = torch.randn(a.shape[1], 16 * outputs, generator=generator)
    a, b = a * torch.logspace(-6, 6, rows)[:, None], b * torch.logspace(-6, 6, b.shape[1])
    miss = product(a, b, 16 * own if skipped else None) - a.double() @ b.double()
    assert (miss.abs() / a.norm(dim=1)[:, None] / b.norm(dim=0)).max() < 1e-4


@pytest.mark.parametrize("depth", [16, 1024, 65_536])
@pytest.mark.parametrize("size", [1e-30, 1e-21, 1, 1e15])
def test_any_size_of_sum_stays_in_32_bits(depth, size):
    """A vector times itself, or its opposite, is the largest sum. One that wraps changes sign."""
    spikes = torch.zeros(4, depth)
    for row, count in enumerate((1, 2, 3, depth)):
        spikes[row, :count] = 1
    # The small entries all round up, which lengthens the vector most.
    tipped = torch.full((4, depth), 0.51 / 46_000)
    tipped[:, :4] = 0.5
    random = torch.randn(8, depth, generator=torch.Generator().manual_seed(0))
    vectors = torch.cat([spikes, tipped, random])
    stored = pack_integers(size * vectors[None]).numpy()[0, 0].reshape(-1, 16, 2)[:-1]
    assert (stored.astype(np.int64) ** 2).sum((0, 2)).max() < 2**31
    for sign in (1, -1):
        found = product(sign * size * vectors, vectors.T).diagonal()
        wanted = sign * size * vectors.double().square().sum(1)
        assert (sign * found >= 0).all()
        torch.testing.assert_close(found.double(), wanted, rtol=5e-3, atol=1e-16)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
def test_any_size_past_float32_gives_nan_in_its_row_alone(value):
    a = torch.ones(3, 32)
    a[1, 5], a[2] = value, 0
    found = product(a, torch.ones(32, 16))
    assert found[1].isnan().all() and (found[2] == 0).all()
    torch.testing.assert_close(found[0], torch.full((16,), 32.0), rtol=1e-3, atol=0)


@given(st.integers(1, 13), st.integers(1, 13), PANELS, PANELS, st.booleans())
def test_any_size_of_convolution(height, width, inputs, outputs, upsample):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2, 16 * inputs, height, width, generator=generator)
    weight = torch.randn(16 * outputs, 16 * inputs, 3, 3, generator=generator)
    found = winograd_conv(x, pack_winograd(weight, upsample, integers=True), upsample=upsample)
    wanted = winograd_conv_reference(x.double(), weight.double(), upsample=upsample)
    assert relative_error(found.values, wanted) < 1.5e-3


def test_channels_that_do_not_fill_panels_are_refused():
    with pytest.raises(ValueError, match="multiples of 16"):
        pack_integers(torch.ones(1, 16, 24))
    with pytest.raises(ValueError, match="multiples of 16"):
        product(torch.ones(2, 32), torch.ones(32, 16), split=8)
