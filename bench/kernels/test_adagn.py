import pytest
import torch.nn.functional as F

from bench.support.harness import case
from bench.support.ops import BATCH, compare, directions, implementations, random
from tcd_kernels import adagn

activations = pytest.mark.parametrize(
    "shape",
    [
        case((BATCH, 128, 128, 128)),
        case((BATCH, 768, 64, 64)),
        case((BATCH, 512, 16, 16), slow=True),
        case((3, 96, 109, 91), slow=True),
    ],
)


def plain_adagn(x, weight, bias, modulation):
    scale, shift = modulation[:, :, None, None].chunk(2, 1)
    return F.silu(F.group_norm(x, 32, weight, bias) * (1 + scale) + shift)


@implementations
@directions
@activations
def test_adagn(measure, shape, backward, implementation):
    samples, channels = shape[:2]
    inputs = [random(*shape), random(channels), random(channels), random(samples, 2 * channels)]
    # It reads to measure, then reads and writes; backwards, it reads two tensors twice and writes.
    moved = inputs[0].nbytes * (8 if backward else 3)

    def ours(x, *parameters):
        return adagn(x, 32, *parameters)

    compare(measure, "AdaGN", implementation, ours, plain_adagn, inputs, backward, moved)
