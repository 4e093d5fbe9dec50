"""Gives each wide layer of a U-Net the fastest method that is right on this GPU.

The first time a GPU meets a layer's shape, every method is checked against cuDNN and timed beside
it. The result is kept in Triton's cache, next to the compiled kernels.
"""

import copy
import hashlib
import logging
import math
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from tcd_fast.formats import grid
from tcd_fast.model.convolutions import (
    PYTORCH,
    TENSOR_CORE_CHANNELS,
    Conv,
    Head,
    Method,
    Shortcut,
    Stem,
    Winograd,
)
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.runtime.graphs import replay_seconds
from tcd_fast.runtime.precision import relative_error
from tcd_fast.runtime.seeds import stream
from tcd_kernels import Blocks, Features, adagn

log = logging.getLogger(__name__)

MIN_CHANNELS = 128  # In or out. A narrower layer would never repay the seconds of its tuning.
TOLERANCE = 5e-3  # Of one layer. Winograd in bfloat16 is coarser than this.
DIRECT = (Blocks(128, 256, 64, 8, 4), Blocks(128, 128, 64, 4, 3), Blocks(64, 256, 32, 4, 4))
TRANSFORMED = (Winograd(8), Winograd(4))
NARROW_DIRECT = Blocks(16, 256, 64, 4, 3)
DESCRIPTORS = (9, 0)  # The first GPUs with hardware for tensor descriptors.
CACHE_FILE = "trials.json"


class Trial(BaseModel):
    method: Method
    seconds: float  # With the norm that follows, which needs less time if it is given statistics.
    error: float  # Relative to cuDNN's result.


class Choice(BaseModel):
    layer: str
    trials: list[Trial]  # Those within TOLERANCE. PyTorch's is first.

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.seconds)


@torch.no_grad()
def freeze_fastest(model: Forecaster, dtype: torch.dtype) -> list[Choice]:
    """Freezes the diffusion U-Net while a slab of noise passes through. One choice a shape."""
    choices: dict[str, Choice] = {}

    def choose(layer: Conv, arguments: tuple[Any, ...]) -> None:
        name = describe(layer, arguments)
        if name not in choices:
            choices[name] = _remembered(name, dtype, lambda: try_methods(layer, arguments, dtype))
        layer.freeze(dtype, choices[name].best.method)

    hooks = []
    for layer in model.unet.modules():
        if isinstance(layer, Conv) and _worth_tuning(layer):
            hooks.append(layer.register_forward_pre_hook(choose))
        elif isinstance(layer, Conv):
            layer.freeze(dtype)
    if hooks:
        shape = grid.SLICES, 1 + model.coding.plane_count, *model.config.canvas
        noise = torch.randn(shape, generator=stream("tuning")).to(model.levels.device, dtype)
        modulation = model.levels.new_zeros(grid.SLICES, model.unet.modulation.out_features)
        model.unet(model.unet.fold(noise), modulation)
    for hook in hooks:
        hook.remove()
    return list(choices.values())


def describe(layer: Conv, arguments: tuple[Any, ...]) -> str:
    """All that a layer's time depends on."""
    x, *others = arguments
    height, width = x.values.shape[2:]
    first, rest = x.values.shape[1], layer.in_channels - x.values.shape[1]
    name = f"{type(layer).__name__} {first}{f'+{rest}' * bool(rest)} to {layer.out_channels}"
    return f"{name} at {height}×{width}" + ", residual" * (len(others) == 3)


def try_methods(layer: Conv, arguments: tuple[Any, ...], dtype: torch.dtype) -> list[Trial]:
    from triton.runtime.errors import OutOfResources

    trials, wanted = [], None
    for method in methods_for(layer, layer.weight.device):
        candidate = copy.deepcopy(layer)
        candidate.freeze(dtype, method)
        try:
            result = candidate.forward(*arguments).values
        except OutOfResources:  # This GPU has too little shared memory for these blocks.
            continue
        wanted = result if wanted is None else wanted
        if (error := relative_error(result, wanted)) <= TOLERANCE:
            trials.append(Trial(method=method, seconds=_seconds(candidate, arguments), error=error))
    return trials


def _worth_tuning(layer: Conv) -> bool:
    wide = max(layer.in_channels, layer.out_channels) >= MIN_CHANNELS
    return wide and not layer.frozen_as and len(methods_for(layer, layer.weight.device)) > 1


def methods_for(layer: Conv, device: torch.device) -> list[Method]:
    methods: list[Method] = [PYTORCH]
    if layer.stride != (1, 1):
        return methods
    if not isinstance(layer, Stem | Head | Shortcut):
        methods += TRANSFORMED
    sources = layer.parts if isinstance(layer, Shortcut) else [layer.in_channels]
    aligned = isinstance(layer, Stem) or not any(count % TENSOR_CORE_CHANNELS for count in sources)
    if aligned and (
        device.type != "cuda" or torch.cuda.get_device_capability(device) >= DESCRIPTORS
    ):
        methods += [NARROW_DIRECT] if isinstance(layer, Head) else DIRECT
    return methods


def _seconds(layer: Conv, arguments: tuple[Any, ...]) -> float:
    ones, groups = torch.ones_like(layer.bias), math.gcd(layer.out_channels, 32)

    def work() -> None:
        result: Features = layer.forward(*arguments)
        if not isinstance(layer, Head | Shortcut):
            adagn(result, groups, ones, ones)

    return replay_seconds(work)


def _remembered(name: str, dtype: torch.dtype, run_trials: Callable[[], list[Trial]]) -> Choice:
    import triton
    from triton.runtime.cache import get_cache_manager

    software = (
        version("tcd-fast"),
        torch.__version__,
        triton.__version__,
        torch.backends.cudnn.version(),
    )
    key = repr((name, dtype, torch.cuda.get_device_name(), software, TRANSFORMED, DIRECT))
    cache = get_cache_manager(hashlib.sha256(key.encode()).hexdigest())
    if path := cache.get_file(CACHE_FILE):
        return Choice.model_validate_json(Path(path).read_bytes())
    log.info("Timing the ways to run each layer on this GPU. This is done once.")
    choice = Choice(layer=name, trials=run_trials())
    if not choice.trials:  # These weights overflow, which says nothing about the next ones.
        return Choice(layer=name, trials=[Trial(method=PYTORCH, seconds=math.nan, error=0)])
    cache.put(choice.model_dump_json().encode(), CACHE_FILE)
    return choice
