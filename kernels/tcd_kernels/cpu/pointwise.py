"""The 1×1 convolution in C++."""

from torch import Tensor

from tcd_kernels import _cpu
from tcd_kernels.cpu.arrays import empty, gemm, image, pixels, plain, team
from tcd_kernels.cpu.integers import outputs_of


def pointwise_conv(x: Tensor, matrix: Tensor, skip: Tensor | None) -> Tensor:
    packed = matrix[None] if matrix.ndim == 2 else matrix
    out = empty(len(x), *x.shape[2:], outputs_of(packed))
    _cpu.pointwise(pixels(x), pixels(skip), plain(packed), out, gemm(), team())
    return image(out)
