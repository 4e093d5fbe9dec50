import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tcd_fast.runtime.precision import relative_error
from tcd_kernels import (
    Features,
    Norm,
    _cpu,
    adagn,
    pack_winograd,
    residual_add,
    use_backend,
    winograd_conv,
    winograd_suits,
)
from tcd_kernels.cpu import arrays
from tcd_kernels.winograd import winograd_conv_reference

SIZE = st.integers(1, 11)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def inputs(samples, height, width, own, skipped, outputs, upsample):
    generator, channels, zoom = torch.Generator().manual_seed(0), own + skipped, 1 + upsample
    shapes = {
        "x": (samples, own, height, width),
        "kernel": (outputs, channels, 3, 3),
        "skip": (samples, skipped, height, width),
        "modulation": (samples, 2 * channels),
        "bias": (outputs,),
        "residual": (samples, outputs, zoom * height, zoom * width),
    }
    shapes |= dict.fromkeys(["weight", "shift", "input_bias"], (channels,))
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def layer(convolve, t, upsample):
    skip = t["skip"] if t["skip"].shape[1] else None
    norm = Norm(1, t["weight"], t["shift"], t["modulation"], t["input_bias"], skip)
    return convolve(t["x"], t["kernel"], norm, t["bias"], t["residual"], upsample)


def assert_matches_float64(tensors, run):
    """The result, the next norm's use of its moments, and every gradient."""

    def results(convolve, dtype):
        leaves = {name: t.to(dtype, copy=True).requires_grad_() for name, t in tensors.items()}
        out = run(convolve, leaves)
        values, ones = Features.of(out).values, torch.ones_like(leaves["bias"])
        used = [leaf for leaf in leaves.values() if leaf.numel()]
        gradients = torch.autograd.grad(
            values, used, leaves["residual"].detach(), allow_unused=True
        )
        joined = torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])
        return values, adagn(out, 1, ones, ones), joined, *gradients[:2]

    exact = results(winograd_conv_reference, torch.float64)
    for actual, wanted in zip(results(winograd_conv, torch.float32), exact, strict=True):
        assert relative_error(actual, wanted) < 2e-5


@settings(max_examples=80)
@given(
    st.integers(1, 3),
    SIZE,
    SIZE,
    st.integers(3, 70),
    st.integers(0, 18),
    st.integers(3, 70),
    st.booleans(),
)
def test_any_size_with_everything_fused(samples, height, width, own, skipped, outputs, upsample):
    tensors = inputs(samples, height, width, own, skipped, outputs, upsample)
    assert_matches_float64(tensors, lambda convolve, t: layer(convolve, t, upsample))


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("upsample", [False, True])
@pytest.mark.parametrize(
    "sizes", [(3, 61, 50, 16, 16, 16), (2, 38, 45, 130, 0, 67), (1, 9, 9, 300, 0, 16)]
)
def test_many_blocks_on_any_number_of_threads(threads, count, upsample, sizes):
    threads(count)
    tensors = inputs(*sizes, upsample)
    assert_matches_float64(tensors, lambda convolve, t: layer(convolve, t, upsample))


@pytest.mark.parametrize("upsample", [False, True])
def test_the_bare_convolution_and_a_packed_weight(upsample):
    t = inputs(2, 7, 10, 19, 0, 16, upsample)
    assert_matches_float64(t, lambda convolve, t: convolve(t["x"], t["kernel"], upsample=upsample))
    packed = pack_winograd(t["kernel"], upsample)
    both = [winograd_conv(t["x"], k, upsample=upsample).values for k in (packed, t["kernel"])]
    assert torch.equal(*both) and len(packed) == (25 if upsample else 36)


@given(
    st.integers(1, 3), SIZE, SIZE, st.integers(1, 9), st.integers(1, 5), st.sampled_from([0, 300])
)
def test_residual_add_into_adagn(samples, height, width, size, groups, offset):
    """With groups that straddle the two sources, and a mean far above the spread."""
    channels = (size + 2) * groups
    t = inputs(samples, height, width, channels - 2, 2, channels - 2, False)
    t["bias"], t["skip"] = t["bias"] + offset, t["skip"] + offset
    del t["kernel"]

    def results(dtype):
        v = {name: tensor.to(dtype, copy=True).requires_grad_() for name, tensor in t.items()}
        x = residual_add(v["x"], v["bias"], v["residual"])
        y = adagn(x, groups, v["weight"], v["shift"], v["modulation"], v["input_bias"], v["skip"])
        gradients = torch.autograd.grad(y.square().sum(), list(v.values()))
        return y, torch.cat([gradient.flatten() for gradient in gradients])

    for actual, wanted in zip(results(torch.float32), results(torch.float64), strict=True):
        assert relative_error(actual, wanted) < (1e-3 if offset else 1e-5)


