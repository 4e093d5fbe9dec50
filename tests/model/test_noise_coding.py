import numpy as np
import pytest
import torch
from scipy import ndimage

from tcd_fast.imaging.noise import noise_figures, scan_noise
from tcd_fast.model.config import TINY
from tcd_fast.model.noise_coding import NoiseCoding


def camera_noise(rng, size, within, between):
    noise = ndimage.gaussian_filter(
        rng.normal(size=(14, 109, 91)), (between, within, within), mode="wrap"
    )
    return (size * noise / noise.std()).astype("f")


@pytest.mark.parametrize("camera", [(0.07, 1.0, 1.3), (0.15, 1.6, 1.1)])
def test_starting_noise_is_that_of_the_patients_own_camera(camera):
    rng, coding = np.random.default_rng(0), NoiseCoding(TINY)
    cameras = rng.uniform([0.05, 0.8, 0.8], [0.18, 1.8, 1.8], (30, 3))
    coding.fit(
        np.array([scan_noise(1 + camera_noise(rng, *own)) for own in cameras]),
        np.array([noise_figures(camera_noise(rng, *own)) for own in cameras]),
    )
    code = coding.code(scan_noise(1 + camera_noise(rng, *camera)))
    planes = coding.planes(torch.ones(14, 109, 91), code)
    white = torch.randn(14, 1, *TINY.canvas, generator=torch.Generator().manual_seed(0))
    drawn = coding.decode(coding.shape_noise(white, code), planes)[:, 0].numpy() - 1
    np.testing.assert_allclose(
        noise_figures(drawn), noise_figures(camera_noise(rng, *camera)), atol=0.15
    )
