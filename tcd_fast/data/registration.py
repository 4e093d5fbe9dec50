"""Finds how a head is turned, by registering the template to it with SimpleITK."""

from typing import TYPE_CHECKING

import numpy as np

from tcd_fast.data.grid import Matrix
from tcd_fast.data.landmarks import COARSE_MM, Landmarks
from tcd_fast.data.template import compared_region, levelled, template

if TYPE_CHECKING:
    import SimpleITK

# The optimiser's step has one length, shared among shifts and turns. In millimetres, a step that
# shifts by a voxel could as well turn the head over. In this unit it turns by at most 6 degrees.
UNIT_MM = 60


def register(head: Landmarks) -> tuple[Matrix, float]:
    """The head's upward, backward and leftward directions, as columns in its landmarks' frame.

    Returns them with the correlation reached. Size is fitted beside the motion, then dropped.
    """
    import SimpleITK as sitk

    model = template()
    transform = sitk.Similarity3DTransform()
    method = sitk.ImageRegistrationMethod()
    method.SetInitialTransform(transform, inPlace=True)
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(_image(compared_region().astype(np.uint8), model))
    method.SetMetricMovingMask(_image(head.seen.astype(np.uint8), head))
    method.SetOptimizerAsRegularStepGradientDescent(3 / UNIT_MM, 0.03 / UNIT_MM, 100, 0.6, 1e-8)
    # How many millimetres each parameter moves an edge, squared.
    method.SetOptimizerScales([30**2] * 3 + [UNIT_MM**2] * 3 + [70**2])
    method.SetShrinkFactorsPerLevel([2])
    method.SetSmoothingSigmasPerLevel([0])
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetNumberOfWorkUnits(1)  # Sums in one order, so the result repeats.
    try:
        method.Execute(_image(levelled(model), model), _image(levelled(head), head))
    except RuntimeError:  # The images have drifted apart.
        return np.eye(3), 0
    turn = np.reshape(transform.GetMatrix(), (3, 3))[::-1, ::-1] / transform.GetScale()
    return turn, np.sqrt(-method.GetMetricValue())


def _image(values: np.ndarray, head: Landmarks) -> "SimpleITK.Image":
    """In UNIT_MM from the head's centre. ITK lists axes in reverse."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(values)
    image.SetSpacing([COARSE_MM / UNIT_MM] * 3)
    image.SetOrigin((-COARSE_MM / UNIT_MM * head.centre[::-1]).tolist())
    return image