def test_silu_over_its_whole_range_and_nan():
    z = torch.cat([torch.linspace(-30, 30, 999), torch.tensor([-1e30, -100, 100, 1e30, torch.nan])])
    actual = adagn(torch.zeros(1, len(z), 1, 1), 1, torch.ones(len(z)), z).flatten()
    wanted = torch.nn.functional.silu(z.double()).float()
    torch.testing.assert_close(actual[1:-5], wanted[1:-5], rtol=2e-6, atol=1e-12)
    torch.testing.assert_close(actual[-5:], wanted[-5:], equal_nan=True)


def test_narrow_strided_and_other_layers_stay_direct():
    wide = torch.empty(16, 16, 3, 3)
    assert winograd_suits(wide, 1) and winograd_suits(torch.empty(1, 128, 3, 3), 1)
    for weight, stride in [(wide, 2), (wide[:2], 1), (wide[..., :1, :1], 1), (wide.double(), 1)]:
        assert not winograd_suits(weight, stride)
    with use_backend("reference"):
        assert not winograd_suits(wide, 1)


def test_wrong_arguments_are_refused():
    t = inputs(2, 5, 5, 8, 0, 4, False)
    x, kernel = t["x"], t["kernel"]
    for arguments in [
        (x[:, 1:], kernel),
        (x.double(), kernel),
        (x[:0], kernel),
        (x, kernel[..., :2]),
        (x, pack_winograd(kernel, True)),
        (x, kernel, None, t["weight"]),
        (x, kernel, None, t["bias"], t["residual"][:1]),
    ]:
        with pytest.raises(ValueError, match="must be"):
            winograd_conv(*arguments)
    with pytest.raises(ValueError, match="moments must be"):
        _cpu.measure(arrays.pixels(x), np.empty((2, 1, 2, 8), "f"), (1, 0))


@pytest.mark.parametrize(
    ("most", "chosen"),
    [("default", "SSE2 None"), ("avx2", "AVX2 AVX2"), ("avx2", "AVX2 AVX-VNNI")],
)
def test_narrower_instruction_sets(most, chosen):
    environment = os.environ | {"ATEN_CPU_CAPABILITY": most}
    if chosen == "AVX2 AVX2":
        environment["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    script = "from tcd_kernels._cpu import *; print(instruction_set(), integer_instructions())"
    if chosen == f"{_cpu.instruction_set()} {_cpu.integer_instructions()}":
        pytest.skip("the other tests use this set")
    found = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    if found.strip() != chosen:
        pytest.skip("this processor lacks the set")
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        Path(__file__).parent,
        "-k",
        "any_size or whole_range",
    ]
    subprocess.run(tests, env=environment, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_it_starts_no_threads_beyond_pytorchs():
    script = """if True:
        import os, torch, tcd_kernels
        torch.set_num_threads(3)
        x, kernel = torch.randn(4, 64, 64, 64), torch.randn(64, 64, 3, 3)
        (x.view(1024, -1) @ x.view(1024, -1)).sum()
        before = set(os.listdir("/proc/self/task"))
        tcd_kernels.winograd_conv(x, kernel)
        print(set(os.listdir("/proc/self/task")) == before, tcd_kernels.cpu.arrays.team()[1] > 0)
    """
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True"] * 2
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 5e-3)])
@pytest.mark.parametrize(
    ("sizes", "upsample"), [((1, 13, 9, 70, 0, 5), False), ((2, 1, 3, 5, 3, 66), True)]
)
@torch.no_grad()
def test_the_triton_transforms(fused, guarded, sizes, upsample, dtype, tolerance):
    """The result, and the next norm's use of its moments."""
    t = {name: tensor.to(fused) for name, tensor in inputs(*sizes, upsample).items()}
    for name in ("x", "skip", "residual"):
        t[name] = guarded(t[name].to(dtype, memory_format=torch.channels_last))
    packed, ones = pack_winograd(t["kernel"], upsample).to(dtype), torch.ones_like(t["bias"])
    found = layer(
        partial(winograd_conv, tiles=4 if upsample else 8), t | {"kernel": packed}, upsample
    )
    with use_backend("reference"):
        wanted = layer(winograd_conv_reference, {n: v.double() for n, v in t.items()}, upsample)
        normalised = adagn(wanted, 1, ones, ones)
    assert relative_error(found.values, wanted) < tolerance
    assert relative_error(adagn(found, 1, ones, ones), normalised) < tolerance
