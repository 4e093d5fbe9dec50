import pytest
import torch

from tcd_fast.runtime.precision import relative_error
from tcd_kernels import adagn, residual_add
from tcd_kernels.adagn import adagn_reference

TOLERANCE = {torch.float32: 2e-6, torch.float16: 1e-3, torch.bfloat16: 1e-2}


def by_definition(x, groups, weight, bias, modulation=None):
    grouped = x.unflatten(1, (groups, -1))
    variance, mean = torch.var_mean(grouped, (2, 3, 4), correction=0, keepdim=True)
    z = ((grouped - mean) / (variance + 1e-5).sqrt()).flatten(1, 2)
    z = z * weight[:, None, None] + bias[:, None, None]
    if modulation is not None:
        channels = x.shape[1]
        z = z * (1 + modulation[:, :channels, None, None]) + modulation[:, channels:, None, None]
    return z / (1 + torch.exp(-z))


def inputs(shape, device, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    samples, channels = shape[:2]
    shapes = [shape, shape, (channels,), (channels,), (samples, 2 * channels), (channels, 1, 1)]
    x, upstream, *rest, means = (torch.randn(s, generator=generator).to(device) for s in shapes)
    last = {"dtype": dtype, "memory_format": torch.channels_last}
    return upstream.to(**last), (x + means).to(**last), *rest


def results(op, groups, upstream, x, *parameters):
    leaves = [tensor.detach().requires_grad_() for tensor in (x, *parameters)]
    y = op(leaves[0], groups, *leaves[1:])
    return y, *torch.autograd.grad(y, leaves, upstream)


def assert_matches_float64(op, groups, tensors, tolerance, plain=by_definition):
    wanted = results(plain, groups, *(tensor.double() for tensor in tensors))
    for actual, exact in zip(results(op, groups, *tensors), wanted, strict=True):
        assert relative_error(actual, exact) < tolerance


@pytest.mark.parametrize("modulated", [True, False])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((2, 16, 8, 8), 4),
        ((3, 6, 5, 7), 2),
        ((1, 5, 1, 3), 5),
        ((2, 8, 1, 1), 1),
        ((2, 96, 19, 23), 4),  # Several chunks; groups straddle channel blocks.
        ((1, 384, 7, 6), 32),
        ((1, 64, 97, 91), 2),  # More tiles than MAX_CHUNKS chunks of the usual size hold.
    ],
)
def test_output_and_every_gradient(fused, guarded, shape, groups, modulated):
    tensors = [guarded(tensor) for tensor in inputs(shape, fused)]
    assert_matches_float64(adagn, groups, tensors[: 4 + modulated], 2 * TOLERANCE[torch.float32])


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("op", [adagn, adagn_reference])
def test_dtypes(fused, op, dtype):
    tensors = inputs((2, 24, 9, 11), fused, dtype)
    assert op(tensors[1], 2, *tensors[2:]).dtype == dtype
    assert_matches_float64(op, 2, tensors, TOLERANCE[dtype])


@pytest.mark.parametrize("measured", [True, False])
@pytest.mark.parametrize(
    ("shape", "groups", "split"),
    [((2, 12, 5, 7), 3, 5), ((2, 96, 13, 11), 4, 80), ((1, 384, 4, 4), 32, 256)],
)
def test_two_sources_and_an_input_bias(fused, guarded, shape, groups, split, measured):
    """A group straddles the two sources, which are tiled differently."""
    upstream, h, weight, bias, modulation = inputs(shape, fused)
    x, skip = (
        part.clone(memory_format=torch.channels_last) for part in (h[:, :split], h[:, split:])
    )

    def ours(x, groups, skip, input_bias, *parameters):
        if measured:
            x, skip = (residual_add(t / 2, 0 * t[0, :, 0, 0], t / 2) for t in (x, skip))
        return adagn(x, groups, *parameters, input_bias, skip)

    def plain(x, groups, skip, input_bias, *parameters):
        return by_definition(
            torch.cat([x, skip], 1) + input_bias[:, None, None], groups, *parameters
        )

    tensors = [guarded(t) for t in (upstream, x, skip, weight * bias, weight, bias, modulation)]
    assert_matches_float64(ours, groups, tensors, 2 * TOLERANCE[torch.float32], plain)


def test_a_large_mean_does_not_cost_the_variance(fused):
    upstream, x, *parameters = inputs((1, 8, 40, 40), fused)
    assert_matches_float64(adagn, 2, [upstream, x + 3000, *parameters], 1e-3)


def test_any_memory_layout(fused):
    upstream, x, weight, bias, modulation = inputs((2, 8, 5, 6), fused)
    wide = torch.cat([modulation, modulation], 1)
    for strided in (wide[:, 3:19], wide[:, ::2], modulation[:1].expand(2, -1)):
        tensors = [upstream.contiguous(), x.contiguous(), weight, bias, strided]
        assert_matches_float64(adagn, 4, tensors, TOLERANCE[torch.float32])


def test_a_sample_does_not_depend_on_its_batch(fused):
    _, x, weight, bias, modulation = inputs((3, 16, 30, 30), fused)
    alone = adagn(x[2:], 4, weight, bias, modulation[2:])
    assert torch.equal(alone, adagn(x, 4, weight, bias, modulation)[2:])


def test_registration(fused):
    from tcd_kernels.triton.adagn import forward

    x, *rest = [tensor.requires_grad_() for tensor in inputs((2, 8, 3, 5), fused)[1:]]
    assert set(
        torch.library.opcheck(forward, (x, None, *rest, None, None, None, 2, 1e-5)).values()
    ) == {"SUCCESS"}


def test_wrong_shapes_are_refused():
    _, x, weight, bias, modulation = inputs((2, 8, 3, 5), "cpu")
    for arguments in [(3, weight, bias), (2, weight[1:], bias), (2, weight, bias, modulation[:1])]:
        with pytest.raises(ValueError, match="must be"):
            adagn(x, *arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("channels", "size"), [(128, 128), (384, 128), (768, 64), (1024, 16)])
def test_the_papers_shapes(fused, channels, size, dtype):
    tensors = inputs((4, channels, size, size), fused, dtype)
    assert_matches_float64(adagn, 32, tensors, 2 * TOLERANCE[dtype])


@pytest.mark.gpu
def test_more_values_than_int32_counts(fused):
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GB")
    _, x, weight, bias, _ = inputs((1, 384, 128, 128), fused, torch.float16)
    batch = x.expand(350, -1, -1, -1)
    assert torch.equal(adagn(batch, 32, weight, bias)[-1:], adagn(x, 32, weight, bias))
