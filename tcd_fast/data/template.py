"""An upright procedural head that scans are compared with, and the contrast used for that."""

import functools

import numpy as np

from tcd_fast.data import grid
from tcd_fast.data.grid import Image
from tcd_fast.data.landmarks import COARSE_MM, Landmarks, find_landmarks, smooth
from tcd_fast.data.scan import Scan
from tcd_fast.data.simulator import anatomy

SHAPE = (44, 56, 48)
LOWEST_MM, HIGHEST_MM = 24, 90  # Below and above the striatum.
BINDING = np.array([[[3.6, 3.0], [2.8, 1.8]]] * 2)  # Midway between health and disease.


@functools.cache
def template() -> Landmarks:
    affine = grid.centred_affine(grid.AXES * COARSE_MM / grid.VOXEL_MM, SHAPE)
    affine[:3, 3] += anatomy.HEAD_CENTRE + np.array([0, 0, 22])
    points = (np.moveaxis(np.indices(SHAPE), 0, -1) @ affine[:3, :3].T + affine[:3, 3]).astype("f")
    head = anatomy.background(points, ventricles=1, glands=0) + anatomy.striatum(points, BINDING)
    return find_landmarks(Scan(smooth(head.astype("f")), affine))


@functools.cache
def compared_region() -> np.ndarray:
    """The template's voxels that count. The face and neck vary too much."""
    head = template()
    height = COARSE_MM * (np.arange(len(head.coarse)) - head.centre[0])
    return (head.coarse > 0.02) & ((height > -LOWEST_MM) & (height < HIGHEST_MM))[:, None, None]


def levelled(head: Landmarks) -> Image:
    """Tissue up to 1 and the striatum's peak at 2, whatever its binding. Glands go no higher."""
    excess = (head.coarse - 1) / (head.coarse[tuple(head.peak)] - 1)
    return np.minimum(head.coarse, 1) + excess.clip(0, 1)
