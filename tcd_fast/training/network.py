"""Trains one U-Net: the optimiser step, the average of its weights, and the choice of the best."""

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from tcd_fast.model.anatomy import Anatomy
from tcd_fast.model.config import TrainingConfig
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.runtime.graphs import Captures
from tcd_fast.runtime.precision import loss_scaler
from tcd_fast.runtime.ranks import Ranks
from tcd_fast.runtime.seeds import stream
from tcd_fast.training.optimiser import ema_weight, flatten_parameters, learning_rate
from tcd_fast.training.pooling import PooledGradient
from tcd_fast.training.stage import Validation

VALIDATION_SHARE = 0.25  # The most slices that are validated for each one that is trained on.


class Best(nn.Module):
    """The averaged weights with the lowest validation loss so far. It starts with the untrained."""

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.weights = nn.Buffer(weights.clone())
        self.loss = nn.Buffer(weights.new_tensor(torch.inf))


class NetworkStage[Model: (Anatomy, Forecaster)](ABC):
    """With a `capturer`, the whole step is one graph: the batch, both passes, AdamW and the EMA.

    A step's batch and noise depend on the seed and its number alone, so a run can resume.
    Ranks each take a share of that batch, so their number does not change the gradient. Their
    step is two graphs, with the exchange of gradients between them.
    """

    name: str
    log_file: str
    prefix = ""  # Of its modules' names in a checkpoint.

    def __init__(
        self,
        model: Model,
        settings: TrainingConfig,
        slices: int,
        total: int,
        capturer: Captures | None,
        ranks: Ranks,
        keep_best: bool,
    ) -> None:
        ranks.copy_main(model.unet)
        self.model: Model = model
        self.average: Model = copy.deepcopy(model).requires_grad_(False)
        self.settings, self.total, self.capturer = settings, total, capturer
        self._flat_weights = flatten_parameters(model.unet.requires_grad_(True))
        self._flat_average = flatten_parameters(self.average.unet)
        self.device, self._slices = self._flat_weights.device, slices
        self.best = Best(self._flat_average) if keep_best else None
        held = {"model": model, "average": self.average, "best": self.best}
        self.modules: dict[str, nn.Module] = {
            self.prefix + name: module for name, module in held.items() if module is not None
        }
        self.generators: dict[str, torch.Generator] = {}
        self.ranks, self._scaler = ranks, loss_scaler(self.device)
        weights = list(model.unet.parameters())
        self._pooled = PooledGradient(weights, ranks) if ranks.count > 1 else None
        self._epoch_order = functools.lru_cache(2)(
            functools.partial(_shuffle, slices, settings.seed, self.device)
        )
        self._replays: dict[str, Callable[[], object]] = {}

        # All that differs from step to step is in tensors that a graph can read and write.
        zeros = self._flat_weights.new_zeros
        self._chosen = zeros(settings.batch_size, dtype=torch.int64)
        self._ema_weight, self._loss = zeros(()), zeros(())
        self.optimiser = torch.optim.AdamW(
            weights,
            zeros(()),  # The learning rate.
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=self.device.type == "cuda",
        )

    @abstractmethod
    def randomise(self, generator: torch.Generator) -> None:
        """Fills the tensors of random numbers that the next `loss` reads."""

    @abstractmethod
    def loss(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted mean over this rank's `chosen` slices, and the weights of their pixels."""

    @abstractmethod
    def score(self, slices: int) -> Validation:
        """Of the averaged model, on about that many held-out slices: the same ones every time."""

    def step(self, step: int) -> Tensor:
        """Returns the loss without waiting for it."""
        settings = self.settings
        self.randomise(stream(settings.seed, "step", step, device=self.device))
        self._chosen.copy_(self._indices(step))
        rate = learning_rate(step, self.total, settings.learning_rate, settings.warmup)
        self.optimiser.param_groups[0]["lr"].fill_(rate)
        self._ema_weight.fill_(ema_weight(step, settings.ema_decay))
        self.update()
        return self._loss.clone()

    def update(self) -> None:
        """The work of a step, on the inputs that `step` last set."""
        if pooled := self._pooled:
            self._run("passes", lambda: self._contribute(pooled))
            pooled.exchange()
            self._run("descent", lambda: self._descend(pooled.hand_out()))
        else:
            self._run("step", lambda: self._descend(self.backward()))

    def backward(self) -> Tensor:
        """Leaves the whole batch's gradient on the weights, and returns its loss."""
        if pooled := self._pooled:
            self._contribute(pooled)
            pooled.exchange()
            return pooled.hand_out()
        loss, _ = self.loss(self._chosen)
        self._scaler.scale(loss).backward()
        return loss.detach()

    def _contribute(self, pooled: PooledGradient) -> None:
        loss, weights = self.loss(self.ranks.share(self._chosen))
        pooled.contribute(loss, weights.mean() * len(weights) / len(self._chosen), self._scaler)

    def _descend(self, loss: Tensor) -> None:
        self._loss.copy_(loss)
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self.optimiser.zero_grad()
        self._flat_average.lerp_(self._flat_weights, self._ema_weight)

    def _run(self, name: str, work: Callable[[], None]) -> None:
        if self.capturer is None:
            work()
        elif name in self._replays:
            self._replays[name]()
        else:
            self._replays[name] = self.capturer.capture(work)  # Capturing does the work once too.

    @torch.no_grad()
    def validate(self, steps: int, scheduled: bool) -> Validation:
        slices = self.settings.batch_size * math.ceil(VALIDATION_SHARE * steps)
        validation, best = self.score(slices), self.best
        if best and scheduled:
            if best.loss.isinf():
                trained = self._flat_average.clone()
                self._flat_average.copy_(best.weights)
                best.loss.fill_(self.score(slices).loss)
                self._flat_average.copy_(trained)
            if validation.loss < best.loss:
                best.weights.copy_(self._flat_average)
                best.loss.fill_(validation.loss)
        return validation

    def finish(self) -> Model:
        """The model to keep."""
        if self.best:
            self.ranks.copy_main(self.best)  # The main rank alone validates.
            self._flat_average.copy_(self.best.weights)
        return self.average

    def _indices(self, step: int) -> Tensor:
        """Epochs follow one another without a gap, so every batch is full."""
        size, count = self.settings.batch_size, self._slices
        epochs = range(step * size // count, ((step + 1) * size - 1) // count + 1)
        order = torch.cat([self._epoch_order(epoch) for epoch in epochs])
        return order[step * size % count :][:size]


def _shuffle(count: int, seed: int, device: torch.device, epoch: int) -> Tensor:
    generator = stream(seed, "epoch", epoch, device=device)
    return torch.randperm(count, generator=generator, device=device)
