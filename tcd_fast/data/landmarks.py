"""Finds the head and the striatum from the image alone."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tcd_fast.data import grid
from tcd_fast.data.grid import Image, Matrix
from tcd_fast.errors import InputError

COARSE_MM = 2 * grid.VOXEL_MM
COARSE_TO_FINE = grid.compose(2 * np.eye(3), np.full(3, 0.5))
HEAD_LEVEL = 0.4  # Of typical tissue.
MIN_STRIATAL_PEAK = 1.2  # Over typical tissue, after smoothing.
HEAD_AREA_CM2 = (90, 390)


@dataclass(frozen=True)
class Landmarks:
    centre: Matrix  # The striatum's slice, and the middle row and column of the head there.
    air: float  # The stored value that means no uptake.
    coarse: Image  # Smoothed, at half resolution, with typical tissue at 1.


def find_landmarks(values: Image) -> Landmarks:
    """`values` has the axes and voxel size of PPMI's grid."""
    halved = _halve(values)
    coarse = ndimage.gaussian_filter(halved, 5 / COARSE_MM, mode="nearest", truncate=3)
    low, high = np.percentile(coarse, [1, 99.9])
    if not high > low:
        raise InputError("is constant: it holds no image")
    if coarse.std() < 0.4 * halved.std():
        raise InputError("shows no head: smoothing leaves nothing of it but noise")
    air = float(low) if low < -0.2 * (high - low) else 0.0  # Signed pixels with an offset.
    coarse -= air
    coarse /= np.median(coarse[coarse >= coarse.mean()])
    head = coarse > HEAD_LEVEL

    level = _striatum_level(coarse, head)
    section = head[max(round(level) - 3, 0) : round(level) + 4].mean(0)
    area = section.sum() * (COARSE_MM / 10) ** 2
    if not HEAD_AREA_CM2[0] < area < HEAD_AREA_CM2[1]:
        raise InputError(f"shows no head: the uptake covers {area:.0f} cm² in cross-section")
    centre = COARSE_TO_FINE @ [level, *ndimage.center_of_mass(section), 1]
    return Landmarks(centre[:3], air, coarse)


def _halve(values: Image) -> Image:
    for _ in range(3):
        even = len(values) // 2 * 2
        values = np.moveaxis(values[:even:2] + values[1:even:2], 0, -1)
    return np.ascontiguousarray(values / 8)


def _near_middle(profile: np.ndarray, millimetres: float) -> np.ndarray:
    index = np.arange(len(profile))
    return np.abs(index - np.average(index, weights=profile)) < millimetres / COARSE_MM


def _striatum_level(coarse: Image, head: np.ndarray) -> float:
    """The coarse slice at the centre of the highest summit deep in the head.

    Salivary glands and the nose can be hotter than a depleted striatum, but lie near the skin and
    far from the head's axis. Their flanks reach further in, so only a summit counts.
    """
    box = round(44 / COARSE_MM)
    deep = ndimage.uniform_filter(head.astype(np.float32), box, mode="nearest")
    rows, central = _near_middle(head.sum((0, 2)), 56), _near_middle(head.sum((0, 1)), 38)
    summits = coarse == ndimage.maximum_filter(coarse, 3)
    candidates = np.where((deep > 0.9 * deep.max()) & rows[:, None] & central & summits, coarse, 0)
    peak = candidates.max()
    if peak < MIN_STRIATAL_PEAK:
        raise InputError("shows no striatum: nothing deep in the head stands out from the rest")
    top, row, _ = np.unravel_index(candidates.argmax(), coarse.shape)
    reach = round(24 / COARSE_MM)
    first = max(top - reach, 0)
    near = coarse[first : top + reach + 1, max(row - reach, 0) : row + reach + 1, central]
    profile = np.maximum(near - (1 + peak) / 2, 0).sum((1, 2))
    return float(first + np.average(np.arange(len(profile)), weights=profile))
