"""The learning-rate schedule and the moving average of the weights."""

import math

import torch
from torch import Tensor


def learning_rate(step: int, total: int, peak: float, warmup: float) -> float:
    """Linear over the first `warmup` of the steps, then half a cosine. Steps count from 0."""
    rising = math.ceil(warmup * total)
    if step < rising:
        return peak * (step + 1) / rising
    return peak * (1 + math.cos(math.pi * (step - rising) / (total - rising))) / 2


def ema_weight(step: int, decay: float) -> float:
    """The share of the newest weights. Its warm-up lets a short run forget its initial ones."""
    return 1 - min(decay, step / (step + 9))


@torch.no_grad()
def update_average(average: list[Tensor], current: list[Tensor], weight: float) -> None:
    torch._foreach_lerp_(average, current, weight)
