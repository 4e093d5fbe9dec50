"""From a scan file to the slices the model sees: placed, in uptake ratios, soft-masked."""

import functools
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from tcd_fast.data import grid
from tcd_fast.data.alignment import align
from tcd_fast.data.grid import Image, Matrix
from tcd_fast.data.landmarks import Landmarks, find_landmarks
from tcd_fast.data.preprocess import WEIGHTS, roi_weights, soft_mask
from tcd_fast.data.reader import Source, read_scan, source_name
from tcd_fast.data.regions import Regions, place_regions
from tcd_fast.errors import InputError, naming

CENTRE = (np.array(grid.SCREENING_SHAPE) - 1) / 2
OCCIPITAL_BEHIND_MM = 60  # From the middle of the head.
OCCIPITAL_RADII_MM = (18, 15, 36)
MAX_RATIO = 50


@dataclass(frozen=True)
class Screening:
    values: Image  # grid.SCREENING_SHAPE: the forecast slices and their margin.
    weights: Image  # grid.PLANE: the ROI's loss weights.
    placement: Matrix  # Indices of `values` to the scan's voxels.
    affine: Matrix  # Indices of the forecast slices to the scan's RAS+ millimetres.
    regions: Regions
    landmarks: Landmarks
    simulated: bool

    @property
    def core(self) -> Image:
        return self.values[grid.CORE]


def load_screening(source: Source) -> Screening:
    """Moves the scan by whole voxels, so its values are not interpolated."""
    with naming(source_name(source)):
        scan = read_scan(source)
        landmarks = find_landmarks(scan.values)
        placement = grid.translation(np.round(landmarks.centre - CENTRE))
        values = _cut_slab(scan.values, landmarks.air, placement)
        weights = roi_weights(values[grid.CORE])
        if weights.max() < WEIGHTS[0]:
            raise InputError("shows no striatum: its slices and their mirror images agree on none")
    affine = scan.affine @ placement @ grid.translation(np.array([grid.MARGIN, 0.0, 0]))
    regions = place_regions(values)
    return Screening(values, weights, placement, affine, regions, landmarks, scan.simulated)


def load_followup(source: Source, screening: Screening) -> Image:
    """The forecast slices of a later scan, aligned with `screening`."""
    with naming(source_name(source)):
        scan = read_scan(source)
        landmarks = find_landmarks(scan.values)
        if np.array_equal(landmarks.coarse, screening.landmarks.coarse):
            raise InputError("is the same image as the screening scan")
        placement = align(screening.landmarks, landmarks) @ screening.placement
        return _cut_slab(scan.values, landmarks.air, placement)[grid.CORE]


@functools.cache
def occipital_region() -> np.ndarray:
    """The reference region: an ellipsoid in a slab of grid.SCREENING_SHAPE."""
    centre = CENTRE + np.array([0, OCCIPITAL_BEHIND_MM / grid.VOXEL_MM, 0])
    axes = np.indices(grid.SCREENING_SHAPE, sparse=True)
    terms = zip(axes, centre, OCCIPITAL_RADII_MM, strict=True)
    k, j, i = (((axis - mid) * grid.VOXEL_MM / radius) ** 2 for axis, mid, radius in terms)
    return k + j + i <= 1


def _cut_slab(values: Image, air: float, placement: Matrix) -> Image:
    level = apply_affine(placement, CENTRE)[0]
    if not CENTRE[0] - grid.MARGIN <= level <= len(values) - 1 - CENTRE[0] + grid.MARGIN:
        raise InputError("ends within 14 mm of the striatum's centre")
    slab = _resample(values, placement) - np.float32(air)
    reference = slab[occipital_region()].mean()
    if not reference * MAX_RATIO > slab.max() > 0:
        raise InputError("has no uptake in the occipital reference region")
    return soft_mask(slab / reference)


def _resample(values: Image, placement: Matrix) -> Image:
    """Cubic splines, since linear interpolation would smooth away a follow-up's noise."""
    shift = placement[:3, 3]
    if np.array_equal(placement, grid.translation(np.round(shift))):
        extents = zip(grid.SCREENING_SHAPE, shift.astype(int), values.shape, strict=True)
        return values[np.ix_(*(np.clip(np.arange(n) + at, 0, end - 1) for n, at, end in extents))]
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * (2 * CENTRE)
    levels = apply_affine(placement, corners)[:, 0]
    first = max(int(levels.min()) - 4, 0)  # The spline is fitted to these slices alone.
    return ndimage.affine_transform(
        values[first : int(levels.max()) + 6],
        grid.translation(np.array([-first, 0.0, 0])) @ placement,
        output_shape=grid.SCREENING_SHAPE,
        order=3,
        mode="nearest",
    )
