"""A convolutional U-Net whose residual blocks are modulated through AdaGN."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tcd_fast.config import UNetConfig
from tcd_fast.model.convolutions import Conv, Head, Shortcut, Stem, Upsample
from tcd_kernels import Features, adagn, residual_add


class Norm(nn.GroupNorm):
    """Group norm, optional modulation and SiLU as one op."""

    def forward(
        self,
        x: Tensor | Features,
        modulation: Tensor | None = None,
        input_bias: Tensor | None = None,
        skip: Features | None = None,
    ) -> Tensor:
        affine = self.weight, self.bias
        return adagn(x, self.num_groups, *affine, modulation, input_bias, skip, self.eps)


class Block(nn.Module):
    """A residual block. On the way up its input is `x` and `skip`, side by side."""

    def __init__(self, inputs: int, width: int, groups: int, skip: int = 0) -> None:
        super().__init__()
        self.width = width
        self.norm1 = Norm(groups, inputs + skip)
        self.conv1 = Conv(inputs + skip, width)
        self.norm2 = Norm(groups, width)
        self.conv2 = Conv(width, width)
        self.shortcut = Shortcut(inputs + skip, width) if skip or inputs != width else None

    def forward(self, x: Features, modulation: Tensor, skip: Features | None = None) -> Features:
        hidden = self.conv1(self.norm1(x, skip=skip))
        hidden = self.conv2(self.norm2(hidden, modulation, self.conv1.bias))
        if self.shortcut is None:
            return residual_add(hidden, self.conv2.bias, x.values)
        residual = self.shortcut(x.values, None if skip is None else skip.values)
        return residual_add(hidden, self.conv2.bias + self.shortcut.bias, residual)


class UNet(nn.Module):
    """Maps (N, inputs, H, W), and N rows from `modulate`, to (N, 1, H, W)."""

    def __init__(self, config: UNetConfig, inputs: int, condition: int) -> None:
        super().__init__()
        self.patch = config.patch
        width = config.widths[0]
        embedding = 4 * width
        frequencies = torch.exp(-math.log(10_000) * torch.arange(width // 2) / (width // 2))
        self.frequencies = nn.Buffer(frequencies, persistent=False)
        self.time = _perceptron(width, embedding)
        self.condition = _perceptron(condition, embedding)
        self.stem = Stem(inputs * config.patch**2, width)

        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        skips = [width]
        for level, level_width in enumerate(config.widths):
            if level:
                self.down.append(Conv(width, width, stride=2))
                skips.append(width)
            for _ in range(config.blocks):
                self.down.append(Block(width, level_width, config.groups))
                skips.append(width := level_width)
        self.middle = nn.ModuleList(Block(width, width, config.groups) for _ in range(2))
        for level, level_width in enumerate(reversed(config.widths)):
            if level:
                self.up.append(Upsample(width, width))
            for _ in range(config.blocks + 1):
                self.up.append(Block(width, level_width, config.groups, skips.pop()))
                width = level_width
        self.norm = Norm(config.groups, width)
        self.head = Head(width, config.patch**2)

        # One product gives every block's scale and shift, in the order the blocks run.
        layers = [*self.down, *self.middle, *self.up]
        self.modulation_sizes = [2 * layer.width for layer in layers if isinstance(layer, Block)]
        self.modulation = nn.Linear(embedding, sum(self.modulation_sizes))
        for parameter in [*self.modulation.parameters(), *self.head.parameters()]:
            nn.init.zeros_(parameter)

    def modulate(self, timesteps: Tensor, condition: Tensor) -> Tensor:
        """Every block's scale and shift, from timesteps (...) and conditions (..., condition)."""
        angles = timesteps[..., None] * self.frequencies
        time = self.time(torch.cat([angles.cos(), angles.sin()], -1))
        return self.modulation(F.silu(time + self.condition(condition)))

    def forward(self, images: Tensor, modulation: Tensor) -> Tensor:
        modulations = iter(modulation.split(self.modulation_sizes, 1))

        def run(layer: nn.Module, x: Features, skips: list[Features] | None = None) -> Features:
            if isinstance(layer, Conv):
                return residual_add(layer(x.values), layer.bias)
            return layer(x, next(modulations), skips.pop() if skips else None)

        patches = F.pixel_unshuffle(images, self.patch) if self.patch > 1 else images
        skips = [run(self.stem, Features(patches))]
        for layer in self.down:
            skips.append(run(layer, skips[-1]))
        x = skips[-1]
        for layer in self.middle:
            x = run(layer, x)
        for layer in self.up:
            x = run(layer, x, skips)
        patches = self.head(self.norm(x))
        return F.pixel_shuffle(patches, self.patch) if self.patch > 1 else patches

    def freeze(self, dtype: torch.dtype) -> None:
        """For inference in `dtype` without autocast. Norms, biases and embeddings stay float32."""
        for module in self.modules():
            if isinstance(module, Conv):
                module.freeze(dtype)


def _perceptron(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width))
