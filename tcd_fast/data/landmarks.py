"""Finds the head and the striatum from the image alone."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from tcd_fast.data import grid
from tcd_fast.data.grid import Image, Matrix
from tcd_fast.data.scan import Scan
from tcd_fast.errors import InputError

COARSE_MM = 2 * grid.VOXEL_MM
COARSE_TO_FINE = grid.compose(2 * np.eye(3), np.full(3, 0.5))
SMOOTHING_MM = 5
HEAD_LEVEL = 0.4  # Of typical tissue.
MIN_STRIATAL_PEAK = 1.2  # Over typical tissue, after smoothing.
HEAD_AREA_CM2 = (90, 390)


@dataclass(frozen=True)
class Landmarks:
    coarse: Image  # Smoothed, in 4 mm voxels, with typical tissue at 1.
    seen: np.ndarray  # Which of those voxels are in the field of view.
    affine: Matrix  # Their indices to the scan's RAS+ millimetres.
    centre: Matrix  # Indices of the striatum's slice, and of the middle of the head there.
    peak: np.ndarray  # Indices of the striatum's brightest voxel.

    def frame(self) -> Matrix:
        """From millimetres up, back and to the left of `centre`, to the scan's RAS+."""
        return self.affine @ grid.compose(np.eye(3) / COARSE_MM, self.centre)

    def flipped(self, axis: int) -> "Landmarks":
        """What would be found with the voxels in reverse order along `axis`."""
        centre, peak = self.centre.copy(), self.peak.copy()
        for point in (centre, peak):
            point[axis] = self.coarse.shape[axis] - 1 - point[axis]
        coarse, seen = np.flip(self.coarse, axis), np.flip(self.seen, axis)
        return Landmarks(coarse, seen, self.affine, centre, peak)


def find_landmarks(scan: Scan, axes: Matrix | None = None) -> Landmarks:
    """Looks along `axes`, whose columns point up, back and left; by default the scan's own."""
    if axes is None and scan.has_ppmi_voxels():
        rough = _halve(scan.values)
        affine: Matrix = scan.affine @ COARSE_TO_FINE
        seen = np.ones(rough.shape, bool)
    else:
        rough, seen, affine = _resample(scan, grid.AXES / grid.VOXEL_MM if axes is None else axes)
    coarse = smooth(rough)
    low, high = np.percentile(coarse[seen], [1, 99.9])
    if not high - low > 1e-5 * abs(high):
        raise InputError("is constant: it holds no image")
    if coarse.std() < 0.4 * rough.std() or not coarse.mean() > 0:
        raise InputError("shows no head: smoothing leaves nothing of it but noise")
    coarse /= np.median(coarse[seen & (coarse >= _tissue_floor(coarse[seen]))])
    head = coarse > HEAD_LEVEL

    level, peak = _striatum(coarse, head, seen)
    section = head[max(round(level) - 3, 0) : round(level) + 4].mean(0)
    area = section.sum() * (COARSE_MM / 10) ** 2
    if not HEAD_AREA_CM2[0] < area < HEAD_AREA_CM2[1]:
        raise InputError(f"shows no head: the uptake covers {area:.0f} cm² in cross-section")
    return Landmarks(
        coarse, seen, affine, np.array([level, *ndimage.center_of_mass(section)]), peak
    )


def smooth(values: Image) -> Image:
    return ndimage.gaussian_filter(values, SMOOTHING_MM / COARSE_MM, mode="nearest", truncate=3)


def _tissue_floor(values: Image) -> float:
    """Half the mean of what is above it, so that the amount of air makes no difference."""
    floor = values.mean()
    for _ in range(3):
        floor = values[values >= floor].mean() / 2
    return float(floor)


def _halve(values: Image) -> Image:
    for _ in range(3):
        even = len(values) // 2 * 2
        values = np.moveaxis(values[:even:2] + values[1:even:2], 0, -1)
    return np.ascontiguousarray(values / 8)


def _resample(scan: Scan, axes: Matrix) -> tuple[Image, np.ndarray, Matrix]:
    """Coarse voxels over all the uptake. Beyond the field of view, the nearest slice repeats."""
    affine = grid.compose(COARSE_MM * axes, np.zeros(3))
    first, last = _uptake_box(scan.values)
    box = apply_affine(np.linalg.solve(affine, scan.affine), first + grid.corners(last - first + 1))
    affine = affine @ grid.translation(box.min(0))
    shape = tuple(np.ceil(np.ptp(box, axis=0) - 1e-3).astype(int) + 1)
    to_scan = np.linalg.solve(scan.affine, affine)
    values = ndimage.affine_transform(
        scan.values, to_scan, output_shape=shape, order=1, mode="nearest"
    )
    return values, scan.covers(affine, shape), affine


def _uptake_box(values: Image) -> np.ndarray:
    """(2, 3): the first and last index along each axis. A scanner's field is mostly air."""
    bounds = []
    for axis, length in enumerate(values.shape):
        profile = np.moveaxis(values, axis, 0).sum((1, 2), dtype=float)
        held = np.flatnonzero(profile >= min(0.01 * profile.max(), profile.max()))
        bounds.append(np.clip([held[0] - length // 20, held[-1] + length // 20], 0, length - 1))
    return np.transpose(bounds)


def _near_middle(profile: np.ndarray, millimetres: float) -> np.ndarray:
    index = np.arange(len(profile))
    return np.abs(index - np.average(index, weights=profile)) < millimetres / COARSE_MM


def _striatum(coarse: Image, head: np.ndarray, seen: np.ndarray) -> tuple[float, np.ndarray]:
    """The slice at the centre of the highest summit deep in the head, and that summit.

    Salivary glands and the nose can be hotter than a depleted striatum, but lie near the skin and
    far from the head's axis. Their flanks reach further in, so only a summit counts.
    """
    box = round(44 / COARSE_MM)
    deep = ndimage.uniform_filter(head.astype(np.float32), box, mode="nearest")
    head = head & seen
    areas = head.sum((1, 2))
    wide = areas > 0.6 * areas.max()
    rows, central = (
        _near_middle(head[wide].sum(over), mm) for over, mm in (((0, 2), 56), ((0, 1), 38))
    )
    inside = (deep > 0.9 * deep[seen].max()) & seen & wide[:, None, None] & rows[:, None] & central
    candidates = np.where(inside & (coarse == ndimage.maximum_filter(coarse, 3)), coarse, 0)
    peak = candidates.max()
    if peak < MIN_STRIATAL_PEAK:
        raise InputError("shows no striatum: nothing deep in the head stands out from the rest")
    top, row, _ = summit = np.array(np.unravel_index(candidates.argmax(), coarse.shape))
    reach = round(24 / COARSE_MM)
    first = max(top - reach, 0)
    near = coarse[first : top + reach + 1, max(row - reach, 0) : row + reach + 1, central]
    profile = np.maximum(near - (1 + peak) / 2, 0).sum((1, 2))
    return float(first + np.average(np.arange(len(profile)), weights=profile)), summit
