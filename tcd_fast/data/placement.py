"""Sets a head upright, and refuses one that does not lie as its header says."""

import functools

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tcd_fast.data.alignment import Aligner
from tcd_fast.data.grid import Matrix
from tcd_fast.data.landmarks import COARSE_MM, Landmarks, find_landmarks
from tcd_fast.data.registration import register
from tcd_fast.data.scan import Scan
from tcd_fast.data.template import levelled, template
from tcd_fast.errors import InputError

# Degrees of yaw, roll and pitch that are left alone. Such a scan may be in standard space already,
# set there by a better method than a generic head.
TOLERANCE = np.array([5, 5, 8])
SUSPECT_TURN = 15  # Registration may reach this by making the best of a flipped head.
MAX_TURN = 45
FLIPS = {1: "back to front", 0: "upside down"}  # By axis.
MIN_LIKENESS = 0.8
FLIP_MARGIN = 0.01


def place_head(scan: Scan) -> tuple[Landmarks, float]:
    """Landmarks along the head's own axes, and the degrees by which those were turned."""
    head, degrees = find_landmarks(scan), 0.0
    # A quick, rough alignment spares upright heads the registration.
    if (_angles(_probe()(head, 6)[0]) > 0.7 * TOLERANCE).any():
        turn, correlation = register(head)
        if np.linalg.norm(_angles(turn)) > SUSPECT_TURN:
            _refuse_flips(correlation, [register(head.flipped(axis))[1] for axis in FLIPS])
        if (_angles(turn) > TOLERANCE).any():
            degrees = float(np.linalg.norm(_angles(turn)))
            if degrees > MAX_TURN:
                raise InputError(
                    f"cannot be placed: it is no head, or lies over {MAX_TURN}° from upright"
                )
            head = find_landmarks(scan, head.frame()[:3, :3] @ turn)
    upright, *flipped = _likeness(head)
    _refuse_flips(upright, flipped)
    if not upright > MIN_LIKENESS:
        raise InputError("cannot be placed with confidence: it is unlike a DaTscan of a head")
    return head, degrees


@functools.cache
def _probe() -> Aligner:
    return Aligner(template(), stride=7)


def _angles(turn: Matrix) -> Matrix:
    return np.abs(Rotation.from_matrix(turn[:3, :3]).as_rotvec(degrees=True))


def _refuse_flips(upright: float, flipped: list[float]) -> None:
    """A header that is wrong about front or top cannot be trusted about left and right."""
    likeness, fault = max(zip(flipped, FLIPS.values(), strict=True))
    if likeness > max(upright + FLIP_MARGIN, MIN_LIKENESS):
        raise InputError(f"lies {fault} by its header, so its sides cannot be trusted")


def _likeness(head: Landmarks) -> list[float]:
    """Correlation with the template: as the head lies, then after each of FLIPS."""
    points, model = _template_samples()
    flips = np.vstack([np.ones(3), 1 - 2 * np.eye(3)[list(FLIPS)]])[:, None]
    at = np.moveaxis(points * flips + head.centre, -1, 0)
    values = ndimage.map_coordinates(
        np.where(head.seen, levelled(head), np.nan), at, order=1, cval=np.nan
    )
    seen = np.isfinite(values).all(0)
    return np.corrcoef(model[seen], values[:, seen])[0, 1:].tolist()


@functools.cache
def _template_samples() -> tuple[Matrix, Matrix]:
    model = template()
    indices = 2 * np.argwhere(model.seen[::2, ::2, ::2])
    indices = indices[np.abs(indices[:, 0] - model.centre[0]) < 62 / COARSE_MM]
    return indices - model.centre, levelled(model)[tuple(indices.T)]
