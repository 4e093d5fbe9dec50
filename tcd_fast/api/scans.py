"""Measures one scan. No model is involved."""

from dataclasses import dataclass

from nibabel.affines import apply_affine

from tcd_fast.api.arguments import ScanLike, as_source
from tcd_fast.cohort.visits import load_scan
from tcd_fast.imaging.names import MEASURES
from tcd_fast.imaging.regions import asymmetry
from tcd_fast.imaging.space import SLAB
from tcd_fast.imaging.visit import load_visit


@dataclass(frozen=True)
class Inspection:
    sbr: dict[str, float]  # caudate_left, caudate_right, putamen_left and putamen_right.
    striatum: float  # Their mean.
    asymmetry: dict[str, float]  # For caudate and putamen: (left − right) / their mean.
    centre_mm: list[float]  # The middle of the 14 forecast slices, in the scan's RAS+ coordinates.
    turned_degrees: float  # By which the head was set upright.
    simulated: bool
    flags: list[str]  # Reasons to doubt the ratios; none for a sound scan.
    baseline: str  # The scan that the regions were drawn on: this one, or the patient's first.


def inspect_scan(scan: ScanLike, *, baseline: ScanLike | None = None) -> Inspection:
    """The binding ratios, region ÷ occipital − 1, of a DICOM or NIfTI file or a nibabel image.

    A later scan takes the regions of the patient's first. That is `baseline`, or is found beside
    the scan in a download.
    """
    source = as_source(scan)
    if baseline is None:
        visit = load_scan(source)
    else:
        visit = load_visit(source, load_scan(as_source(baseline)).baseline)
    ratios = dict(zip(MEASURES, visit.regions.ratios(visit.core).tolist(), strict=True))
    striatum = ratios.pop("striatum")
    return Inspection(
        sbr=ratios,
        striatum=striatum,
        asymmetry=asymmetry(ratios),
        centre_mm=apply_affine(visit.head.to_scan, SLAB.centre).round(2).tolist(),
        turned_degrees=round(visit.placement.turned_degrees, 1),
        simulated=visit.simulated,
        flags=visit.flags,
        baseline=visit.baseline.name,
    )
