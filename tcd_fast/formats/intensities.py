"""Checks a scan's values before they are measured: where zero lies, and that no peak overflowed.

A binding ratio is a quotient, so it survives any gain and no offset. Air holds no tracer, and so
shows an offset, but only if it is level and is really air: padding and masks may have any value.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tcd_fast.errors import InputError
from tcd_fast.formats.grid import Image

# These are shares of the uptake of typical tissue.
NEGLIGIBLE = 0.02
LEVEL = 0.04  # How much parts of the air may differ.
SOFT_EDGE = 0.06  # A blurred head fades into the air by less than this at the last step.
NOISY = 0.15  # How much they may differ through back-projection's noise.
MASK_STEP = 4  # From a mask's zero to its edge, over how far the brain rises beyond that edge.
CORNER = 4  # Voxels of the thinned scan.
LAYERS = 3
WRAP_STEP = 0.6  # Of the range of values, between two neighbours.


class Surroundings(NamedTuple):
    """The outermost voxels that hold data."""

    fill: float | None  # The one value, such as a mask's, that lies beyond them.
    first: float  # The median of the very outermost.
    level: float
    spread: float  # Between the medians of their parts.


def zero_air(values: Image) -> None:
    """Removes an offset that the air proves, in place, and sets what holds no data to zero."""
    sample = values[::2, ::2, ::2]
    around = _surroundings(sample)
    offset = _offset(sample, around) if around else 0
    blank = ~np.isfinite(values)
    if around and around.fill is not None:
        blank |= values == around.fill
    values -= np.float32(offset)
    values[blank] = 0


def require_unwrapped(values: Image) -> None:
    """A peak too high for its integers comes out as a pit with the highest values round its rim."""
    low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    step = WRAP_STEP * (high - low)
    steps = np.abs(np.diff(values))
    steep = steps[steps > step]
    if not steep.size or np.median(steep) < 1.2 * step:  # Most of noise's steps barely count.
        return
    rim = values > (low + high) / 2
    pits = ndimage.binary_fill_holes(rim) & (ndimage.maximum_filter(values, 3) - values > step)
    if (pits & ~rim & (values < low + (high - low) / 3)).any():
        raise InputError(
            "its highest values have overflowed their integers and wrapped round; export it again"
            " with a smaller scale"
        )


def _surroundings(sample: Image) -> Surroundings | None:
    """None if there is nothing but one value, or none."""
    in_corners = np.ones(sample.shape, bool)
    in_corners[:, CORNER:-CORNER] = in_corners[:, :, CORNER:-CORNER] = False
    corners = sample[in_corners]
    usual = np.sort(corners)[len(corners) // 2]
    fill = float(usual) if np.isfinite(usual) and (corners == usual).mean() > 0.75 else None
    outside = ~np.isfinite(sample) | (sample == fill)
    if outside[in_corners].mean() < 0.5:
        layers = [in_corners & ~outside]
    else:
        depth = ndimage.distance_transform_cdt(~outside, "taxicab")
        layers = [depth == layer for layer in range(1, LAYERS + 1)]
    if not layers[0].any():
        return None
    # Quarters of the height, front and back: shoulders or a gland then spoil few of the parts.
    slices, rows = np.arange(len(sample))[:, None, None], np.arange(sample.shape[1])[:, None]
    part = np.broadcast_to(
        4 * slices // len(sample) * 2 + 2 * rows // sample.shape[1], sample.shape
    )
    medians = []
    for layer in layers:
        held, parts = sample[layer], part[layer]
        medians += [np.median(held[parts == index]) for index in np.unique(parts)]
    level = float(np.median(medians))
    spread = 1.48 * float(np.median(np.abs(np.array(medians) - level)))
    return Surroundings(fill, float(np.median(sample[layers[0]])), level, spread)


def _offset(sample: Image, around: Surroundings) -> float:
    fill, first, level, spread = around
    held = sample[np.isfinite(sample) & (sample != fill)]
    lowest, floor, dark, high, bright = np.percentile(held, [0.1, 2, 10, 85, 99]).tolist()
    tissue = tissue_level(held - level)
    if level - dark > 10 * max(bright - level, 0):
        raise InputError("is brighter outside the head than inside: its values look inverted")
    if fill is not None and -NEGLIGIBLE < (first - fill) / tissue < SOFT_EDGE:
        return fill  # The head fades into it, so it is air.
    if abs(level) <= max(NEGLIGIBLE * tissue, min(spread, NOISY * tissue)):
        return 0
    if dark - floor < NEGLIGIBLE / 2 * tissue and high - floor > 0.2 * (bright - floor):
        return floor  # No tissue is so even, and a whole head stands above it.
    if level < 0 and spread < LEVEL * tissue:
        return level
    if level < 0 and fill is not None and level - MASK_STEP * tissue < fill < level:
        return fill  # It was masked before it was shifted.
    if level < -NOISY * tissue:
        raise InputError("its values carry an offset, and it has no level air to show how large")
    # Noise that is never negative lifts the air too, but it reaches down to zero.
    if spread < NEGLIGIBLE * tissue and lowest > level / 2 and held.size == sample.size:
        return level
    if fill:
        raise InputError(
            f"is masked with the value {fill:g}, which may be padding or an offset; save it with"
            " zero outside the mask and no offset"
        )
    return 0


def tissue_level(values: np.ndarray) -> float:
    """The uptake of typical tissue, however much air or few hot spots the image holds."""
    held = np.sort(values[values > 0])  # One sort is quicker than selecting several times.
    if not held.size:
        return 1.0
    place, share = divmod(0.99 * (held.size - 1), 1)
    tissue = held = np.minimum(held, np.quantile(held[int(place) :][:2], share))
    for _ in range(4):
        tissue = held[held.searchsorted(tissue.mean() / 2) :]
    return float(tissue[(len(tissue) - 1) // 2 : len(tissue) // 2 + 1].mean())
