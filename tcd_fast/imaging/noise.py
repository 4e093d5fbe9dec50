"""A camera's noise: how it is measured on a scan, and how more of it is made."""

import numpy as np
from scipy import ndimage

from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.imaging.levels import PLAIN

FIGURES = 3  # The logarithms of the noise's size, and of its steps within and between slices.
FLOOR = 0.02  # Noise grows with the root of the uptake ratio plus this.
COARSE_SIGMA = 2.5  # Voxels. What is broader than this may be anatomy.


def noise_unit(uptake: Image) -> Image:
    return np.sqrt(uptake.clip(0) + np.float32(FLOOR))


def noise_figures(noise: Image) -> Matrix:
    """Of (14, 109, 91) values, in the plain brain."""
    rows, columns = PLAIN.nonzero()
    values = noise[:, rows, columns]
    within = [noise[:, rows + 1, columns] - values, noise[:, rows, columns + 1] - values]
    parts = values, np.stack(within), np.diff(values, axis=0)
    return np.log([np.square(part).mean(dtype=float) + 1e-8 for part in parts]) / 2


def scan_noise(core: Image) -> Matrix:
    """The figures of a scan's fine detail, which is mostly its noise."""
    coarse = ndimage.gaussian_filter(core, COARSE_SIGMA, truncate=2.5)
    return noise_figures((core - coarse) / noise_unit(coarse))


def grain_widths(figures: Matrix) -> Matrix:
    """(..., 2): the Gaussian blurs that give white noise those steps, within and between slices.

    After a blur of σ voxels, neighbours correlate at exp(−1 / 4σ²).
    """
    correlation = 1 - np.exp(2 * (figures[..., 1:] - figures[..., :1])) / 2
    return 0.5 / np.sqrt(-np.log(correlation.clip(0.01, 0.99)))
