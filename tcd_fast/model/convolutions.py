"""Convolutions with ordinary weights that run in an equal but cheaper form.

Each stores the weights of the plain layer and derives the kernel it runs with. None adds its own
bias unasked: that may ride in the next norm instead.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tcd_kernels import (
    Features,
    Norm,
    adagn,
    pack_winograd,
    pointwise_conv,
    residual_add,
    winograd_conv,
    winograd_suits,
)

TENSOR_CORE_CHANNELS = 8


class Conv(nn.Conv2d):
    bias: Tensor
    upsample = False

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, padding=size // 2)
        self.frozen = self.packed = False

    def forward(  # type: ignore[override]
        self,
        x: Features,
        norm: Norm | None = None,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Features:
        """conv(adagn(x, *norm)) + bias + residual. A residual comes with a bias."""
        if self._winograd():
            return winograd_conv(x, self.weight, norm, bias, residual, self.upsample)
        y = self.direct(adagn(x, *norm) if norm else x.values)
        return Features(y) if bias is None else residual_add(y, bias, residual)

    def direct(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernel(), None, self.stride, self.padding)

    def derive(self, weight: Tensor) -> Tensor:
        return weight

    def kernel(self) -> Tensor:
        if self.frozen:
            return self.weight
        return self.derive(self.weight).contiguous(memory_format=torch.channels_last)

    def freeze(self, dtype: torch.dtype) -> None:
        """For inference: the derived kernel takes the weight's place, so it cannot go stale."""
        if self.frozen:
            return
        self.packed = dtype == self.weight.dtype and self._winograd()
        kernel = pack_winograd(self.weight, self.upsample) if self.packed else self.kernel()
        self.weight = nn.Parameter(kernel.detach().to(dtype), requires_grad=False)
        self.frozen = True

    def _winograd(self) -> bool:
        return self.packed if self.frozen else winograd_suits(self.weight, self.stride[0])


class Stem(Conv):
    """Pads its input channels with zeros to a width that tensor cores take."""

    def derive(self, weight: Tensor) -> Tensor:
        return _pad_channels(weight)

    def direct(self, x: Tensor) -> Tensor:
        x = _pad_channels(x.to(self.weight.dtype))
        return super().direct(x.contiguous(memory_format=torch.channels_last))


class Head(Conv):
    """Pads its output channels likewise."""

    def derive(self, weight: Tensor) -> Tensor:
        return _pad_channels(weight.transpose(0, 1)).transpose(0, 1)

    def direct(self, x: Tensor) -> Tensor:
        return super().direct(x)[:, : self.out_channels]


class Upsample(Conv):
    """Nearest 2× upsampling and a 3×3 convolution, as one 4×4 transposed one: 4/9 of the work."""

    upsample = True

    def derive(self, weight: Tensor) -> Tensor:
        # An input pixel fills a 2×2 block, so it meets the sum of each 2×2 window of taps.
        padded = F.pad(weight.flip(2, 3).transpose(0, 1), (1, 1, 1, 1))
        rows = padded[:, :, 1:] + padded[:, :, :-1]
        return rows[..., 1:] + rows[..., :-1]

    def direct(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, self.kernel(), stride=2, padding=1)


class Shortcut(Conv):
    """A 1×1 convolution of `x` and `skip` together."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, size=1)

    def project(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        return pointwise_conv(x, self.weight.flatten(1).T.to(x.dtype), skip)

    def kernel(self) -> Tensor:
        """The weight, laid out in memory as the matrix that `project` takes."""
        return self.weight.transpose(0, 1).contiguous().transpose(0, 1)


def _pad_channels(x: Tensor) -> Tensor:
    missing = -x.shape[1] % TENSOR_CORE_CHANNELS
    return F.pad(x, (0, 0, 0, 0, 0, missing)) if missing else x
