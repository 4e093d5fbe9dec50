"""Checks the path in use on this machine against references."""

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tcd_fast.forecast.sampler import Sampler
from tcd_fast.forecast.solvers import ddim, dpmpp
from tcd_fast.forecast.tuning import Choice, freeze_fastest, methods_for
from tcd_fast.formats import grid
from tcd_fast.imaging import preprocess
from tcd_fast.model.config import PAPER, TINY, Config
from tcd_fast.model.convolutions import PYTORCH, Conv, Upsample, method_name
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.run import new_model
from tcd_fast.model.unet import Block
from tcd_fast.runtime.graphs import capturer_for
from tcd_fast.runtime.precision import dtype_name, relative_error, sampling_dtype, training_dtype
from tcd_fast.runtime.seeds import initialising, stream
from tcd_kernels import (
    Features,
    Norm,
    adagn,
    backend_for,
    ddim_update,
    integers_suit,
    pack_winograd,
    residual_add,
    roi_loss,
    use_backend,
    winograd_conv,
)
from tcd_kernels.winograd import winograd_conv_reference

TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}
NETWORK_FACTOR = 10  # Rounding adds up over a network's layers and a sampler's steps.


class Check(NamedTuple):
    name: str
    error: float  # Relative to the reference, in the Euclidean norm.
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


def random_model(config: Config) -> Forecaster:
    """A model in which every weight matters: a new one's output layer is zero."""
    with initialising("random model"):
        model = new_model(config).eval()
        for parameter in (each for unet in model.unets() for each in unet.parameters()):
            parameter.data += 0.02 * torch.randn_like(parameter)
    return model


def run_checks(device: torch.device) -> Iterator[Check]:
    faint = np.full(grid.SCREENING_SHAPE, preprocess.CONTENT_THRESHOLD / 2, np.float32)
    masked, expected = preprocess.soft_mask(faint), preprocess.ATTENUATION * faint
    error = relative_error(torch.from_numpy(masked), torch.from_numpy(expected))
    yield Check("C++ soft mask", error, TOLERANCE[torch.float32])
    for dtype in dict.fromkeys([torch.float32, training_dtype(device), sampling_dtype(device)]):
        yield from _check_ops(device, dtype)
    if backend_for(device) == "triton":
        yield from _check_convolutions(device)
    elif backend_for(device) == "native" and integers_suit(128, 128):
        yield _check_integers()
    yield from _check_sampler(device)


def layer_choices(device: torch.device) -> list[Choice]:
    """How this GPU runs each layer shape of the paper's model."""
    if device.type != "cuda" or backend_for(device) != "triton":
        return []
    return freeze_fastest(random_model(PAPER).place(device), sampling_dtype(device))


