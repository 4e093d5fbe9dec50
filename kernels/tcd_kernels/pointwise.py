"""A 1×1 convolution of two tensors side by side, as matrix products that need no join."""

import torch
from torch import Tensor

from tcd_kernels.backend import backend_for
from tcd_kernels.cpu import pointwise as cpu_pointwise


def pointwise_conv(x: Tensor, matrix: Tensor, skip: Tensor | None = None) -> Tensor:
    """`matrix` is (channels of x and skip, outputs). The result is channels-last.

    The C++ version is for inference: with gradients on, or off a CPU, these are PyTorch's products.
    It also takes a matrix from `pack_integers`.
    """
    native = not torch.is_grad_enabled() and backend_for(x.device, x.dtype) == "native"
    if native or matrix.dtype == torch.int16:
        return cpu_pointwise.pointwise_conv(x, matrix, skip)
    samples, channels, height, width = x.shape
    out = _pixel_rows(x) @ matrix[:channels]
    if skip is not None:
        out.addmm_(_pixel_rows(skip), matrix[channels:])
    return out.view(samples, height, width, -1).permute(0, 3, 1, 2)


def _pixel_rows(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(0, 2)
