"""The last stage: the diffusion model's loss and its validation."""

import torch
from torch import Tensor

from tcd_fast.choices import TIMESTEPS
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.schedule import diffuse
from tcd_fast.runtime.graphs import Captures
from tcd_fast.runtime.precision import mixed_precision
from tcd_fast.runtime.ranks import ALONE, Ranks
from tcd_fast.runtime.seeds import stream
from tcd_fast.training.augmentation import IMAGE_DRAWS
from tcd_fast.training.network import NetworkStage
from tcd_fast.training.stage import Batch, Batches, Validation
from tcd_kernels import roi_loss


def diffusion_loss(model: Forecaster, batch: Batch, noise: Tensor, timesteps: Tensor) -> Tensor:
    """The ROI-weighted L1 error of the predicted velocity."""
    coding = model.coding
    clean, noise = coding.encode(batch.target, batch.planes), coding.grained(noise, batch.code)
    noisy, velocity = diffuse(clean, noise, model.levels[timesteps])
    conditions = coding.conditions(batch.planes)
    with mixed_precision(noisy.device):
        predicted = model(noisy, timesteps, conditions, batch.code)
    return roi_loss(predicted, velocity, coding.pad(batch.weights))


class DiffusionStage(NetworkStage[Forecaster]):
    """A one-year model keeps its last weights, as the publication does."""

    name, log_file = "diffusion model", "log.csv"

    def __init__(
        self,
        model: Forecaster,
        data: Batches,
        total: int,
        capturer: Captures | None = None,
        ranks: Ranks = ALONE,
        held_out: Batches | None = None,
    ) -> None:
        config = model.config
        super().__init__(
            model, config.training, len(data), total, capturer, ranks, config.has_two_levels
        )
        self.data, self.held_out = data, held_out or data
        size, zeros = config.training.batch_size, model.levels.new_zeros
        self._uniform, self._noise = zeros(size, IMAGE_DRAWS + 2), zeros(size, 1, *config.canvas)

    def randomise(self, generator: torch.Generator) -> None:
        self._uniform.uniform_(generator=generator)
        self._noise.normal_(generator=generator)

    def loss(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        whole = self._uniform[:, 1:], self._noise, self._timesteps(self._uniform[:, 0])
        uniform, noise, timesteps = map(self.ranks.share, whole)
        batch = self.data.batch(chosen, uniform)
        loss = diffusion_loss(self.model, batch, noise, timesteps)
        return loss, self.model.coding.pad(batch.weights)

    def score(self, slices: int) -> Validation:
        data, model = self.held_out, self.average
        size, device = self.settings.batch_size, self.device
        generator = stream(self.settings.seed, "validation")
        chosen = torch.randperm(len(data), generator=generator)[:slices].to(device)
        timesteps = (torch.arange(len(chosen), device=device) + 0.5) / len(chosen) * TIMESTEPS
        totals = torch.zeros(3, device=device)
        for indices, times in zip(chosen.split(size), timesteps.long().split(size), strict=True):
            noise = torch.randn((len(indices), 1, *model.config.canvas), generator=generator)
            noise = noise.to(device)
            totals[0] += diffusion_loss(model, data.batch(indices), noise, times) * len(indices)
            totals[1:] += data.squared_errors(model, indices, noise)
        return Validation(float(totals[0] / len(chosen)), float(totals[1] / totals[2]), model)

    def _timesteps(self, uniform: Tensor) -> Tensor:
        """Stratified over the batch: zero SNR with probability `terminal_share`, else uniform."""
        quantiles = (torch.arange(len(uniform), device=self.device) + uniform) / len(uniform)
        ordinary = max(1 - self.settings.terminal_share, 1e-9)
        return (quantiles / ordinary * TIMESTEPS).long().clamp(max=TIMESTEPS - 1)
