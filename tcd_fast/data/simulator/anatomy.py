"""Tracer concentration in a procedural head, relative to non-specific uptake.

Points are (..., 3) arrays in millimetres, laid out as in MNI space: right, anterior, superior.
"""

import numpy as np
from scipy.special import expit

from tcd_fast.data.grid import Image

# Spheres along each nucleus of the right side, front to back: x, y, z, radius.
CAUDATE = np.array(
    [[10, 14, -3, 6.0], [12, 14, 5, 7.0], [14, 8, 13, 5.5], [15, -2, 19, 4.0], [17, -14, 22, 2.5]]
)
PUTAMEN = np.array(
    [[19, 12, -4, 6.0], [23, 8, 0, 6.5], [27, 0, 1, 6.0], [29, -8, 2, 5.2], [30, -15, 2, 4.0]]
)
PUTAMEN_HEIGHT = 1.6  # It is a lens, taller than it is wide.
STRIATUM_CENTRE = np.array([0.0, 3, 3])
HEAD_CENTRE = np.array([0.0, -17, 3])
SCALP = 0.45


def background(points: Image, ventricles: float, glands: float) -> Image:
    """Brain, scalp, ventricles, thalami and parotid glands."""
    x, y, z = np.moveaxis(points, -1, 0)
    x = np.abs(x)
    tapered = x * (1 + 0.0014 * (y - HEAD_CENTRE[1]))

    def ellipsoid(centre: tuple[float, ...], radii: tuple[float, ...], *at: Image) -> Image:
        terms = zip(at or (x, y, z), centre, radii, strict=True)
        distance = np.sqrt(sum(((axis - mid) / radius) ** 2 for axis, mid, radius in terms))
        return expit((1 - distance) * min(radii) / 1.5)

    swept = y + 0.08 * np.maximum(z, 0)  # The crown lies behind the middle.
    floor = np.minimum(z, z * (1.45 + 0.008 * np.maximum(y, 0)))  # The frontal lobes lie high.
    head = ellipsoid((0, -17, 0), (82, 100, 101), tapered, swept, np.maximum(z, 0.7 * z))
    brain = ellipsoid((0, -17, 3), (70, 88, 83), tapered, swept, floor)
    cerebellum = ellipsoid((0, -58, -32), (50, 30, 24))
    white_matter = ellipsoid((27, -18, 24), (16, 56, 20))
    ventricle = ellipsoid((8, -14, 20), (6 * ventricles, 34, 7 * ventricles))
    thalamus = ellipsoid((11, -18, 5), (9, 13, 9))
    parotid = ellipsoid((60, -14, -62), (9, 13, 16))
    tissue = 1 - 0.1 * white_matter - 0.6 * ventricle + 0.3 * thalamus
    inside = np.maximum(brain, cerebellum)
    return inside * tissue + (1 - inside) * SCALP * head + glands * parotid


def striatum(points: Image, binding: np.ndarray) -> Image:
    """Specific binding. `binding` is (left and right, caudate and putamen, front and back)."""
    total = np.zeros(points.shape[:-1], np.float32)
    for side, sign in enumerate((-1, 1)):
        half = points[..., 0] * sign > 0
        mirrored = points[half] * np.array([sign, 1, 1], np.float32)
        caudate = _nucleus(mirrored, CAUDATE, 1.0, binding[side, 0])
        putamen = _nucleus(mirrored, PUTAMEN, PUTAMEN_HEIGHT, binding[side, 1])
        total[half] = np.maximum(caudate, putamen)
    return total


def _nucleus(points: Image, spheres: np.ndarray, height: float, ends: np.ndarray) -> Image:
    """A tube through `spheres` whose binding runs linearly between its two `ends`."""
    along = np.linspace(0, 1, 2 * len(spheres) - 1)
    knots = np.linspace(0, 1, len(spheres))
    x, y, z, radius = (
        np.interp(along, knots, column).astype(np.float32)[:, None] for column in spheres.T
    )
    px, py, pz = np.ascontiguousarray(points.T)
    depth = radius - np.sqrt((px - x) ** 2 + (py - y) ** 2 + ((pz - z) / height) ** 2)
    return expit(depth.max(0) / 0.6) * np.interp(along, [0, 1], ends)[depth.argmax(0)]
