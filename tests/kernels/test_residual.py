import pytest
import torch

from tcd_fast.runtime.precision import relative_error
from tcd_kernels import adagn, residual_add
from tcd_kernels.residual import residual_add_reference


def inputs(shape, device, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    x, residual = (
        torch.randn(shape, generator=generator).to(device, dtype, memory_format=torch.channels_last)
        for _ in range(2)
    )
    return x, torch.randn(shape[1], generator=generator).to(device), residual


@pytest.mark.parametrize("op", [residual_add, residual_add_reference])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("shape", "count"), [((2, 5, 3, 7), 2), ((2, 72, 13, 11), 3)])
def test_sum_and_gradients(fused, guarded, op, dtype, shape, count):
    tensors = [guarded(t).requires_grad_() for t in inputs(shape, fused, dtype)[:count]]
    x, bias, *residual = exact = [t.detach().double().requires_grad_() for t in tensors]
    actual, wanted = op(*tensors).values, sum(residual, x + bias[:, None, None])
    assert actual.dtype == dtype
    actual = actual, *torch.autograd.grad(actual, tensors, tensors[0].detach())
    wanted = wanted, *torch.autograd.grad(wanted, exact, x.detach())
    for pair in zip(actual, wanted, strict=True):
        assert relative_error(*pair) < 4 * torch.finfo(dtype).eps


def test_its_moments_are_those_of_the_rounded_sum(fused):
    x, bias, residual = inputs((2, 24, 15, 17), fused, torch.float16)
    features = residual_add(x, bias + 500, residual)
    given, remeasured = (adagn(source, 4, bias, bias) for source in (features, features.values))
    assert relative_error(given, remeasured) < 1e-4


def test_registration(fused):
    from tcd_kernels.triton.residual import forward

    tensors = [tensor.requires_grad_() for tensor in inputs((2, 8, 3, 5), fused)]
    assert set(torch.library.opcheck(forward, tensors).values()) == {"SUCCESS"}


def test_wrong_shapes_are_refused():
    x, bias, residual = inputs((2, 8, 3, 5), "cpu")
    for arguments in [(bias[1:],), (bias, residual[:1])]:
        with pytest.raises(ValueError, match="must be"):
            residual_add(x, *arguments)
