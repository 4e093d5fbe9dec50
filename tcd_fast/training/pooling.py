"""Adds up the gradients of all ranks in one exchange, which lies between two captured graphs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tcd_fast.runtime.ranks import Ranks
from tcd_fast.training.optimiser import flat_views


class PooledGradient:
    """The mean over ranks of their losses and gradients, each weighted by its share of the ROI."""

    def __init__(self, weights: Sequence[nn.Parameter], ranks: Ranks) -> None:
        self._weights, self._ranks = weights, ranks
        # The two values after the gradients are the loss and the share.
        self._flat, self._gradients = flat_views(weights, extra=2)

    def contribute(self, loss: Tensor, share: Tensor, scaler: torch.amp.GradScaler) -> None:
        gradients = torch.autograd.grad(scaler.scale(loss * share), self._weights)
        torch._foreach_copy_(self._gradients, gradients)
        self._flat[-2:] = torch.stack([loss.detach() * share, share])

    def exchange(self) -> None:
        self._ranks.add_up(self._flat)

    def hand_out(self) -> Tensor:
        """Leaves the whole batch's gradient on the weights, and returns its loss."""
        self._flat /= self._flat[-1].clone()
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            weight.grad = gradient
        return self._flat[-2].clone()
