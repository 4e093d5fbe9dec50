"""PPMI's grid, on which all images are held.

Axes are (slice, row, column): inferior to superior, anterior to posterior, the patient's right to
left. An affine takes those indices to NIfTI's RAS+ millimetres.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.float32]
Matrix = NDArray[np.floating[Any]]

SHAPE = (91, 109, 91)
PLANE = SHAPE[1:]
VOXEL_MM = 2.0
FIRST_SLICE = 34
SLICES = 14  # Forecast: 34 to 47.
MARGIN = 2  # Screening slices kept above and below them, as context.
CORE = slice(MARGIN, MARGIN + SLICES)
SCREENING_SHAPE = (SLICES + 2 * MARGIN, *PLANE)
STRIATUM_SLICE = FIRST_SLICE + (SLICES - 1) / 2
AXES = VOXEL_MM * np.array([[0.0, 0, -1], [0, -1, 0], [1, 0, 0]])


def translation(offset: Matrix) -> Matrix:
    return _affine(np.eye(3), offset)


def corners(shape: tuple[int, ...] | np.ndarray) -> Matrix:
    """(8, 3): the indices of an array's corner voxels."""
    return np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(shape) - 1.0)


def centred_affine(axes: Matrix, shape: tuple[int, ...]) -> Matrix:
    """The affine with these axes that puts the middle of the array at the origin."""
    return _affine(axes, -axes @ (np.array(shape) - 1) / 2)


def _affine(axes: Matrix, offset: Matrix) -> Matrix:
    return np.vstack([np.column_stack([axes, offset]), [0, 0, 0, 1]])
