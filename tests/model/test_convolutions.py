import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tcd_fast.model.convolutions import Head, Shortcut, Stem, Upsample
from tcd_fast.runtime.seeds import initialising
from tcd_kernels import Features

PLAIN = {
    Stem: lambda x, layer: F.conv2d(x, layer.weight, padding=1),
    Head: lambda x, layer: F.conv2d(x, layer.weight, padding=1),
    Upsample: lambda x, layer: F.conv2d(F.interpolate(x, scale_factor=2), layer.weight, padding=1),
    Shortcut: lambda x, layer: F.conv2d(x, layer.weight),
}
SIZE = st.integers(1, 9)


@pytest.mark.parametrize("kind", PLAIN)
@given(inputs=st.integers(2, 9), outputs=SIZE, height=SIZE, width=SIZE)
def test_each_form_equals_the_plain_layer(kind, inputs, outputs, height, width):
    with initialising(0):
        layer = (
            kind(1, inputs - 1, outputs) if kind is Shortcut else kind(inputs, outputs)
        ).double()
        x = torch.randn(2, inputs, height, width, dtype=torch.float64, requires_grad=True)
    actual = layer(*map(Features, (x[:, :1], x[:, 1:]) if kind is Shortcut else [x])).values
    results = [
        (y, *torch.autograd.grad(y.square().sum(), (x, layer.weight)))
        for y in (actual, PLAIN[kind](x, layer))
    ]
    torch.testing.assert_close(*results)


def test_the_first_and_last_kernels_fit_tensor_cores():
    assert Stem(2, 128).kernel().shape == (128, 8, 3, 3)
    assert Head(128, 1).kernel().shape == (8, 128, 3, 3)
