"""From a scan file to the slices the model sees: placed, in uptake ratios, soft-masked."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from tcd_fast.data import grid
from tcd_fast.data.alignment import Aligner
from tcd_fast.data.grid import Image, Matrix
from tcd_fast.data.landmarks import Landmarks
from tcd_fast.data.placement import place_head
from tcd_fast.data.preprocess import WEIGHTS, roi_weights, soft_mask
from tcd_fast.data.reader import Source, read_scan, source_name
from tcd_fast.data.regions import BOX, Regions, place_regions
from tcd_fast.data.scan import Scan
from tcd_fast.errors import InputError, naming

CENTRE = (np.array(grid.SCREENING_SHAPE) - 1) / 2
OCCIPITAL_BEHIND_MM = 60  # From the middle of the head.
OCCIPITAL_RADII_MM = (18, 15, 36)
MAX_RATIO = 50
MIN_CONTRAST = 0.12  # Of the best-preserved nucleus over its surroundings, in uptake ratio.
MIN_CORRELATION = 0.85  # Of two scans of one patient.
SPLINE_MARGIN = 5  # Voxels round the slab that a spline is fitted to.


@dataclass(frozen=True)
class Screening:
    values: Image  # grid.SCREENING_SHAPE: the forecast slices and their margin.
    weights: Image  # grid.PLANE: the ROI's loss weights.
    placement: Matrix  # Indices of `values` to the scan's RAS+ millimetres.
    reference: Image  # Weights of the occipital mean, over `values`.
    regions: Regions
    landmarks: Landmarks
    turned_degrees: float
    simulated: bool

    @property
    def core(self) -> Image:
        return self.values[grid.CORE]

    @property
    def affine(self) -> Matrix:
        """Indices of `core` to the scan's RAS+ millimetres."""
        return self.placement @ grid.translation(np.array([grid.MARGIN, 0.0, 0]))


def load_screening(source: Source) -> Screening:
    """An upright scan in 2 mm voxels moves by whole voxels, so it is not interpolated."""
    with naming(source_name(source)):
        scan = read_scan(source)
        head, turned = place_head(scan)
        placement = head.frame() @ grid.compose(grid.VOXEL_MM * np.eye(3), -grid.VOXEL_MM * CENTRE)
        if scan.has_ppmi_voxels() and not turned:
            placement = scan.affine @ np.linalg.solve(scan.affine, placement).round()
        reference = _occipital(np.linalg.solve(placement, head.frame())[:3, 3])
        values = _cut_slab(scan, placement, reference)
        core, regions = values[grid.CORE], place_regions(values)
        weights = roi_weights(core)
        contrast = 1 + regions.ratios(core).max() - np.median(core[BOX])
        if weights.max() < WEIGHTS[0] or contrast < MIN_CONTRAST:
            raise InputError("shows no striatum: neither nucleus stands out on either side")
    return Screening(values, weights, placement, reference, regions, head, turned, scan.simulated)


def load_followup(source: Source, screening: Screening) -> Image:
    """The forecast slices of a later scan, aligned with `screening`."""
    with naming(source_name(source)):
        scan, first = read_scan(source), screening.landmarks
        head, _ = place_head(scan)
        if np.array_equal(head.coarse, first.coarse):
            raise InputError("is the same image as the screening scan")
        motion, correlation = Aligner(first)(head)
        if not correlation > MIN_CORRELATION:
            raise InputError("cannot be aligned with the screening scan")
        placement = head.frame() @ motion @ np.linalg.solve(first.frame(), screening.placement)
        return _cut_slab(scan, placement, screening.reference)[grid.CORE]


def _occipital(middle: Matrix) -> Image:
    """A soft-edged ellipsoid that follows the head's middle between voxels. It sums to one."""
    centre = middle + np.array([0, OCCIPITAL_BEHIND_MM / grid.VOXEL_MM, 0])
    axes = np.indices(grid.SCREENING_SHAPE, sparse=True)
    terms = zip(axes, centre, OCCIPITAL_RADII_MM, strict=True)
    k, j, i = (np.square((x - mid) * grid.VOXEL_MM / radius, dtype="f") for x, mid, radius in terms)
    weights = (0.5 + 3 * (1 - (k + j + i))).clip(0, 1)
    return weights / weights.sum()


def _cut_slab(scan: Scan, placement: Matrix, reference: Image) -> Image:
    slab = _resample(scan.values, np.linalg.solve(scan.affine, placement))
    seen = scan.covers(placement, grid.SCREENING_SHAPE)
    if not seen[grid.CORE][BOX].all():
        raise InputError("ends within 14 mm of the striatum's centre")
    if reference[seen].sum() < 0.9:
        raise InputError("its field of view leaves out the occipital reference region")
    level = np.vdot(slab, reference)
    if not level * MAX_RATIO > slab.max() > 0:
        raise InputError("has no uptake in the occipital reference region")
    return soft_mask(slab / level)


def _resample(values: Image, to_voxels: Matrix) -> Image:
    """Cubic splines, since linear interpolation would smooth away peaks and a follow-up's noise."""
    shift = to_voxels[:3, 3].round()
    if np.allclose(to_voxels, grid.translation(shift), atol=1e-6):
        extents = zip(grid.SCREENING_SHAPE, shift.astype(int), values.shape, strict=True)
        return values[np.ix_(*(np.clip(np.arange(n) + at, 0, end - 1) for n, at, end in extents))]
    box = apply_affine(to_voxels, grid.corners(grid.SCREENING_SHAPE)).astype(int)
    first = (box.min(0) - SPLINE_MARGIN).clip(0, np.array(values.shape) - 1)
    return ndimage.affine_transform(
        values[tuple(map(slice, first, np.maximum(box.max(0), 0) + SPLINE_MARGIN + 1))],
        grid.translation(-first) @ to_voxels,
        output_shape=grid.SCREENING_SHAPE,
        order=3,
        mode="nearest",
    )
