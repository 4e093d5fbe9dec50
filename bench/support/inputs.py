"""Seeded inputs, the same for every implementation."""

import torch

from bench.support.harness import DEVICE


def sampling_inputs(model, patients, slices):
    """Noise, conditions and codes. The first rows do not depend on how many follow."""

    def random(seed, count, *shape):
        rows = (torch.Generator().manual_seed(1000 * seed + row) for row in range(count))
        return torch.stack([torch.randn(shape, generator=row) for row in rows]).to(DEVICE)

    images = random(0, patients * slices, 1 + model.coding.plane_count, *model.config.canvas)
    code = random(1, patients, model.code_size)
    return images[:, :1].contiguous(), images[:, 1:].contiguous(), code


def training_batch(model, size, device=DEVICE):
    """The arguments of `peer.loss`."""
    torch.manual_seed(0)
    clean, noise, weights = torch.rand(3, size, 1, *model.config.canvas, device=device).unbind()
    conditions = torch.randn(size, model.coding.plane_count, *model.config.canvas, device=device)
    code = torch.randn(size, model.code_size, device=device)
    return clean, noise, torch.randint(1000, (size,), device=device), conditions, code, weights
