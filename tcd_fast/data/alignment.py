"""Rigid alignment of a follow-up with the same patient's screening scan."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tcd_fast.data import grid
from tcd_fast.data.grid import Matrix
from tcd_fast.data.landmarks import COARSE_MM, COARSE_TO_FINE, Landmarks
from tcd_fast.errors import InputError

REACH_MM = 60  # Above and below the striatum. The neck bends, so it is left out.
MAX_ITERATIONS = 50
MIN_CORRELATION = 0.85


def align(screening: Landmarks, followup: Landmarks) -> Matrix:
    """The rigid affine from the screening scan's voxels to the follow-up's.

    Inverse-compositional Gauss-Newton on the coarse images. Overall gain and each side's
    striatal excess are fitted beside the motion, so that decline is not taken for movement.
    """
    fine_to_coarse = np.linalg.inv(COARSE_TO_FINE)
    centre = apply_affine(fine_to_coarse, screening.centre)
    points, jacobian = _linearise(screening.coarse, centre)
    fixed = screening.coarse[tuple(points.T)]
    pose = grid.translation(apply_affine(fine_to_coarse, followup.centre))
    for _ in range(MAX_ITERATIONS):
        moved = ndimage.map_coordinates(
            followup.coarse, apply_affine(pose, points - centre).T, order=1, cval=np.nan
        )
        seen = np.isfinite(moved)
        design = jacobian[seen]
        step = np.linalg.lstsq(design.T @ design, design.T @ (moved - fixed)[seen])[0]
        pose = pose @ np.linalg.inv(
            grid.compose(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:6])
        )
        if np.abs(step[:3]).max() < 3e-4 and np.abs(step[3:6]).max() < 5e-3:
            break
    if seen.mean() < 0.5 or not np.corrcoef(moved[seen], fixed[seen])[0, 1] > MIN_CORRELATION:
        raise InputError("cannot be aligned with the screening scan")
    return COARSE_TO_FINE @ pose @ grid.translation(-centre) @ fine_to_coarse


def _linearise(image: grid.Image, centre: Matrix) -> tuple[np.ndarray, Matrix]:
    """Voxels on edges, and how each changes with three rotations, three shifts and three gains."""
    gradients = np.array(np.gradient(image))
    steepness = np.square(gradients).sum(0)
    steepness[np.abs(np.arange(len(image)) - centre[0]) > REACH_MM / COARSE_MM] = 0
    edges = steepness > 0.1 * np.percentile(steepness, 99)
    points = np.argwhere(edges)
    slopes = gradients[:, edges].T
    excess = np.maximum(image[edges] - 1, 0)
    left = points[:, 2] > centre[2]
    gains = [image[edges], excess * left, excess * ~left]
    return points, np.column_stack([np.cross(points - centre, slopes), slopes, *gains])
