"""The caudate and putamen of each side, drawn on a patient's first scan, and their binding ratios.

A network gives each voxel's chance of lying in each nucleus, so the regions follow the patient's
ventricles and keep their shape where binding is lost.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.imaging.names import NUCLEI, REGIONS, SIDES
from tcd_fast.imaging.network import run_network
from tcd_fast.imaging.window import WINDOW, unfolded, window_inputs

BOX = (slice(None), slice(24, 62), slice(23, 68))  # The part of a slab that regions lie in.
MASKS_SHAPE = (len(REGIONS), grid.SLICES, 38, 45)
WHOLE = 255  # The value of a mask in a voxel that is surely inside.
OUTLINE = 0.4 * WHOLE  # A region's drawn edge. A thin caudate seldom reaches a half everywhere.


@dataclass(frozen=True)
class Regions:
    masks: np.ndarray  # uint8 MASKS_SHAPE: the weight of each voxel of BOX, in REGIONS' order.

    def ratios(self, slabs: np.ndarray) -> Matrix:
        """MEASURES, (..., 5), of slabs (..., 14, 109, 91) in uptake ratios: region mean − 1."""
        ratios = _ratios(slabs, self.masks)
        return np.concatenate([ratios, ratios.mean(-1, keepdims=True)], -1)

    def putamen_parts(self, slab: np.ndarray) -> Matrix:
        """The ratios of PUTAMEN_PARTS. Each putamen is cut into halves of equal volume."""
        putamina = self.masks[len(SIDES) :]
        rows = putamina.sum((1, 3), keepdims=True, dtype=float)
        room = rows.sum(2, keepdims=True) / 2 - (rows.cumsum(2) - rows)
        front = (room / (rows + 1e-9)).clip(0, 1)
        return _ratios(slab, np.concatenate([putamina * front, putamina * (1 - front)]))


def asymmetry(ratios: Mapping[str, float]) -> dict[str, float]:
    """Each nucleus's (left − right) / their mean. Negative where the left has lost more."""
    pairs = {name: (ratios[f"{name}_left"], ratios[f"{name}_right"]) for name in NUCLEI}
    return {
        name: 2 * (left - right) / max(abs(left) + abs(right), 1e-9)
        for name, (left, right) in pairs.items()
    }


def place_regions(screening: np.ndarray) -> Regions:
    """`screening` is a slab of grid.SCREENING_SHAPE in uptake ratios.

    Its mirror image has an equal say, so that a symmetric head gets symmetric regions.
    """
    slab = screening.astype(np.float32)
    mirrored = _chances(slab[..., ::-1])[[1, 0, 3, 2], ..., ::-1]
    return Regions((WHOLE / 2 * (_chances(slab) + mirrored)).round().astype(np.uint8))


def _chances(slab: Image) -> Image:
    outputs, _ = run_network("regions", window_inputs(slab[WINDOW]))
    logits = np.empty((len(REGIONS), *slab.shape), np.float32)
    logits[:, *WINDOW] = unfolded(outputs[None])[0]
    return expit(logits[:, grid.CORE][:, *BOX])


def _ratios(slabs: np.ndarray, masks: np.ndarray) -> Matrix:
    sums = np.einsum("...kji,rkji->...r", slabs[..., *BOX], masks, dtype=float)
    return sums / np.maximum(masks.sum((1, 2, 3), dtype=float), 1) - 1
