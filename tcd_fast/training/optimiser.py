"""The learning-rate schedule and the moving average of the weights."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

ALIGNMENT = 64  # Each weight starts at a multiple of this many values, for vector loads and cuDNN.


def learning_rate(step: int, total: int, peak: float, warmup: float) -> float:
    """Linear over the first `warmup` of the steps, then half a cosine. Steps count from 0."""
    rising = math.ceil(warmup * total)
    if step < rising:
        return peak * (step + 1) / rising
    return peak * (1 + math.cos(math.pi * (step - rising) / (total - rising))) / 2


def ema_weight(step: int, decay: float) -> float:
    """The share of the newest weights. Its warm-up lets a short run forget its initial ones."""
    return 1 - min(decay, step / (step + 9))


def flat_views(weights: Sequence[Tensor], extra: int = 0) -> tuple[Tensor, list[Tensor]]:
    """Zeros, and a view of them laid out like each weight. `extra` more follow the last view."""
    sizes = [math.ceil(weight.numel() / ALIGNMENT) * ALIGNMENT for weight in weights]
    flat = weights[0].new_zeros(sum(sizes) + extra)
    parts = zip(weights, flat.split([*sizes, extra]), strict=False)
    return flat, [part.as_strided(weight.shape, weight.stride()) for weight, part in parts]


@torch.no_grad()
def flatten_parameters(module: nn.Module) -> Tensor:
    """Move the weights into one tensor, layouts kept, so that one kernel can average them all."""
    flat, views = flat_views(weights := list(module.parameters()))
    for weight, view in zip(weights, views, strict=True):
        weight.data = view.copy_(weight)
    return flat
