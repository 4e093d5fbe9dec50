"""What every model has: a U-Net that diffuses one slice, and the coding of that slice."""

from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor, nn

from tcd_fast.model.association import Association
from tcd_fast.model.coding import Coding
from tcd_fast.model.config import Config
from tcd_fast.model.schedule import noise_levels
from tcd_fast.model.unet import UNet


class Forecaster(nn.Module, ABC):
    """Calling it gives the velocity. A patient's *code*, a vector, modulates the U-Net."""

    def __init__(self, config: Config, coding: Coding, code_size: int) -> None:
        super().__init__()
        self.config, self.coding, self.code_size = config, coding, code_size
        self.unet = UNet(config.unet, 1 + coding.plane_count, code_size)
        self.levels = nn.Buffer(noise_levels().float(), persistent=False)

    @abstractmethod
    def associations(self) -> list[Association]:
        """Of dose with binding, among the training patients."""

    def unets(self) -> list[UNet]:
        return [module for module in self.modules() if isinstance(module, UNet)]

    def place(self, device: torch.device) -> Self:
        """Move to `device`, with the convolutions in channels-last memory."""
        for unet in self.to(device).unets():
            unet.to(memory_format=torch.channels_last)
        return self

    def forward(self, noisy: Tensor, timesteps: Tensor, conditions: Tensor, code: Tensor) -> Tensor:
        """The velocity, (N, 1, *canvas)."""
        noisy, conditions = self.unet.fold(noisy), self.unet.fold(conditions)
        modulation = self.modulate(timesteps, code)
        return self.unet.unfold(
            self.velocity(noisy, self.levels[timesteps, 0], conditions, modulation)
        )

    def modulate(self, timesteps: Tensor, code: Tensor) -> Tensor:
        alpha = self.levels[timesteps][..., :1]
        return self.unet.modulate(timesteps, self.coding.gate(code, alpha))

    def velocity(
        self, noisy: Tensor, alpha: Tensor, conditions: Tensor, modulation: Tensor
    ) -> Tensor:
        """`forward` on folded images, with the modulation already worked out."""
        noisy = self.coding.gate(noisy, alpha[:, None, None, None])
        return self.unet(torch.cat([noisy, conditions], 1), modulation)
