import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tcd_fast.runtime.precision import relative_error
from tcd_kernels import pointwise_conv


@pytest.mark.parametrize("gradients", [False, True])
@settings(max_examples=150)
@given(st.integers(1, 40), st.integers(1, 600), st.integers(0, 70), st.integers(1, 200))
@example(32, 512, 256, 128)
def test_any_size_against_a_float64_convolution(gradients, width, own, skipped, outputs):
    generator = torch.Generator().manual_seed(0)
    joined = torch.randn(2, own + skipped, 5, width, generator=generator)
    matrix = torch.randn(own + skipped, outputs, generator=generator)
    with torch.set_grad_enabled(gradients):
        actual = pointwise_conv(joined[:, :own], matrix, joined[:, own:] if skipped else None)
    exact = F.conv2d(joined.double(), matrix.double().T[:, :, None, None])
    assert relative_error(actual, exact) < 2e-6


@torch.no_grad()
def test_a_matrix_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="weight must be"):
        pointwise_conv(torch.zeros(1, 4, 2, 2), torch.zeros(5, 3))
