"""Aligns a later scan with the patient's first, and says where the two do not belong together."""

import functools
import itertools

import numpy as np
from nibabel.affines import apply_affine

from tcd_fast.errors import InputError
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.imaging.alignment import Aligner, Match, compared_voxels
from tcd_fast.imaging.head import Head, resample_head
from tcd_fast.imaging.overview import Overview
from tcd_fast.imaging.placement import without_shear
from tcd_fast.imaging.quality import grain
from tcd_fast.imaging.space import HEAD, VIEW
from tcd_fast.imaging.template import template

MAX_MOTION_MM = 15  # Between two scans that are both placed in MNI space.
MAX_MIRROR_GAIN = 1.08  # How much better the mirrored scan may fit, by chance.
# Shares of the difference between two scans that bending may explain: by the template's modes, and
# by every bend. Noise alone gives about 0.02 and 0.08.
MAX_RESHAPING = (0.08, 0.17)
LEAST_MISS = 0.025  # Differences well below this, as between two reconstructions, do not count.
MAX_SIZE_CHANGE = 0.05
MAX_NOISE_RATIO = 1.5
LEAST_GRAIN = 0.004
MAX_RISE = 1.35  # The most that striatal ratio + 0.5 may grow by. Noise seldom gives over 1.25.


def compare_heads(first: Head, later: Head, overview: Overview) -> tuple[Head, list[str]]:
    """The later head, resampled from its `overview` to lie as the first does, and the flags."""
    if np.allclose(first.uptake, later.uptake, atol=1e-3):
        return later, ["This is the same image as the first scan."]
    aligner, image = Aligner(_seen(first)), _seen(later)
    match, mirrored = aligner(image), aligner(image[..., ::-1])
    motion, misses, _ = match
    moves = np.linalg.norm(apply_affine(motion, aligner.points) - aligner.points, axis=1)
    if np.isnan(misses).all() or moves.mean() > MAX_MOTION_MM:
        raise InputError("cannot be aligned with the patient's first scan")
    aligned = resample_head(overview, without_shear(later.to_scan @ motion))

    # Noise grows with the root of the uptake.
    weights = 1 / np.sqrt(np.maximum(aligner.values, 0.15))
    sizes = [np.linalg.norm(head.to_scan[:3, :2], axis=0) for head in (first, aligned)]
    size = max(sizes[1] / sizes[0] - 1, key=abs)
    reshaped = _is_reshaped(aligner, misses, weights)
    is_mirrored = _mirror_fits_better(match, mirrored, weights, aligner.points)
    if reshaped and is_mirrored:  # Mirroring alone changes the shape, so undo it and look again.
        reshaped = _is_reshaped(aligner, mirrored.misses, weights)
    flags = []
    if reshaped:
        flags.append("The head's shape differs from the first scan's: it may be another patient's.")
    elif abs(size) > MAX_SIZE_CHANGE:
        flags.append(
            f"The head's size differs by {size:+.0%} from the first scan's: it may be another"
            " patient's, or only one of the scans was spatially normalised."
        )
    if is_mirrored and not reshaped:
        flags.append("Left and right look mirrored against the first scan.")
    noise = _noise_ratio(first, aligned)
    if max(noise, 1 / noise) > MAX_NOISE_RATIO and not flags:  # Another head looks like noise.
        flags.append(f"The scan has {noise:.1f} times the noise of the first scan.")
    return aligned, flags


def binding_flags(first: float, later: float) -> list[str]:
    """From the striatum's ratio at each visit."""
    rise = (
        f"Striatal binding has risen from {first:.2f} to {later:.2f} since the first scan: it may"
        " be another patient's, or from another camera."
    )
    return [rise] if later + 0.5 > MAX_RISE * (first + 0.5) else []


def _seen(head: Head) -> Image:
    return np.where(head.seen, head.uptake, np.nan)


def _mirror_fits_better(match: Match, mirrored: Match, weights: Matrix, points: Matrix) -> bool:
    """The whole head and the striatum's surroundings have an equal say. Binding counts too."""
    both = np.isfinite(match.misses + mirrored.misses)
    central = both & (np.abs(points - [0, 3, 3]) < [42, 34, 26]).all(1)
    own, other = (
        np.prod([np.square(values[part]).mean() + LEAST_MISS**2 for part in (both, central)])
        for values in ((each.misses + each.one_sided) * weights for each in (match, mirrored))
    )
    return bool(own > MAX_MIRROR_GAIN**2 * other)


def _is_reshaped(aligner: Aligner, misses: Matrix, weights: Matrix) -> bool:
    """Whether bending the first head would explain more of the misses than it does of noise."""
    kept = np.isfinite(misses)
    bends = np.einsum("pab,pa->pb", _bends()[kept], aligner.slopes[kept])
    design = np.column_stack([aligner.terms[kept], bends]) * weights[kept, None]
    target = misses[kept] * weights[kept]
    gram, overlaps = design.T @ design, design.T @ target
    terms = aligner.terms.shape[1]
    plain, *bent = (
        overlaps[:count] @ np.linalg.lstsq(gram[:count, :count], overlaps[:count])[0]
        for count in (terms, terms + len(template().modes), None)
    )
    total = target @ target - plain + len(target) * LEAST_MISS**2
    return bool(((np.array(bent) - plain) / total > MAX_RESHAPING).any())


@functools.cache
def _bends() -> Matrix:
    """(voxels, 3, bends): the template's modes, then every quadratic and cubic along each axis."""
    voxels = compared_voxels()
    place = (HEAD.points()[voxels] - VIEW.centre) / 70
    products = [
        place[:, axes].prod(1)
        for degree in (2, 3)
        for axes in itertools.combinations_with_replacement(range(3), degree)
    ]
    polynomials = np.einsum("ab,cp->pabc", np.eye(3), products).reshape(len(place), 3, -1)
    modes = template().modes[:, :, *(index // 2 for index in voxels)].T
    return np.concatenate([modes, polynomials], -1, dtype=np.float32)


def _noise_ratio(first: Head, later: Head) -> float:
    """The grain that the scans share is anatomy, and is left out."""
    before, after = (grain(head, first.seen & later.seen) for head in (first, later))
    shared = max(float(np.mean(before * after)), 0)
    own = [
        max(float(np.square(part).mean()) - shared, 0) + LEAST_GRAIN**2 for part in (before, after)
    ]
    return float(np.sqrt(own[1] / own[0]))