def _check_ops(device: torch.device, dtype: torch.dtype) -> Iterator[Check]:
    generator = stream("doctor")

    def random(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape, generator=generator).to(device, dtype)

    image = random(2, 384, 14, 12, dtype=dtype).contiguous(memory_format=torch.channels_last)
    target, weights = random(*image.shape), random(*image.shape).abs()
    table = dpmpp(5).table.float().to(device)

    def update(v: Tensor) -> Tensor:
        x = target.to(torch.promote_types(v.dtype, torch.float32), copy=True)
        ddim_update(
            x, v.detach(), weights.to(x, copy=True), table, torch.tensor([2], device=device)
        )
        return x

    def normalise(x: Tensor, weight: Tensor, bias: Tensor, modulation: Tensor) -> Tensor:
        return adagn(x, 32, weight, bias, modulation)

    def join(x: Tensor, skip: Tensor, bias: Tensor, weight: Tensor) -> Tensor:
        return adagn(residual_add(x, bias, x), 32, weight, weight, None, weight, skip)

    def convolve(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        arguments = x, kernel, Norm(32, bias, bias), bias, x
        exact = x.dtype == torch.float64
        return winograd_conv_reference(*arguments) if exact else winograd_conv(*arguments).values

    ops: list[tuple[str, Callable[..., Tensor], list[Tensor]]] = [
        ("AdaGN and its gradients", normalise, [image, random(384), random(384), random(2, 768)]),
        (
            "Residual add into AdaGN with a skip",
            join,
            [image, image[:, :128], random(384), random(512)],
        ),
        ("ROI loss and its gradient", lambda x: 1e4 * roi_loss(x, target, weights), [image]),
        ("DDIM update", update, [image]),
    ]
    if backend_for(device) == "native":
        kernel = random(384, 384, 3, 3) / 60
        ops.append(
            ("Winograd convolution and its gradients", convolve, [image, kernel, random(384)])
        )
    for name, op, inputs in ops:
        actual = _with_gradients(op, inputs)
        with use_backend("reference"):
            wanted = _with_gradients(op, [tensor.double() for tensor in inputs])
        error = float(np.max([relative_error(*pair) for pair in zip(actual, wanted, strict=True)]))
        yield Check(f"{name}, {dtype_name(dtype)}", error, TOLERANCE[dtype])


@torch.no_grad()
def _check_convolutions(device: torch.device) -> Iterator[Check]:
    """Each method that sampling may choose, in a block with a skip and in upsampling."""
    dtype = sampling_dtype(device)
    with initialising("doctor"):
        exact = nn.ModuleList([Block(128, 128, 32, skip=128), Upsample(128, 128)]).double()
        images, modulation = torch.randn(2, 2, 128, 14, 18), torch.randn(2, 256)

    def run(layers: nn.ModuleList, images: Tensor, modulation: Tensor) -> Tensor:
        block, upsample = layers
        x = block(Features(images[0]), modulation, Features(images[1]))
        return upsample(x, None, upsample.bias).values

    with use_backend("reference"):
        wanted = run(exact, images.double(), modulation.double())
    for method in methods_for(Conv(128, 128), device)[1:]:
        layers = copy.deepcopy(exact).to(device, torch.float32)
        for layer in (each for each in layers.modules() if isinstance(each, Conv)):
            layer.freeze(dtype, method if method in methods_for(layer, device) else PYTORCH)
        actual = run(layers, images.to(device, dtype), modulation.to(device))
        name = f"{method_name(method)} convolution, {dtype_name(dtype)}"
        yield Check(name, relative_error(actual, wanted), 3 * TOLERANCE[dtype])


def _check_integers() -> Check:
    """112 outputs take blocks of every width."""
    generator = stream("doctor")
    x, kernel = (torch.randn(s, generator=generator) for s in [(1, 128, 21, 18), (112, 128, 3, 3)])
    actual = winograd_conv(x, pack_winograd(kernel, False, integers=True)).values
    error = relative_error(actual, winograd_conv_reference(x.double(), kernel.double()))
    return Check("Winograd convolution, 16-bit integers", error, TOLERANCE[torch.float16])


def _with_gradients(op: Callable[..., Tensor], inputs: list[Tensor]) -> list[Tensor]:
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    output = op(*inputs)
    return [output, *torch.autograd.grad(output.sum(), inputs)] if output.grad_fn else [output]


def _check_sampler(device: torch.device) -> Iterator[Check]:
    """Meets a batch size again with new inputs and a new step count, as batch forecasts do."""
    model, exact = random_model(TINY).place(device), Sampler(random_model(TINY).double())
    model.unet.freeze(sampling_dtype(device))
    sampler = Sampler(model, capturer_for(device))
    generator, errors = stream("doctor"), []
    for size, plan in ((2, ddim(1)), (1, ddim(2)), (2, dpmpp(4))):
        inputs = [
            torch.randn(size, 1, *TINY.canvas, generator=generator),
            torch.randn(size, model.coding.plane_count, *TINY.canvas, generator=generator),
            torch.randn(size, model.code_size, generator=generator),
        ]
        noise, conditions, code = (tensor.to(device) for tensor in inputs)
        actual = sampler(noise, conditions, code, plan)
        noise, conditions, code = (tensor.double() for tensor in inputs)
        with use_backend("reference"):
            errors.append(relative_error(actual, exact(noise, conditions, code, plan)))
    name = "Sampling by graph replay" if sampler.capturer else "Sampling"
    yield Check(name, float(np.max(errors)), NETWORK_FACTOR * TOLERANCE[sampling_dtype(device)])
