"""Rigid alignment of two heads that are already nearly in register."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tcd_fast.data import grid
from tcd_fast.data.grid import Matrix
from tcd_fast.data.landmarks import COARSE_MM, Landmarks

REACH_MM = 60  # Above and below the striatum. The neck bends, so it is left out.


class Aligner:
    """Inverse-compositional Gauss-Newton on the coarse images: a tenth of a registration's time.

    Overall gain and each side's striatal excess are fitted beside the motion, so that decline is
    not taken for movement.
    """

    def __init__(self, fixed: Landmarks, stride: int = 1) -> None:
        """Uses every `stride`-th voxel on an edge."""
        image, centre = fixed.coarse, fixed.centre
        gradients = np.array(np.gradient(image))
        steepness = np.square(gradients).sum(0) * fixed.seen
        steepness[np.abs(np.arange(len(image)) - centre[0]) > REACH_MM / COARSE_MM] = 0
        edges = tuple(np.argwhere(steepness > 0.1 * np.percentile(steepness, 99))[::stride].T)
        self.points, self.values = np.column_stack(edges) - centre, image[edges]
        slopes = gradients[(slice(None), *edges)].T
        excess, left = np.maximum(self.values - 1, 0), self.points[:, 2] > 0
        gains = [self.values, excess * left, excess * ~left]
        self.jacobian = np.column_stack([np.cross(self.points, slopes), slopes, *gains])

    def __call__(self, moving: Landmarks, iterations: int = 50) -> tuple[Matrix, float]:
        """The affine from the fixed head's frame to the moving one's, and their correlation."""
        image = np.where(moving.seen, moving.coarse, np.nan)
        pose = np.eye(4)
        for _ in range(iterations):
            at = apply_affine(pose, self.points) + moving.centre
            moved = ndimage.map_coordinates(image, at.T, order=1, cval=np.nan)
            seen = np.isfinite(moved)
            design = self.jacobian[seen]
            step = np.linalg.lstsq(design.T @ design, design.T @ (moved - self.values)[seen])[0]
            pose = pose @ np.linalg.inv(
                grid.compose(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:6])
            )
            if np.abs(step[:3]).max() < 3e-4 and np.abs(step[3:6]).max() < 5e-3:
                break
        pose[:3, 3] *= COARSE_MM
        return pose, np.corrcoef(moved[seen], self.values[seen])[0, 1] if seen.mean() > 0.2 else 0
