"""A convolutional U-Net whose residual blocks are modulated through AdaGN."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tcd_fast.config import UNetConfig
from tcd_kernels import adagn


class Norm(nn.GroupNorm):
    """Group norm, optional modulation and SiLU as one op."""

    def forward(self, x: Tensor, modulation: Tensor | None = None) -> Tensor:
        return adagn(x, self.num_groups, self.weight, self.bias, modulation, self.eps)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, groups: int) -> None:
        super().__init__()
        self.width = width
        self.norm1 = Norm(groups, inputs)
        self.conv1 = nn.Conv2d(inputs, width, 3, padding=1)
        self.norm2 = Norm(groups, width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.shortcut = nn.Conv2d(inputs, width, 1) if inputs != width else nn.Identity()

    def forward(self, x: Tensor, modulations: Iterator[Tensor]) -> Tensor:
        hidden = self.conv1(self.norm1(x))
        return self.shortcut(x) + self.conv2(self.norm2(hidden, next(modulations)))


class Upsample(nn.Conv2d):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        # Autocast would interpolate in float32, at four times the pixels.
        with torch.autocast("cuda", enabled=False):
            x = F.interpolate(x, scale_factor=2, mode="nearest")
        return super().forward(x)


class UNet(nn.Module):
    """Maps (N, inputs, H, W), N timesteps and (N, condition) to (N, 1, H, W)."""

    def __init__(self, config: UNetConfig, inputs: int, condition: int) -> None:
        super().__init__()
        self.patch = config.patch
        width = config.widths[0]
        embedding = 4 * width
        frequencies = torch.exp(-math.log(10_000) * torch.arange(width // 2) / (width // 2))
        self.frequencies = nn.Buffer(frequencies, persistent=False)
        self.time = _perceptron(width, embedding)
        self.condition = _perceptron(condition, embedding)
        self.stem = nn.Conv2d(inputs * config.patch**2, width, 3, padding=1)

        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        skips = [width]
        for level, level_width in enumerate(config.widths):
            if level:
                self.down.append(nn.Conv2d(width, width, 3, stride=2, padding=1))
                skips.append(width)
            for _ in range(config.blocks):
                self.down.append(Block(width, level_width, config.groups))
                skips.append(width := level_width)
        self.middle = nn.ModuleList(Block(width, width, config.groups) for _ in range(2))
        for level, level_width in enumerate(reversed(config.widths)):
            if level:
                self.up.append(Upsample(width))
            for _ in range(config.blocks + 1):
                self.up.append(Block(width + skips.pop(), level_width, config.groups))
                width = level_width
        self.norm = Norm(config.groups, width)
        self.head = nn.Conv2d(width, config.patch**2, 3, padding=1)

        # One product gives every block's scale and shift, in the order the blocks run.
        layers = [*self.down, *self.middle, *self.up]
        self.modulation_sizes = [2 * layer.width for layer in layers if isinstance(layer, Block)]
        self.modulation = nn.Linear(embedding, sum(self.modulation_sizes))
        for parameter in [*self.modulation.parameters(), *self.head.parameters()]:
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor, timesteps: Tensor, condition: Tensor) -> Tensor:
        angles = timesteps[:, None] * self.frequencies
        embedding = self.time(torch.cat([angles.cos(), angles.sin()], 1)) + self.condition(
            condition
        )
        modulations = iter(self.modulation(F.silu(embedding)).split(self.modulation_sizes, 1))

        x = F.pixel_unshuffle(images, self.patch) if self.patch > 1 else images
        x = self.stem(x.to(self.stem.weight.dtype).contiguous(memory_format=torch.channels_last))
        skips = [x]
        for layer in self.down:
            x = layer(x, modulations) if isinstance(layer, Block) else layer(x)
            skips.append(x)
        for layer in self.middle:
            x = layer(x, modulations)
        for layer in self.up:
            if isinstance(layer, Block):
                x = layer(torch.cat([x, skips.pop()], 1), modulations)
            else:
                x = layer(x)
        x = self.head(self.norm(x))
        return F.pixel_shuffle(x, self.patch) if self.patch > 1 else x

    def cast_convolutions(self, dtype: torch.dtype) -> None:
        """For inference without autocast. Norms and embeddings stay in float32."""
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.to(dtype)


def _perceptron(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width))
