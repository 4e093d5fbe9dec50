"""A scan's five levels: the binding ratios of the four regions, and that of the plain brain.

The plain brain does not decline, so its ratio shows how far noise has moved the reference.
"""

import numpy as np
from scipy import ndimage

from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.imaging.names import REGIONS
from tcd_fast.imaging.regions import BOX, WHOLE, Regions

LEVELS = len(REGIONS) + 1
SPILL_SIGMA = 2.5  # Voxels: how far a camera spreads a region's counts.
TISSUE = 0.9  # The uptake ratio round the striatum where there is no binding.


def _plain_brain() -> np.ndarray:
    """(109, 91): an oval inside the brain, without the striatum's box."""
    rows, columns = np.indices(grid.PLANE)
    inside = np.hypot((rows - 54) / 36, (columns - 45) / 27) < 1
    inside[BOX[1:]] = False
    return inside


PLAIN = _plain_brain()


def measure_levels(slabs: np.ndarray, regions: Regions) -> Matrix:
    """(..., LEVELS) of slabs (..., 14, 109, 91)."""
    plain = slabs[..., PLAIN].mean((-2, -1), dtype=float) - 1
    return np.concatenate([regions.ratios(slabs)[..., : len(REGIONS)], plain[..., None]], -1)


def with_striatum(levels: Matrix) -> Matrix:
    """From levels to MEASURES."""
    ratios = levels[..., : len(REGIONS)]
    return np.concatenate([ratios, ratios.mean(-1, keepdims=True)], -1)


class Leveller:
    """Brings images of one patient to any levels, by adding shapes cut from their `anatomy`.

    A region's shape is its share of the binding, and the plain brain's is the whole image.
    """

    def __init__(self, anatomy: Image, regions: Regions) -> None:
        spill = np.zeros((len(REGIONS), *anatomy.shape), np.float32)
        spill[:, *BOX] = regions.masks / WHOLE
        spill = ndimage.gaussian_filter(spill, SPILL_SIGMA, mode="constant", axes=(1, 2, 3))
        total = spill.sum(0)
        # The second term gives a shape to a region that has no binding left.
        binding = total / (total + 0.01) * (anatomy - TISSUE).clip(0) + 0.5 * total
        self.regions = regions
        self._shapes = np.concatenate([spill / (total + 1e-9) * binding, anatomy[None]])
        self._amounts = np.linalg.pinv(measure_levels(self._shapes, regions) + 1)

    def __call__(self, image: Image, levels: Matrix) -> Image:
        """Uptake is never negative."""
        amounts = (levels - measure_levels(image, self.regions)) @ self._amounts
        return (image + np.einsum("s,skji->kji", amounts.astype("f"), self._shapes)).clip(0)
