"""Convolutions with ordinary weights that run in an equal but cheaper form.

Each stores the weights of the plain layer and derives the kernel it runs with. None adds its own
bias unasked: that may ride in the next norm instead.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tcd_kernels import (
    Blocks,
    Features,
    Norm,
    adagn,
    backend_for,
    direct_conv,
    integers_suit,
    pack_direct,
    pack_integers,
    pack_winograd,
    pointwise_conv,
    residual_add,
    winograd_conv,
    winograd_suits,
)

TENSOR_CORE_CHANNELS = 8


class Winograd(NamedTuple):
    tiles: int = 8  # That one of a GPU's programs takes.


# How a layer computes: by PyTorch's convolution, by `winograd_conv`, or by `direct_conv`.
Method = str | Winograd | Blocks
PYTORCH, WINOGRAD = "PyTorch", Winograd()


def method_name(method: Method) -> str:
    if isinstance(method, Blocks):
        return f"Direct {method.outputs}×{method.pixels}"
    return f"Winograd ×{method.tiles}" if isinstance(method, Winograd) else method


class Conv(nn.Conv2d):
    bias: Tensor
    upsample = False

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, padding=size // 2)
        self.frozen_as: Method | None = None

    def forward(  # type: ignore[override]
        self,
        x: Features,
        norm: Norm | None = None,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Features:
        """conv(adagn(x, *norm)) + bias + residual. A residual comes with a bias."""
        method = self.method()
        if isinstance(method, Winograd):
            return winograd_conv(x, self.weight, norm, bias, residual, self.upsample, method.tiles)
        values = self.fitted(adagn(x, *norm) if norm else x.values)
        if isinstance(method, Blocks):
            return direct_conv(values, self.weight, method, bias, residual)
        y = self.convolve(values)
        return Features(y) if bias is None else residual_add(y, bias, residual)

    def method(self) -> Method:
        default: Method = WINOGRAD if winograd_suits(self.weight, self.stride[0]) else PYTORCH
        return self.frozen_as or default

    def fitted(self, x: Tensor) -> Tensor:
        """The input as the kernel takes it."""
        return x

    def convolve(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernel(), None, self.stride, self.padding)

    def derive(self, weight: Tensor) -> Tensor:
        return weight

    def kernel(self) -> Tensor:
        """For PyTorch's convolution."""
        if self.frozen_as:
            return self.weight
        return self.derive(self.weight).contiguous(memory_format=torch.channels_last)

    def freeze(self, dtype: torch.dtype, method: Method | None = None) -> None:
        """For inference: the derived kernel takes the weight's place, so it cannot go stale.

        int16 is for a CPU. It means float32 with integer products, in the layers where they win.
        """
        if self.frozen_as:
            return
        integers = dtype == torch.int16 and self._integers_suit()
        dtype = torch.float32 if dtype == torch.int16 else dtype
        method = method or (self.method() if dtype == self.weight.dtype else PYTORCH)
        if isinstance(method, Blocks):
            kernel = self._packed_direct()
        elif isinstance(method, Winograd):
            kernel = pack_winograd(self.weight, self.upsample, integers)
        else:
            kernel = pack_integers(self.weight.flatten(1)[None]) if integers else self.kernel()
        self.weight = nn.Parameter(kernel if integers else kernel.detach().to(dtype), False)
        self.frozen_as = method

    def _integers_suit(self) -> bool:
        return self.method() == WINOGRAD and integers_suit(self.in_channels, self.out_channels)

    def _packed_direct(self) -> Tensor:
        return pack_direct(self.weight, self.upsample)


class Stem(Conv):
    """Pads its input channels with zeros to a width that tensor cores take."""

    def derive(self, weight: Tensor) -> Tensor:
        return _pad_channels(weight)

    def fitted(self, x: Tensor) -> Tensor:
        return _pad_channels(x.to(self.weight.dtype)).contiguous(memory_format=torch.channels_last)

    def _packed_direct(self) -> Tensor:
        return pack_direct(self.derive(self.weight))


class Head(Conv):
    """Pads its output channels likewise."""

    def derive(self, weight: Tensor) -> Tensor:
        return _pad_channels(weight.transpose(0, 1)).transpose(0, 1)

    def convolve(self, x: Tensor) -> Tensor:
        return super().convolve(x)[:, : self.out_channels]


class Upsample(Conv):
    """Nearest 2× upsampling and a 3×3 convolution, as one 4×4 transposed one: 4/9 of the work."""

    upsample = True

    def derive(self, weight: Tensor) -> Tensor:
        # An input pixel fills a 2×2 block, so it meets the sum of each 2×2 window of taps.
        padded = F.pad(weight.flip(2, 3).transpose(0, 1), (1, 1, 1, 1))
        rows = padded[:, :, 1:] + padded[:, :, :-1]
        return rows[..., 1:] + rows[..., :-1]

    def convolve(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, self.kernel(), stride=2, padding=1)


class Shortcut(Conv):
    """A 1×1 convolution of `x` and `skip` together."""

    def __init__(self, inputs: int, skip: int, outputs: int) -> None:
        super().__init__(inputs + skip, outputs, size=1)
        self.parts = (inputs, skip) if skip else (inputs,)

    def forward(self, x: Features, skip: Features | None = None) -> Features:  # type: ignore[override]
        second = None if skip is None else skip.values
        if isinstance(method := self.frozen_as, Blocks):
            return direct_conv(x.values, self.weight, method, skip=second, measure=False)
        matrix = self.weight
        if matrix.is_floating_point():
            matrix = matrix.flatten(1).T.to(x.values.dtype)
        return Features(pointwise_conv(x.values, matrix, second))

    def kernel(self) -> Tensor:
        """The weight, laid out in memory as the matrix that `pointwise_conv` takes."""
        return self.weight.transpose(0, 1).contiguous().transpose(0, 1)

    def _integers_suit(self) -> bool:
        suited = all(integers_suit(part, self.out_channels) for part in self.parts)
        return suited and backend_for(self.weight.device, self.weight.dtype) == "native"


def _pad_channels(x: Tensor) -> Tensor:
    missing = -x.shape[1] % TENSOR_CORE_CHANNELS
    return F.pad(x, (0, 0, 0, 0, 0, missing)) if missing else x
