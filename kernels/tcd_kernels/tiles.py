"""The matrices of Winograd's F(4×4, 3×3): a tile's output is Aᵀ [(G w Gᵀ) ⊙ (Bᵀ d B)] A."""

import functools
from typing import NamedTuple

import numpy as np

TILE = 4  # Output pixels along a tile's side.
# Infinity is the sixth point of each set.
WHOLE_POINTS = (0, 1, -1, 2, -2)  # On an upsampled input, the plane of −1 is all zero.
FINE_POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)  # These magnify rounding half as much.


class Matrices(NamedTuple):
    data: np.ndarray  # Bᵀ: (6, 6), or with the upsampling folded in, (5, 4).
    kernel: np.ndarray  # G: (6, 3) or (5, 3).
    output: np.ndarray  # Aᵀ: (4, 6) or (4, 5).

    def balanced(self) -> "Matrices":
        """With rows of unit length in Bᵀ and G, so that 16-bit planes keep the range of d and w."""
        data, kernel = (np.linalg.norm(matrix, axis=1, keepdims=True) for matrix in self[:2])
        return Matrices(self.data / data, self.kernel / kernel, self.output * (data * kernel).T)


@functools.cache
def matrices(points: tuple[float, ...], upsample: bool) -> Matrices:
    """G and A evaluate polynomials at the points, and B interpolates between them."""
    others = [[other for other in points if other != point] for point in points]
    data = np.array([[*np.poly(roots)[::-1], 0] for roots in others] + [np.poly(points)[::-1]])
    distances = [np.prod(np.subtract(*pair)) for pair in zip(points, others, strict=True)]
    kernel = np.vstack([np.vander(points, 3, True) / np.array(distances)[:, None], np.eye(3)[-1]])
    output = np.vstack([np.vander(points, TILE, True), np.eye(TILE)[-1]]).T
    if upsample:
        data = data @ np.eye(4)[[0, 1, 1, 2, 2, 3]]  # The pixel that each of six repeats.
    used = data.any(axis=1)
    return Matrices(data[used], kernel[used], output[:, used])
