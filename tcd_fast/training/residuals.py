"""What a two-level model diffuses: each patient's first follow-up, about their anatomy.

The anatomy is brought to the levels that the follow-up really had. Their uncertainty is level 1's.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tcd_fast.cohort.history import History
from tcd_fast.cohort.readings import Readings
from tcd_fast.formats import grid
from tcd_fast.imaging.levels import Leveller
from tcd_fast.imaging.noise import noise_figures, noise_unit
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.two_level import TwoLevelModel
from tcd_fast.training.stage import Batch


class Residuals:
    @torch.no_grad()
    def __init__(
        self, model: TwoLevelModel, patients: Sequence[History], readings: Sequence[Readings]
    ) -> None:
        self.coding, held = model.coding, model.levels.new_tensor
        shape = len(patients), grid.SLICES, *grid.PLANE
        self.means, self.followup = model.levels.new_empty((2, *shape), dtype=torch.float16)
        self.weights = held(np.stack([patient.weights for patient in patients]))
        self.scan_figures = np.array([own.noise[0] for own in readings])
        figures, errors = [], []
        for index, (patient, own) in enumerate(zip(patients, readings, strict=True)):
            code, (first, later) = model.anatomy_code(own.noise[:1]), patient.first(2).cores
            anatomy = model.anatomy.estimates(held(patient.scans[0]), code)[1].cpu().numpy()
            level = Leveller(anatomy, patient.regions)
            mean = level(anatomy, own.levels[1])
            self.means[index], self.followup[index] = held(mean), held(later)
            figures.append(noise_figures((later - mean) / noise_unit(mean)))
            ahead = model.progression.outlook(own.first(1), own.months[1:2]).expected[0]
            misses = np.stack([level(anatomy, ahead), first]) - later
            errors.append((patient.weights * misses**2).sum((2, 3)).T)
        self.figures, self._errors = np.array(figures), held(np.concatenate(errors))
        self.update_codes()

    def update_codes(self) -> None:
        """After the coding has been fitted."""
        self.codes = torch.stack([self.coding.code(figures) for figures in self.scan_figures])

    def __len__(self) -> int:
        return len(self.means) * grid.SLICES

    def batch(self, indices: Tensor, uniform: Tensor | None = None) -> Batch:
        patients, slices = indices // grid.SLICES, indices % grid.SLICES
        code, target = self.codes[patients], self.followup[patients, slices][:, None].float()
        planes = self.coding.planes(self.means[patients, slices], code)
        return Batch(planes, target, self.weights[patients][:, None], code)

    def squared_errors(self, model: Forecaster, indices: Tensor, noise: Tensor) -> Tensor:
        """The expected image owes nothing to the diffusion model."""
        return self._errors[indices].sum(0)
