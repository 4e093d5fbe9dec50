"""From a scan to the slices the model sees: in MNI space, in uptake ratios, soft-masked."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine

from tcd_fast import _native
from tcd_fast.errors import InputError, naming
from tcd_fast.formats import grid
from tcd_fast.formats.acquisition import Acquisition
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.formats.reader import read_scan
from tcd_fast.formats.scan import Layout, Scan
from tcd_fast.formats.sources import Source, source_name
from tcd_fast.imaging.comparison import binding_flags, compare_heads
from tcd_fast.imaging.head import Head, resample_head
from tcd_fast.imaging.placement import Placement, place_head
from tcd_fast.imaging.preprocess import WEIGHTS, roi_weights, soft_mask
from tcd_fast.imaging.quality import scan_flags
from tcd_fast.imaging.regions import BOX, Regions, place_regions
from tcd_fast.imaging.space import SLAB
from tcd_fast.runtime.threads import one_blas_thread

STRIATUM = (slice(None), slice(33, 57), slice(28, 63))  # The part of a slab that a scan must cover.
BLANK = 0.05  # Below this uptake ratio, the scan was masked, or padded after it was cut.
MAX_BLANK_SHARE = 0.35  # Of one slice of STRIATUM. Wide ventricles may be blank too.
MAX_RATIO = 50
MIN_CONTRAST = 0.12  # The best nucleus must stand this far above its surroundings in uptake ratio.
SPLINE_MARGIN = 5  # Voxels round the slab that a spline is fitted to.


@dataclass(frozen=True)
class Baseline:
    """What a patient's first scan hands on to their later ones."""

    name: str
    head: Head
    regions: Regions
    striatum: float  # Its binding ratio.
    acquisition: Acquisition


@dataclass(frozen=True)
class Visit:
    """One scan, placed and measured."""

    values: Image  # grid.SCREENING_SHAPE: the forecast slices and their margin.
    weights: Image  # grid.PLANE: the ROI's loss weights.
    head: Head
    placement: Placement  # Its own, before any alignment with the baseline.
    baseline: Baseline  # Its own, unless it was measured through an earlier scan.
    flags: list[str]
    unlike_baseline: list[str]  # How its tracer or its reconstruction differs.
    layout: Layout
    simulated: bool

    @property
    def core(self) -> Image:
        return self.values[grid.CORE]

    @property
    def regions(self) -> Regions:
        return self.baseline.regions

    @property
    def affine(self) -> Matrix:
        """Indices of `core` to the scan's RAS+ millimetres."""
        return self.head.to_scan @ SLAB.affine @ grid.translation(np.array([grid.MARGIN, 0.0, 0]))


def load_visit(source: Source, baseline: Baseline | None = None) -> Visit:
    """With a `baseline`, the scan is aligned with that one and takes its regions."""
    with naming(source_name(source)), one_blas_thread:
        scan = read_scan(source)
        placement, overview = place_head(scan)
        head, mismatches = resample_head(overview, placement.to_scan), list[str]()
        if baseline:
            head, mismatches = compare_heads(baseline.head, head, overview)
        values, cut = _cut_slab(scan, head)
        regions = baseline.regions if baseline else place_regions(values)
        core = values[grid.CORE]
        weights, ratios = roi_weights(core), regions.ratios(core)
        contrast = 1 + ratios.max() - np.median(core[BOX])
        if weights.max() < WEIGHTS[0] or contrast < MIN_CONTRAST:
            raise InputError("shows no striatum: neither nucleus stands out on either side")
    baseline = baseline or Baseline(
        source_name(source), head, regions, ratios[-1], scan.acquisition
    )
    unlike = scan.acquisition.differences(baseline.acquisition)
    flags = scan_flags(scan, placement, head, core) + cut + mismatches
    flags += binding_flags(baseline.striatum, ratios[-1])
    flags += [f"The scan {how}, so their ratios cannot be compared." for how in unlike]
    return Visit(
        values, weights, head, placement, baseline, flags, unlike, scan.layout, scan.simulated
    )


def _cut_slab(scan: Scan, head: Head) -> tuple[Image, list[str]]:
    """With a flag if the scan ends within the margin."""
    affine = head.to_scan @ SLAB.affine
    slab = _resample(scan.values, np.linalg.solve(scan.affine, affine))
    slab /= np.float32(head.reference.level)
    whole = scan.covers(affine, SLAB.shape)[STRIATUM].all((1, 2))
    whole &= (slab[STRIATUM] < BLANK).mean((1, 2)) < MAX_BLANK_SHARE
    if not whole[grid.CORE].all():
        raise InputError("ends within 14 mm of the striatum's centre")
    close = "The scan ends close to the striatum, and may cut it: check the regions."
    if (peak := slab[BOX].max()) > MAX_RATIO:
        raise InputError(f"has a spot near the striatum at over {MAX_RATIO} times its reference")
    # A marker or a gland would otherwise set the model's and the pictures' range.
    return soft_mask(slab.clip(-1, max(float(peak), 2))), [] if whole.all() else [close]


def _resample(values: Image, to_voxels: Matrix) -> Image:
    """Cubic splines, since linear interpolation would smooth away peaks and the scan's noise."""
    box = apply_affine(to_voxels, grid.corners(SLAB.shape)).astype(int)
    first = (box.min(0) - SPLINE_MARGIN).clip(0, np.array(values.shape) - 1)
    return _native.resample(
        values[tuple(map(slice, first, np.maximum(box.max(0), 0) + SPLINE_MARGIN + 1))],
        grid.translation(-first) @ to_voxels,
        SLAB.shape,
        cubic=True,
    )
