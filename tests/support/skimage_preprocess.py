"""The preprocessing written independently with scikit-image, slice by slice as the paper has it."""

import numpy as np
from scipy.ndimage import binary_fill_holes
from skimage import filters, measure, morphology

SQUARE = np.ones((3, 3), bool)


def soft_mask(slab):
    masked = []
    for image in slab:
        smooth = filters.gaussian(image, 2, preserve_range=True)
        alpha = filters.gaussian(binary_fill_holes(smooth > 0.3).astype(image.dtype), 1)
        masked.append(alpha * image + (1 - alpha) * 0.5 * smooth)
    return np.stack(masked)


def roi_weights(slab):
    masks = []
    for image in [*slab, *slab[:, :, ::-1]]:
        smooth = filters.gaussian(image, 2, preserve_range=True)
        bright = smooth > np.quantile(smooth, 0.88, method="lower")
        masks.append(morphology.opening(bright, SQUARE, mode="ignore"))
    votes = np.sum(masks, axis=0)
    central = np.zeros(votes.shape, bool)
    central[tuple(slice(n // 4, n - n // 4) for n in votes.shape)] = True
    hottest = np.where(central, slab.sum(0), -np.inf).argmax()
    agreed = votes >= 0.65 * len(masks)
    if not agreed.flat[hottest]:
        agreed = votes >= 0.65 * max(votes.flat[hottest], 1)
    islands = measure.label(agreed, connectivity=1)
    striatum = agreed & (islands == islands.flat[hottest])
    buffer = striatum = striatum | striatum[:, ::-1]
    for _ in range(4):
        buffer = morphology.dilation(buffer, SQUARE, mode="ignore")
    return np.select([striatum, buffer], [1.0, 0.8], 0.4).astype(np.float32)
