"""What this device can do at best. Other rates are given as a share of these."""

import torch

from bench.support.harness import DEVICE, GPU
from tcd_fast.runtime.precision import sampling_dtype

REPEATS = 10


def test_copy(measure):
    source = torch.rand(2**28 if GPU else 2**25, device=DEVICE)
    target = torch.empty_like(source)

    def work():
        target.copy_(source)

    measure("Memory copy", "limit", work, 7, repeats=REPEATS, moved=2 * source.nbytes)
    assert torch.equal(source, target)


def test_matrix_product(measure):
    size = 8192 if GPU else 2048
    matrix = torch.randn(size, size, device=DEVICE, dtype=sampling_dtype(DEVICE))
    product = torch.empty_like(matrix)

    def work():
        torch.mm(matrix, matrix, out=product)

    measure("Matrix product", "limit", work, 5, repeats=REPEATS, flops=2 * size**3)
    assert abs(product.float().std() / size**0.5 - 1) < 0.05
