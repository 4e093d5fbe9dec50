"""How close one forecast is to the scan that followed. Images are (14, 109, 91) uptake ratios."""

import numpy as np
from skimage.metrics import structural_similarity

from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.imaging.preprocess import WEIGHTS
from tcd_fast.imaging.quality_features import grain

IMAGE_METRICS = ("ssim", "mae", "mse")
TEXTURES = ("in_plane_noise", "slice_to_slice_noise", "edge_sharpness")


def image_metrics(forecast: Image, truth: Image, weights: Image, max_ratio: float) -> Matrix:
    """(3, 14): the ROI-weighted IMAGE_METRICS of each slice.

    Errors are on the paper's scale, where ratios from 0 to `max_ratio` run from −1 to 1.
    """
    _, similarity = structural_similarity(
        forecast, truth, data_range=max_ratio, channel_axis=0, full=True
    )
    error = np.abs(forecast - truth) * np.float32(2 / max_ratio)
    maps = np.stack([similarity, error, error**2])
    return np.einsum("mkji,ji->mk", maps, weights, dtype=float) / weights.sum(dtype=float)


def mean_squared_error(forecast: Image, truth: Image, weights: Image, max_ratio: float) -> float:
    """The mean over slices of `image_metrics`' last, at a small part of its cost."""
    squares = np.square(forecast - truth).mean(0, dtype=float)
    return float(np.average(squares, weights=weights) * (2 / max_ratio) ** 2)


def crps(draws: Matrix, truth: Matrix) -> Matrix:
    """The continuous ranked probability score of each column, E|x − y| − E|x − x'| / 2.

    It is lowest for draws from the true distribution. For one fixed value it is the absolute error.
    """
    count = len(draws)
    half_gap = (2 * np.arange(count) - count + 1) @ np.sort(draws, 0) / (count * (count - 1))
    return np.abs(draws - truth).mean(0) - half_gap


def texture(slab: Image, weights: Image) -> Matrix:
    """TEXTURES. Sharpness is the 95th percentile of the in-plane gradient over the striatal ROI."""
    steepness = np.hypot(*np.gradient(slab, axis=(1, 2)))[:, weights == WEIGHTS[0]]
    return np.array([grain(slab), grain(slab, axis=0), np.percentile(steepness, 95)])
