"""What the placement network makes of one look at a head: a resampling of it on `space.VIEW`."""

from typing import NamedTuple

import numpy as np

from tcd_fast.formats.grid import Image
from tcd_fast.formats.intensities import tissue_level
from tcd_fast.imaging.network import with_positions
from tcd_fast.imaging.space import blocks

SHIFT_UNIT_MM = 30  # Of the network's output at each voxel.
MAX_UPTAKE = 8  # Times typical tissue. Anything hotter is a gland, a marker or a fault.


class Judgement(NamedTuple):
    """The network's outputs for the whole view."""

    placed: float  # Log odds that the view is of a head that lies as in MNI space.
    dopaminergic: float  # Log odds that the tracer collects in the striatum, as FP-CIT does.
    log_blur: float  # Log of the resolution (FWHM) in centimetres of MNI space.
    log_central_gain: float  # Log of the sensitivity at the striatum over that at the cortex.


def view_inputs(view: Image, level: float | None = None) -> Image:
    """`level` is its `tissue_level`, if that is known."""
    uptake = view / (level or tissue_level(view))
    return with_positions(blocks(np.log1p(uptake.clip(0, MAX_UPTAKE))))
