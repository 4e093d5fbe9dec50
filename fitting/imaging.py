"""Random tracers, anatomy and cameras. The ranges go well beyond what is realistic, on purpose."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from fitting.heads import WARP, Tissue, blurred

SIGMA_PER_FWHM = 1 / 2.355


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_field(shape: tuple[int, ...], knots: int, channels: int = 1) -> Tensor:
    """(channels, *shape) of about unit spread, with `knots` independent values along an axis."""
    coarse = 1.7 * torch.randn(1, channels, knots, knots, knots)
    return F.interpolate(coarse, shape, mode="trilinear", align_corners=True)[0]


def random_warp(rng: np.random.Generator, modes: Tensor) -> Tensor:
    """(3, *WARP.shape): some of the ways in which real heads differ, and some in which none do."""
    amounts = torch.randn(len(modes)) * rng.uniform(0, 0.9)
    ripples = smooth_field(WARP.shape, 12, 3) * rng.uniform(0, 1.3)
    return torch.tensordot(amounts, modes, 1) + ripples


def random_pose(
    rng: np.random.Generator, degrees: np.ndarray, scale: float, shift_mm: float
) -> np.ndarray:
    """An affine about the middle of the brain. The arguments are standard deviations."""
    turn = Rotation.from_rotvec(rng.normal(0, degrees).clip(-65, 65), degrees=True).as_matrix()
    pose, middle = np.eye(4), np.array([0, -18, 8])
    pose[:3, :3] = np.diag(np.exp(rng.normal(0, scale) + rng.normal(0, scale / 2, 3))) @ turn
    pose[:3, 3] = middle - pose[:3, :3] @ middle + rng.normal(0, shift_mm, 3)
    return pose


def moved(points: Tensor, affine: np.ndarray) -> Tensor:
    matrix = torch.from_numpy(affine).float()
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def dopaminergic_uptake(rng: np.random.Generator, labels: Tensor, points: Tensor) -> Tensor:
    """A tracer that collects in the striatum, in health or disease. Plain tissue is near 1."""
    contrast = rng.uniform(-0.08, 0.2 if rng.random() < 0.75 else 0.4)
    scalp = rng.uniform(0.15, 0.75) if rng.random() < 0.8 else rng.uniform(0, 1.2)
    levels = torch.zeros(max(Tissue) + 1)
    levels[Tissue.SOFT], levels[Tissue.BONE] = scalp, scalp * rng.uniform(0.1, 1)
    levels[Tissue.FLUID] = rng.uniform(0, 0.4 if rng.random() < 0.8 else 0.9)
    levels[Tissue.WHITE], levels[Tissue.GREY :] = 1 - contrast, 1 + contrast
    levels[Tissue.CEREBELLUM] = rng.uniform(0.7, 1.25)
    levels[Tissue.THALAMUS] *= rng.uniform(0.95, 2)
    uptake = torch.from_numpy(levels.numpy().take(labels.numpy()))

    best = log_uniform(rng, 2, 10) if rng.random() < 0.85 else log_uniform(rng, 1, 15)
    diseased = rng.random() < 0.75
    putamen = rng.uniform(0.1, 1) if diseased else rng.uniform(0.8, 1.4)
    slope = rng.uniform(0, 0.06) if diseased else rng.normal(0, 0.008)
    weaker = rng.uniform(0.55, 1) if rng.random() < 0.93 else rng.uniform(0, 0.6)
    sides = rng.permutation([1, weaker if diseased else 1])
    shares = np.outer([1, putamen, rng.uniform(0.5, 1.3)], sides) * rng.lognormal(0, 0.08, (3, 2))
    shares[1] *= sides ** rng.uniform(0, 1)
    # The loss runs from back to front and from the top down, most steeply in the putamen.
    slopes = np.repeat([slope * rng.uniform(0, 0.5) * (rng.random() < 0.6), slope, 0], 2)
    places = np.flatnonzero(labels.numpy() > Tissue.THALAMUS.value)
    striatal = tuple(map(torch.from_numpy, np.unravel_index(places, labels.shape)))
    region, (_, ahead, above) = (labels[striatal] - Tissue.CAUDATE_LEFT).int(), points[striatal].T
    along = (ahead - 8 - rng.uniform(-0.1, 0.5) * above).clamp(max=8)
    steepness = torch.tensor(slopes).float()[region] * along
    profile = steepness.exp() if rng.random() < 0.5 else (1 + 0.7 * steepness).clamp(min=0.03)
    uptake[striatal] += (
        (1 + contrast) * best * torch.tensor(shares).float().ravel()[region] * profile
    )
    return uptake


def other_uptake(rng: np.random.Generator, labels: Tensor) -> Tensor:
    """MRI, or an amyloid, glucose or perfusion tracer: the striatum is much like the cortex."""
    levels = torch.ones(max(Tissue) + 1)
    levels[Tissue.AIR], levels[Tissue.SOFT] = 0, rng.uniform(0, 1.2) ** 2
    levels[Tissue.BONE] = rng.uniform(0, 0.7)
    levels[Tissue.FLUID] = rng.uniform(0, 0.5) if rng.random() < 0.7 else rng.uniform(0.5, 2.5)
    levels[Tissue.WHITE] = log_uniform(rng, 0.2, 3)
    levels[Tissue.CEREBELLUM] = rng.uniform(0.35, 1.4)
    levels[Tissue.THALAMUS] = (
        rng.uniform(0.7, 1.4) * levels[Tissue.WHITE].clamp(min=1) ** rng.random()
    )
    levels[Tissue.CAUDATE_LEFT :] = rng.uniform(0.7, 1.6)
    return levels[labels.int()]


def hot_spot(points: Tensor, centre: np.ndarray, sigma_mm: float) -> Tensor:
    """A Gaussian of height 1 on the voxels of a box, whose `points` are (D, H, W, 3)."""
    lines = points[:1, :1, :, 0], points[:1, :, :1, 1], points[:, :1, :1, 2]
    x, y, z = (
        torch.exp(-(((line - middle) / sigma_mm).square() / 2).clamp(max=20))
        for line, middle in zip(lines, centre.tolist(), strict=True)
    )
    return x * y * z


def resolved(rng: np.random.Generator, uptake: Tensor, fwhm_mm: float, voxel_mm: float) -> Tensor:
    """Blurred unevenly by axis, with scattered counts or with the ringing of a sharp filter."""
    sigmas = fwhm_mm * SIGMA_PER_FWHM / voxel_mm * rng.lognormal(0, 0.05, 3)
    image, kind = blurred(uptake, sigmas), rng.random()
    if kind < 0.35:
        return image.lerp(blurred(image, [rng.uniform(12, 30) / voxel_mm] * 3), rng.uniform(0, 0.3))
    if kind < 0.55:
        # Unsharp masking of a wider blur: about the same width, with a dip beside each peak.
        wider = blurred(image, 0.5 * sigmas)
        return wider.lerp(blurred(wider, sigmas), -rng.uniform(0.3, 0.7))
    return image


def noisy(rng: np.random.Generator, image: Tensor, voxel_mm: float, most: float = 0.25) -> Tensor:
    """Correlated noise, from none to `most` of plain tissue, that may grow with the uptake."""
    grain = blurred(torch.randn(image.shape), [rng.uniform(1.2, 5.5) / voxel_mm] * 3)
    amount = rng.uniform(0, most) * (rng.random() < 0.9)
    spread = (image.clamp(min=0) + rng.uniform(0, 0.1)) ** rng.uniform(0.1, 0.7)
    return image + amount / grain.std() * grain * spread
