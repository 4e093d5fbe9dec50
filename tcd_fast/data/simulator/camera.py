"""Images a procedural head as a SPECT camera would: repositioned, blurred and noisy."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from tcd_fast.data import grid
from tcd_fast.data.grid import Image
from tcd_fast.data.simulator import anatomy

SIGMA_PER_FWHM = 1 / 2.355
NOISE_FWHM_MM = 8
RIPPLES = 6


@dataclass(frozen=True)
class Setting:
    """What stays the same over one patient's visits: the head and the site's camera."""

    size: np.ndarray  # Scale along each axis.
    striatum_size: np.ndarray
    ventricles: float
    glands: float
    ripples: np.ndarray  # (RIPPLES, 4): wave vectors and phases of the uneven background.
    fwhm_mm: float
    noise: float  # Standard deviation at non-specific uptake.


def draw_setting(rng: np.random.Generator) -> Setting:
    return Setting(
        size=rng.normal(1, 0.02, 3),
        striatum_size=rng.normal(1, 0.04, 3),
        ventricles=rng.uniform(0.7, 1.4),
        glands=rng.uniform(0.3, 3),
        ripples=np.column_stack([rng.normal(0, 0.06, (RIPPLES, 3)), rng.uniform(0, 7, RIPPLES)]),
        fwhm_mm=rng.uniform(10, 12),
        noise=rng.uniform(0.11, 0.17),
    )


def acquire(setting: Setting, binding: np.ndarray, rng: np.random.Generator) -> Image:
    """One visit's scan on PPMI's grid, with non-specific uptake near 1."""
    rotation = Rotation.from_rotvec(rng.normal(0, 1.5, 3), degrees=True).as_matrix()
    shift = rng.normal(0, 1.5, 3)
    middle = np.array([grid.STRIATUM_SLICE, *((np.array(grid.PLANE) - 1) / 2)])

    def head_points(axes: list[np.ndarray]) -> Image:
        indices = np.stack(np.meshgrid(*axes, indexing="ij"), -1) - middle
        moved = np.einsum("...i,ji->...j", indices, rotation @ grid.AXES) + shift
        return (moved / setting.size + anatomy.HEAD_CENTRE).astype(np.float32)

    # The background is smooth enough to draw at half resolution; the striatum fills a small box.
    coarse = [np.arange(-2, length + 2, 2) for length in grid.SHAPE]
    points = head_points(coarse)
    ripples = setting.ripples.astype(np.float32)
    uneven = np.cos(np.einsum("...i,ri->...r", points, ripples[:, :3]) + ripples[:, 3]).sum(-1)
    tissue = anatomy.background(points, setting.ventricles, setting.glands) * (1 + 0.025 * uneven)

    box = [np.arange(26, 58), np.arange(26, 64), np.arange(21, 70)]
    points = (head_points(box) - anatomy.STRIATUM_CENTRE) / setting.striatum_size
    points = (points + anatomy.STRIATUM_CENTRE).astype(np.float32)
    specific = anatomy.striatum(points, binding * rng.lognormal(0, 0.04))

    clean = _blur(tissue, coarse, setting.fwhm_mm) + _blur(specific, box, setting.fwhm_mm)
    noise = _blur(rng.standard_normal(tissue.shape, np.float32), coarse, NOISE_FWHM_MM)
    noise *= setting.noise / noise.std()
    return np.maximum(clean + noise * np.sqrt(clean + 0.01), 0)


def _blur(values: np.ndarray, axes: list[np.ndarray], fwhm_mm: float) -> Image:
    """Spread samples at the given indices of each axis over the whole grid with a Gaussian."""
    sigma = fwhm_mm * SIGMA_PER_FWHM / grid.VOXEL_MM
    values = values.astype(np.float32)
    for indices, length in zip(axes, grid.SHAPE, strict=True):
        distance = (indices[:, None] - np.arange(length)) / sigma
        spread = np.exp(-(distance**2) / 2) * (np.abs(distance) < 4)
        spread *= (indices[1] - indices[0]) / (sigma * np.sqrt(2 * np.pi))
        values = np.tensordot(values, spread.astype(np.float32), (0, 0))
    return values
