import pytest
import torch.nn.functional as F

from bench.support.harness import case
from bench.support.ops import BATCH, compare, directions, implementations, random
from tcd_kernels import adagn, residual_add


@implementations
@directions
@pytest.mark.parametrize("shape", [case((BATCH, 128, 128, 128)), case((3, 96, 109, 91), slow=True)])
def test_residual_add_into_adagn(measure, shape, backward, implementation):
    inputs = [random(*shape), random(shape[1]), random(*shape), random(shape[1])]

    def ours(x, bias, residual, weight):
        return adagn(residual_add(x, bias, residual), 32, weight, weight)

    def plain(x, bias, residual, weight):
        return F.silu(F.group_norm(x + bias[:, None, None] + residual, 32, weight, weight))

    moved = inputs[0].nbytes * (12 if backward else 5)
    compare(measure, "Add and norm", implementation, ours, plain, inputs, backward, moved)
