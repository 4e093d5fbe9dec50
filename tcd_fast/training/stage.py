"""What the training loop asks of a stage, and the diffusion stage of its data."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from tcd_fast.model.forecaster import Forecaster


class Validation(NamedTuple):
    loss: float
    relative_mse: float  # The expected image's ROI-weighted MSE over that of copying.
    model: (
        Forecaster | None
    )  # The one that was scored, if it is whole. Training goes on changing it.


class Batch(NamedTuple):
    planes: Tensor  # (N, K, H, W): what each slice is forecast from; see `Coding`.
    target: Tensor  # (N, 1, H, W)
    weights: Tensor  # (N, 1, H, W)
    code: Tensor  # (N, code size)


class Batches(Protocol):
    """One split on the training device. Slice s of patient p has the index 14 p + s."""

    def __len__(self) -> int: ...

    def batch(self, indices: Tensor, uniform: Tensor | None = None) -> Batch:
        """With random numbers, (N, 1 + IMAGE_DRAWS), it may be augmented."""

    def squared_errors(self, model: Forecaster, indices: Tensor, noise: Tensor) -> Tensor:
        """(2,): the ROI-weighted sums for the expected image, and for copying."""


class Stage(Protocol):
    name: str
    log_file: str
    total: int  # How many steps it takes.
    modules: dict[str, nn.Module]  # These and the generators are what a checkpoint holds.
    generators: dict[str, torch.Generator]

    @property
    def optimiser(self) -> torch.optim.Optimizer: ...

    def step(self, step: int) -> Tensor:
        """Takes one optimiser step, and returns its loss without waiting for the device."""

    def validate(self, steps: int, scheduled: bool) -> Validation | None:
        """Scores held-out patients, if it has any, in a fraction of the time that `steps` take.

        Only a `scheduled` score may choose the weights to keep, or they would depend on the clock.
        """
