"""The caudate and putamen of each side, placed on a screening scan, and their binding ratios.

Each nucleus is a short chain of ellipsoids. The chains move, without changing size, to where their
blurred images best explain the scan. Every ellipsoid has its own brightness in that fit, so a
depleted putamen does not pull its region towards what is left.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from tcd_fast.data import grid
from tcd_fast.data.grid import Image, Matrix

NUCLEI = ("caudate", "putamen")
REGIONS = tuple(f"{nucleus}_{side}" for nucleus in NUCLEI for side in ("left", "right"))
MEASURES = (*REGIONS, "striatum")  # The last is the mean of the four.

# Millimetres from the middle of the slab: up, back and outwards, then the radii along those axes.
CAUDATE = [(1.5, -37, 13.5, 12, 7, 6.5), (8, -28, 11.5, 8, 7, 5.5)]
PUTAMEN = [(-3, -30, 23, 10, 8, 7), (1, -19, 27, 11.5, 9, 6), (1, -7, 29.5, 11, 9, 4)]
THALAMUS = [(4, 0, 11, 9, 12, 9)]  # Fitted too, or it would draw the chains backwards.
BOX = (slice(None), slice(22, 62), slice(20, 71))  # Holds every position that the fit may take.
CAMERA_SIGMA_MM = 4.7
EDGE_MM = 0.6
# Standard deviations of the pose: three shifts and a spreading in millimetres, then yaw and roll.
FREEDOM = np.array([4.0, 6, 4, 2, np.radians(4), np.radians(4)])
INDEPENDENT_VOXELS = 400  # In the box, at a camera's resolution.
SEARCH_STEPS = (0.7, 0.5, 0.3, 0.3, 0.2, 0.2, 0.1, 0.1, 0.1, 0.1)  # In units of FREEDOM.


@dataclass(frozen=True)
class Regions:
    masks: Image  # (4, 14, 40, 51): each region's share of each voxel in BOX, in REGIONS' order.

    def ratios(self, slabs: np.ndarray) -> Matrix:
        """MEASURES, (..., 5), of slabs (..., 14, 109, 91) in uptake ratios: region mean − 1."""
        sums = np.einsum("...kji,rkji->...r", slabs[(..., *BOX)], self.masks, dtype=float)
        ratios = sums / self.masks.sum((1, 2, 3), dtype=float) - 1
        return np.concatenate([ratios, ratios.mean(-1, keepdims=True)], -1)


def asymmetry(ratios: Mapping[str, float]) -> dict[str, float]:
    """Each nucleus's (left − right) / their mean. Negative where the left has lost more."""
    pairs = {name: (ratios[f"{name}_left"], ratios[f"{name}_right"]) for name in NUCLEI}
    return {
        name: 2 * (left - right) / max(abs(left) + abs(right), 1e-9)
        for name, (left, right) in pairs.items()
    }


def place_regions(screening: np.ndarray) -> Regions:
    """`screening` is a slab of grid.SCREENING_SHAPE in uptake ratios."""
    image = screening[BOX].astype(float)
    image -= image.mean()
    pose, nudges = np.zeros(len(FREEDOM)), np.eye(len(FREEDOM))
    for step in SEARCH_STEPS:
        # Each parameter moves to the foot of its parabola, so the result is smooth in the image.
        costs = _misfit(image, pose + step * np.vstack([0 * pose, nudges, -nudges]))
        above, below = costs[1:].reshape(2, -1)
        slope, bend = (above - below) / 2, above + below - 2 * costs[0]
        pose = (pose - step * slope / np.maximum(bend, np.abs(slope) + 1e-9)).clip(-2.5, 2.5)

    offsets, radii = _offsets(pose), _ellipsoids()[:, 3:]
    k, j, i = (np.square(o / r[:, None]).astype("f") for o, r in zip(offsets, radii.T, strict=True))
    reach = np.sqrt(k[:, grid.CORE, None, None] + j[:, None, :, None] + i[:, None, None])
    inside = expit((1 - reach) * (radii.min(1) / EDGE_MM).astype("f")[:, None, None, None])
    *chains, _ = np.split(inside, np.cumsum([len(CAUDATE)] * 2 + [len(PUTAMEN)] * 2))
    return Regions(np.stack([chain.max(0) for chain in chains]))


def _ellipsoids() -> Matrix:
    """(12, 6): REGIONS, then the thalami. The third axis now points to the patient's left."""
    sides = ([1, 1, 1, 1, 1, 1], [1, 1, -1, 1, 1, 1])
    return np.vstack(
        [np.multiply(chain, side) for chain in (CAUDATE, PUTAMEN, THALAMUS) for side in sides]
    )


def _offsets(poses: Matrix) -> list[Matrix]:
    """For each axis, (..., 12, voxels): millimetres from each ellipsoid's centre, within BOX."""
    centres = _ellipsoids()[:, :3]
    _, back, left = (centres - centres.mean(0)).T
    up_by, back_by, left_by, spread, yaw, roll = np.moveaxis(poses * FREEDOM, -1, 0)[..., None]
    moves = [
        up_by + roll * left,
        back_by + yaw * left,
        left_by + spread * np.sign(left) - yaw * back,
    ]
    centres = centres + np.stack(moves, -1)
    return [
        grid.VOXEL_MM * (np.arange(length) - (length - 1) / 2)[part] - centres[..., axis, None]
        for axis, (length, part) in enumerate(zip(grid.SCREENING_SHAPE, BOX, strict=True))
    ]


def _misfit(image: Matrix, poses: Matrix) -> Matrix:
    """−2 log posterior of each pose. Gaussians factor by axis, so no image of them is built."""
    variances = np.square(_ellipsoids()[:, 3:]) / 5 + CAMERA_SIGMA_MM**2
    k, j, i = (
        np.exp(-np.square(offset) / (2 * variance[:, None]))
        for offset, variance in zip(_offsets(poses), variances.T, strict=True)
    )
    by_row = (i @ image.reshape(-1, image.shape[2]).T).reshape(*i.shape[:2], *image.shape[:2])
    overlaps = np.einsum("pekj,pek,pej->pe", by_row, k, j)
    sums = k.sum(-1) * j.sum(-1) * i.sum(-1)
    gram = (k @ k.mT) * (j @ j.mT) * (i @ i.mT) - sums[..., None] * sums[:, None] / image.size
    explained = (overlaps * np.linalg.solve(gram, overlaps[..., None])[..., 0]).sum(-1)
    unexplained = np.maximum(np.square(image).sum() - explained, 1e-9)
    return INDEPENDENT_VOXELS * np.log(unexplained) + np.square(poses).sum(-1)
