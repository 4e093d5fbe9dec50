"""A scan in smooth 4 mm voxels: all that placement, the reference and alignment need of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from nibabel.affines import apply_affine

from tcd_fast import _native
from tcd_fast.errors import InputError
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.formats.intensities import tissue_level
from tcd_fast.formats.scan import Scan
from tcd_fast.imaging.space import Box

VOXEL_MM = 4
SMOOTHING_MM = 2.5  # A standard deviation.
HEAD_HEIGHT_MM = 160  # From the crown to the base of the skull.
MAX_SPIKE = 20  # Times typical tissue. Smoothing would spread anything hotter over the brain.


@dataclass(frozen=True)
class Overview:
    values: Image
    affine: Matrix  # Indices to the scan's RAS+ millimetres.

    @classmethod
    def of(cls, scan: Scan, size: float = 1) -> Self:
        """Voxels and smoothing shrink with the head's `size`, so that it makes no difference."""
        spacing = np.linalg.norm(scan.affine[:3, :3], axis=0) / size
        values = _coarsened(scan.values, spacing)
        low, high = np.percentile(values, [1, 99.9])
        if not high - low > 1e-5 * abs(high):
            raise InputError("is constant: it holds no image")
        if scan.values.max() > (most := MAX_SPIKE * tissue_level(values)):
            values = _coarsened(scan.values.clip(max=most), spacing)
        middle = grid.translation((np.array(scan.values.shape) - 1) / 2)
        to_scan = middle @ grid.centred_affine(np.diag(VOXEL_MM / spacing), values.shape)
        return cls(values, scan.affine @ to_scan)

    def sample(self, box: Box, to_scan: Matrix) -> Image:
        """On `box`, given the affine from MNI space to the scan's. Zero where out of view."""
        to_voxels = np.linalg.solve(self.affine, to_scan @ box.affine)
        return _native.resample(self.values, to_voxels, box.shape, cubic=False)

    def middle(self, up: Matrix) -> Matrix:
        """The centre of the tissue within a head's height of its top, in the scan's millimetres."""
        tissue = (self.values / tissue_level(self.values) - 0.4).clip(0, 0.5)
        points, weights = apply_affine(self.affine, np.argwhere(tissue)), tissue[tissue > 0]
        if not weights.size:
            raise InputError("shows no head: none of its values is above zero")
        heights = points @ up
        head = heights > np.percentile(heights, 99.9) - HEAD_HEIGHT_MM
        return np.average(points[head], 0, weights[head])


def _coarsened(values: Image, spacing: Matrix) -> Image:
    """The new voxels lie evenly about the middle, so a mirrored scan gives the mirrored result."""
    for step in spacing:
        old, new = len(values), max(round(len(values) * step / VOXEL_MM), 1)
        distance = step * (np.arange(old) - (old - 1) / 2)[:, None]
        distance = distance - VOXEL_MM * (np.arange(new) - (new - 1) / 2)
        spread = distance / max(SMOOTHING_MM, step / 2)
        kernel = np.exp(-np.square(spread) / 2) * (np.abs(spread) < 4)
        values = np.tensordot(values, (kernel / kernel.sum(0)).astype(np.float32), (0, 0))
    return values
