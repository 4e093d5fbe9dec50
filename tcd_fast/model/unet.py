"""A convolutional U-Net whose residual blocks are modulated through AdaGN."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tcd_fast.model.config import UNetConfig
from tcd_fast.model.convolutions import Conv, Head, Shortcut, Stem, Upsample
from tcd_kernels import Features, Norm


class GroupNorm(nn.GroupNorm):
    """Group norm, optional modulation and SiLU. The convolution that follows applies them."""

    def applied(
        self,
        modulation: Tensor | None = None,
        input_bias: Tensor | None = None,
        skip: Features | None = None,
    ) -> Norm:
        return Norm(self.num_groups, self.weight, self.bias, modulation, input_bias, skip, self.eps)


class Block(nn.Module):
    """A residual block. On the way up its input is `x` and `skip`, side by side."""

    def __init__(self, inputs: int, width: int, groups: int, skip: int = 0) -> None:
        super().__init__()
        self.width = width
        self.norm1 = GroupNorm(groups, inputs + skip)
        self.conv1 = Conv(inputs + skip, width)
        self.norm2 = GroupNorm(groups, width)
        self.conv2 = Conv(width, width)
        self.shortcut = Shortcut(inputs, skip, width) if skip or inputs != width else None

    def forward(self, x: Features, modulation: Tensor, skip: Features | None = None) -> Features:
        hidden = self.conv1(x, self.norm1.applied(skip=skip))
        bias, residual = self.conv2.bias, x.values
        if self.shortcut is not None:
            bias = bias + self.shortcut.bias
            residual = self.shortcut(x, skip).values
        return self.conv2(hidden, self.norm2.applied(modulation, self.conv1.bias), bias, residual)


class UNet(nn.Module):
    """Maps the `fold` of (N, inputs, H, W), and N rows of `modulate`, to that of (N, 1, H, W)."""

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
        self.norm = GroupNorm(config.groups, width)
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

    def fold(self, images: Tensor) -> Tensor:
        """(N, C, H, W) to channels-last patches, (N, C × patch², H / patch, W / patch)."""
        split = images.unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch))
        return split.permute(0, 2, 4, 1, 3, 5).flatten(3).contiguous().permute(0, 3, 1, 2)

    def unfold(self, patches: Tensor) -> Tensor:
        return F.pixel_shuffle(patches, self.patch) if self.patch > 1 else patches

    def forward(self, patches: Tensor, modulation: Tensor) -> Tensor:
        modulations = iter(modulation.split(self.modulation_sizes, 1))

        def run(layer: nn.Module, x: Features, skips: list[Features] | None = None) -> Features:
            if isinstance(layer, Conv):
                return layer(x, bias=layer.bias)
            return layer(x, next(modulations), skips.pop() if skips else None)

        skips = [run(self.stem, Features(patches))]
        for layer in self.down:
            skips.append(run(layer, skips[-1]))
        x = skips[-1]
        for layer in self.middle:
            x = run(layer, x)
        for layer in self.up:
            x = run(layer, x, skips)
        return self.head(x, self.norm.applied()).values + self.head.bias[:, None, None]

    def freeze(self, dtype: torch.dtype) -> None:
        """For inference in `dtype` without autocast. Norms, biases and embeddings stay float32."""
        for module in self.modules():
            if isinstance(module, Conv):
                module.freeze(dtype)


def _perceptron(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width))
