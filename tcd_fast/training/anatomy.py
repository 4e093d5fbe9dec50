"""A two-level model's first stage: teaches the anatomy's U-Net to improve on the anchor."""

import math

import torch
from torch import Tensor

from tcd_fast.formats import grid
from tcd_fast.model.anatomy import Anatomy
from tcd_fast.model.two_level import TwoLevelModel
from tcd_fast.runtime.graphs import Captures
from tcd_fast.runtime.precision import mixed_precision
from tcd_fast.runtime.ranks import ALONE, Ranks
from tcd_fast.training.examples import AnchorMisses, Examples
from tcd_fast.training.network import NetworkStage
from tcd_fast.training.stage import Validation


class AnatomyStage(NetworkStage[Anatomy]):
    """The loss is the ROI-weighted squared error. Half the slices are mirrored."""

    name, log_file, prefix = "anatomy network", "anatomy_log.csv", "anatomy_"

    def __init__(
        self,
        model: TwoLevelModel,
        data: Examples,
        held_out: AnchorMisses,
        total: int,
        capturer: Captures | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        rate = {"learning_rate": model.config.anatomy.learning_rate}
        settings = model.config.training.model_copy(update=rate)
        super().__init__(model.anatomy, settings, len(data), total, capturer, ranks, keep_best=True)
        self.data, self.held_out = data, held_out
        self._uniform = model.levels.new_zeros(settings.batch_size, 1, 1, 1)

    def randomise(self, generator: torch.Generator) -> None:
        self._uniform.uniform_(generator=generator)

    def loss(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        data, examples, slices = self.data, chosen // grid.SLICES, chosen % grid.SLICES
        planes = self.model.planes(data.deviations, examples, slices)
        images = torch.cat(
            [data.targets[examples, slices][:, None], data.weights[examples], planes], 1
        )
        images = images.where(self.ranks.share(self._uniform) < 0.5, images.flip(-1))
        target, weights, planes = images[:, :1], images[:, 1:2], images[:, 2:]
        with mixed_precision(self.device):
            predicted = self.model(planes, data.codes[examples])
        return (weights * (predicted.float() - target) ** 2).sum() / weights.sum(), weights

    def score(self, slices: int) -> Validation:
        data = self.held_out
        count = min(math.ceil(slices / grid.SLICES), len(data.misses))
        total = data.copying.new_zeros(())
        for patient in range(count):
            correction = self.average.correction(data.deviations[patient], data.codes[patient])
            total += (data.weights[patient] * (data.misses[patient] - correction) ** 2).mean()
        return Validation(float(total / count), float(total / data.copying[:count].sum()), None)
