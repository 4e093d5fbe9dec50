"""A one-year model's patients, held on the training device and served as single slices."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tcd_fast.choices import TIMESTEPS
from tcd_fast.cohort.history import History
from tcd_fast.cohort.pairs import Pairs
from tcd_fast.formats import grid
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.one_year import OneYearModel
from tcd_fast.runtime.precision import mixed_precision
from tcd_fast.training.augmentation import FILL_QUANTILE, augment_images, scale_doses
from tcd_fast.training.stage import Batch


class Slices:
    def __init__(self, model: OneYearModel, patients: Sequence[History]) -> None:
        def held(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(model.levels.device)

        pairs, self.model = Pairs.of(patients), model
        self.given = pairs.given.map(held)
        self.followup, self.weights = held(pairs.followup), held(pairs.weights)
        # The value that augmentation gives to pixels moved in from outside.
        fill = [np.quantile(scan.astype("f"), FILL_QUANTILE) for scan in pairs.given.screening]
        self.fill = held(np.array(fill))
        # (P, 14, H, W). Until a mean image has been fitted, the screening slices.
        self.means = self.given.screening[:, grid.CORE]

    def __len__(self) -> int:
        return len(self.given) * grid.SLICES

    def batch(self, indices: Tensor, uniform: Tensor | None = None) -> Batch:
        patients, slices = indices // grid.SLICES, indices % grid.SLICES
        model, config = self.model, self.model.config
        planes = model.planes(self.given, self.means, patients, slices)
        target = self.followup[patients, slices][:, None].float()
        weights, doses = self.weights[patients][:, None], self.given.doses[patients]
        if uniform is not None:
            doses = scale_doses(doses, uniform[:, 0], config.augmentation.dose)
            images, weights = augment_images(
                torch.cat([target, planes], 1),
                weights,
                self.fill[patients],
                uniform[:, 1:],
                config.augmentation,
                config.max_ratio,
            )
            target, planes = images[:, :1], images[:, 1:]
        return Batch(planes, target, weights, model.treatment(doses))

    def squared_errors(self, model: Forecaster, indices: Tensor, noise: Tensor) -> Tensor:
        """At zero SNR, the clean image is minus the velocity."""
        batch, last = self.batch(indices), torch.full_like(indices, TIMESTEPS - 1)
        with mixed_precision(noise.device):
            velocity = model(noise, last, model.coding.conditions(batch.planes), batch.code)
        expected = model.coding.decode(-velocity.float(), batch.planes)
        copied = self.given.screening[:, grid.CORE][indices // grid.SLICES, indices % grid.SLICES]
        misses = torch.cat([expected, copied[:, None]], 1) - batch.target
        return (batch.weights * misses**2).sum((0, 2, 3))
