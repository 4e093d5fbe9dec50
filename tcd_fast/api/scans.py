"""Measures one scan. No model is involved."""

from dataclasses import dataclass

import numpy as np

from tcd_fast.api.arguments import ScanLike, as_source
from tcd_fast.data import grid
from tcd_fast.data.regions import MEASURES, asymmetry
from tcd_fast.data.slab import load_screening


@dataclass(frozen=True)
class Inspection:
    sbr: dict[str, float]  # caudate_left, caudate_right, putamen_left and putamen_right.
    striatum: float  # Their mean.
    asymmetry: dict[str, float]  # For caudate and putamen: (left − right) / their mean.
    centre_mm: list[float]  # The middle of the 14 forecast slices, in the scan's RAS+ coordinates.
    turned_degrees: float  # By which registration set the head upright; 0 if it was only shifted.
    simulated: bool


def inspect_scan(scan: ScanLike) -> Inspection:
    """The binding ratios, region ÷ occipital − 1, of a DICOM or NIfTI file or a nibabel image."""
    screening = load_screening(as_source(scan))
    ratios = dict(zip(MEASURES, screening.regions.ratios(screening.core).tolist(), strict=True))
    striatum = ratios.pop("striatum")
    middle = (np.array([grid.SLICES, *grid.PLANE]) - 1) / 2
    centre = (screening.affine @ [*middle, 1])[:3].round(2).tolist()
    turned = round(screening.turned_degrees, 1)
    return Inspection(ratios, striatum, asymmetry(ratios), centre, turned, screening.simulated)
