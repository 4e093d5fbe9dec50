"""One simulated patient, ready for a model."""

import functools

from tcd_fast.doses.course import Doses
from tcd_fast.formats import grid
from tcd_fast.formats.nifti import slab_image
from tcd_fast.imaging.visit import Visit, load_visit
from tcd_fast.simulator.camera import acquire
from tcd_fast.simulator.download import draw_subject


@functools.cache
def example_patient() -> tuple[Visit, Doses]:
    """The screening scan and the doses of a patient who is in no simulated download."""
    patient, setting, rng = draw_subject(1)
    scan = acquire(setting, patient.binding[0], rng)
    image = slab_image(scan, grid.centred_affine(grid.AXES, grid.SHAPE), "")
    return load_visit(image), tuple(patient.doses[:12])
