"""Winograd's F(4×4, 3×3): two transforms in C++, with 36 matrix products between them."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from tcd_kernels import _cpu, tiles
from tcd_kernels.cpu.adagn import Normalised, Settings
from tcd_kernels.cpu.arrays import empty, empty_moments, gemm, image, pixels, plain, team
from tcd_kernels.cpu.integers import outputs_of, pack_integers


class Source(NamedTuple):
    """What the input transform reads."""

    x: np.ndarray
    skip: np.ndarray | None = None
    terms: np.ndarray | None = None


def pack(weight: Tensor, upsample: bool, integers: bool = False) -> Tensor:
    taps = weight.detach().permute(2, 3, *((0, 1) if integers else (1, 0)))
    transform = _kernel_transform(upsample)
    packed = torch.from_numpy(empty(len(transform), *taps.shape[2:]))
    torch.mm(transform, taps.reshape(9, -1), out=packed.flatten(1))
    return pack_integers(packed) if integers else packed


@functools.cache
def _kernel_transform(upsample: bool) -> Tensor:
    """G ⊗ G."""
    matrix = tiles.matrices(tiles.WHOLE_POINTS, upsample).kernel
    return torch.from_numpy(np.kron(matrix, matrix).astype(np.float32))


def convolve(
    source: Source, packed: Tensor, bias: Tensor | None = None, residual: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The result and its moments."""
    samples, height, width, _ = source.x.shape
    zoom = 2 if len(packed) == 25 else 1
    out = empty(samples, zoom * height, zoom * width, outputs_of(packed))
    moments, added = empty_moments(out), (plain(bias), pixels(residual))
    _cpu.convolve(*source, zoom == 2, plain(packed), *added, out, moments, gemm(), team())
    return image(out), torch.from_numpy(moments)


def _parameter_gradients(
    source: Source, upstream: np.ndarray, upsample: bool
) -> tuple[Tensor, Tensor]:
    """Of the weight and the bias. The input's planes are made again, not kept."""
    transform = _kernel_transform(upsample)
    parts = torch.from_numpy(_cpu.parameter_gradients(*source, upsample, upstream, gemm(), team()))
    rows = parts.sum(0) if len(parts) > 1 else parts[0]
    of_taps = transform.T @ rows[:-1].view(len(transform), -1)
    return of_taps.view(3, 3, -1, rows.shape[1]).permute(3, 2, 0, 1), rows[-1].clone()


class Convolution(torch.autograd.Function):
    """With `settings` None there is no norm, and `inputs` is x alone."""

    @staticmethod
    def forward(
        ctx: Any,
        upsample: bool,
        settings: Settings | None,
        weight: Tensor,
        bias: Tensor | None,
        residual: Tensor | None,
        *inputs: Tensor,
    ) -> tuple[Tensor, Tensor]:
        source, _ = _read(inputs, settings, None)
        packed = weight if weight.ndim == 3 else pack(weight, upsample)
        out, moments = convolve(source, packed, bias, residual)
        if ctx is not None:  # Sampling calls this directly, and spares autograd's overhead.
            ctx.save_for_backward(weight, *inputs)
            ctx.upsample, ctx.settings, ctx.terms = upsample, settings, source.terms
            ctx.mark_non_differentiable(moments)
        return out, moments

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        weight, *inputs = ctx.saved_tensors
        if weight.ndim == 3:
            raise RuntimeError("a packed weight is for inference: it has no gradient")
        source, normalised = _read(tuple(inputs), ctx.settings, ctx.terms)
        above, needs = pixels(upstream), ctx.needs_input_grad
        of_weight, of_bias = _parameter_gradients(source, above, ctx.upsample)
        own = None, None, of_weight, of_bias if needs[3] else None, upstream if needs[4] else None
        if not any(needs[5:]):
            return *own, *(None for _ in inputs)
        below = convolve(Source(above), pack(weight.flip(2, 3).transpose(0, 1), False))[0]
        if ctx.upsample:
            below = F.avg_pool2d(below, 2, divisor_override=1)
        return *own, *(normalised.backward(below) if normalised else [below])


def _read(
    inputs: tuple[Tensor, ...], settings: Settings | None, terms: np.ndarray | None
) -> tuple[Source, Normalised | None]:
    if settings is None:
        return Source(pixels(inputs[0])), None
    normalised = Normalised(inputs, settings, terms)
    return Source(normalised.x, normalised.skip, normalised.terms), normalised
