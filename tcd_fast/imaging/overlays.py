"""A scan's regions as label images on that scan's own grid."""

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine
from scipy import ndimage

from tcd_fast.formats import grid
from tcd_fast.formats.grid import Matrix
from tcd_fast.formats.nifti import label_image
from tcd_fast.formats.scan import Layout
from tcd_fast.imaging.names import REGIONS
from tcd_fast.imaging.regions import BOX, OUTLINE
from tcd_fast.imaging.space import BRAIN
from tcd_fast.imaging.visit import Visit


def regions_image(visit: Visit) -> Nifti1Image:
    """Labels 1 to 4 are REGIONS."""
    affine = visit.affine @ grid.translation(np.array([0.0, BOX[1].start, BOX[2].start]))
    labels = _labels(visit.regions.masks / OUTLINE, affine, visit.layout)
    legend = " ".join(f"{number}={name}" for number, name in enumerate(REGIONS, 1))
    return label_image(labels, visit.layout, legend)


def reference_image(visit: Visit) -> Nifti1Image:
    """The part of the occipital region that was used."""
    weights, affine = visit.head.reference.weights, visit.head.to_scan @ BRAIN.affine
    return label_image(_labels(2 * weights[None], affine, visit.layout), visit.layout, "reference")


def _labels(masks: Matrix, affine: Matrix, layout: Layout) -> np.ndarray:
    """The number of the highest mask wherever it reaches 1. `affine` is that of the masks."""
    to_masks, held = np.linalg.solve(affine, layout.affine), np.argwhere(masks.max(0) > 0.1)
    corners = held.min(0) - 1 + grid.corners(np.ptp(held, axis=0) + 3)
    reach = apply_affine(np.linalg.inv(to_masks), corners)
    first, last = np.clip([reach.min(0), reach.max(0) + 2], 0, layout.shape).astype(int)
    to_masks, shape = to_masks @ grid.translation(first), tuple(last - first)
    values = np.stack(
        [
            ndimage.affine_transform(m, to_masks, 0, shape, order=1, mode="grid-constant")
            for m in masks
        ]
    )
    labels = np.zeros(layout.shape, np.uint8)
    labels[tuple(map(slice, first, last))] = (1 + values.argmax(0)) * (values.max(0) >= 1)
    return labels
