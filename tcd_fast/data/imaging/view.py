"""What the placement network makes of one look at a head: a resampling of it on `space.VIEW`."""

from typing import NamedTuple

import numpy as np

from tcd_fast.data.grid import Image
from tcd_fast.data.imaging.network import with_positions
from tcd_fast.data.imaging.space import blocks

SHIFT_UNIT_MM = 30  # Of the network's output at each voxel.
MAX_UPTAKE = 8  # Times typical tissue. Anything hotter is a gland, a marker or a fault.


class Judgement(NamedTuple):
    """The network's outputs for the whole view."""

    placed: float  # Log odds that the view is of a head that lies as in MNI space.
    dopaminergic: float  # Log odds that the tracer collects in the striatum, as FP-CIT does.
    log_blur: float  # Log of the resolution (FWHM) in centimetres of MNI space.
    log_central_gain: float  # Log of the sensitivity at the striatum over that at the cortex.


def tissue_level(values: np.ndarray) -> float:
    """The uptake of typical tissue, however much air or few hot spots the image holds."""
    held = values[values > 0]
    if not held.size:
        return 1.0
    held = np.minimum(held, np.percentile(held, 99))
    floor = held.mean()
    for _ in range(3):
        floor = held[held >= floor / 2].mean()
    return float(np.median(held[held >= floor / 2]))


def view_inputs(view: Image) -> Image:
    return with_positions(blocks(np.log1p((view / tissue_level(view)).clip(0, MAX_UPTAKE))))
