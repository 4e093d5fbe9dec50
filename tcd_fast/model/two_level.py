"""The model of `base` and `tiny`: any month, from a patient's whole history.

Level 1, `Progression`, forecasts the regions' binding. Level 2 makes the image: the patient's
`Anatomy` without noise, brought to that binding, and diffusion for what a scan adds to it.
"""

import numpy as np
import torch
from torch import Tensor

from tcd_fast.model.anatomy import Anatomy
from tcd_fast.model.association import Association
from tcd_fast.model.config import Config
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.noise_coding import CODE_SIZE, NoiseCoding
from tcd_fast.model.progression import Progression

NOISE_REACH = 0.7  # The anatomy's U-Net is told of a scan's noise up to twice the usual, or half.


class TwoLevelModel(Forecaster):
    """Its code describes the noise of the patient's camera."""

    coding: NoiseCoding
    progression: Progression  # Once it has been fitted or loaded.

    def __init__(self, config: Config) -> None:
        super().__init__(config, NoiseCoding(config), CODE_SIZE)
        self.anatomy = Anatomy(config.anatomy).requires_grad_(False)

    def associations(self) -> list[Association]:
        return self.progression.associations

    def anatomy_code(self, noise: np.ndarray) -> Tensor:
        """How noisy the mean of some scans is. `noise` is as in their `Readings`."""
        excess = noise[:, 0].mean() - self.progression.usual_noise
        return self.levels.new_tensor(
            [2 / len(noise) - 1, 3 * excess.clip(-NOISE_REACH, NOISE_REACH)]
        )

    def get_extra_state(self) -> Tensor:
        """Level 1 is stored among the weights, as the bytes of its JSON."""
        return torch.tensor(list(self.progression.model_dump_json().encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.progression = Progression.model_validate_json(bytes(state.tolist()))
