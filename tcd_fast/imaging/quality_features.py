"""Quality features: a few numbers that tell when a scan is unlike the rest of a cohort."""

import numpy as np

from tcd_fast.formats import grid
from tcd_fast.imaging.names import REGIONS
from tcd_fast.imaging.regions import Regions

HEAD_LEVEL = 0.4  # Uptake ratio.
POSTERIOR = (..., slice(62, 86), slice(27, 64))  # Brain well behind the striatum.
LABELS = {
    **{name: f"{' '.join(name.split('_')[::-1])} binding ratio" for name in REGIONS},
    "grain": "noise (difference between neighbouring voxels)",
    "head_cm2": "head cross-section (cm²)",
}


def grain(slab: np.ndarray, axis: int = -1) -> float:
    """Root mean square difference between neighbours along `axis`, in non-specific uptake."""
    return float(np.sqrt(np.square(np.diff(slab[POSTERIOR].astype("f"), axis=axis)).mean()))


def measure_features(core: np.ndarray, regions: Regions) -> dict[str, float]:
    """By the keys of LABELS, from the 14 forecast slices."""
    area = (core > HEAD_LEVEL).sum() / len(core) * (grid.VOXEL_MM / 10) ** 2
    values = [*regions.ratios(core)[: len(REGIONS)], grain(core), area]
    return dict(zip(LABELS, map(float, values), strict=True))
