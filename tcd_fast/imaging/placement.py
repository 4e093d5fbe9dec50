"""Spatial normalisation: the turn, shift and three scales that take MNI space to a scan.

A network looks at the scan through the current estimate and says where each part of that view lies
in MNI space. An affine fitted to its answers improves the estimate, until the view no longer moves.
The last view is then the same however the head lay and whatever its size.
"""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec
from scipy.linalg import polar
from scipy.spatial.transform import Rotation
from scipy.special import expit

from tcd_fast.errors import InputError
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.formats.intensities import tissue_level
from tcd_fast.formats.scan import Scan
from tcd_fast.imaging.network import run_network
from tcd_fast.imaging.overview import Overview
from tcd_fast.imaging.space import MIRROR, VIEW
from tcd_fast.imaging.view import SHIFT_UNIT_MM, Judgement, view_inputs

MAX_LOOKS = 8
ROUGHLY_MM, SETTLED_MM = 1, 0.1  # Placement ends once the brain moves less than this in a step.
FIRST_SIZE = 0.95  # Of MNI space, as a typical head is.
SIZES = (0.5, 1.5)  # Nothing outside these is a head.
SURE, CERTAIN = 2, 4.5  # Log odds.
MIN_DOPAMINERGIC = 1.5  # Log odds. Amyloid PET may reach even odds; severe disease stays above.
MAX_TURN = 60  # Degrees. Beyond this, a header with swapped axes is likelier than the pose.
# If the header's orientation shows no head, half and quarter turns about each axis are tried.
OTHER_STARTS = np.vstack([180 * np.eye(3), 90 * np.eye(3), -90 * np.eye(3)])
POINTS = VIEW.halved().points().reshape(-1, 3)  # The network gives a position for each.
DESIGN = np.column_stack([POINTS, np.ones(len(POINTS))])


@dataclass(frozen=True)
class Placement:
    to_scan: Matrix  # MNI millimetres to the scan's RAS+ millimetres.
    judgement: Judgement

    @property
    def sizes(self) -> Matrix:
        """The head's width, length and height, as shares of MNI space's."""
        return np.linalg.norm(self.to_scan[:3, :3], axis=0)

    @property
    def size(self) -> float:
        return float(self.sizes.prod() ** (1 / 3))

    @property
    def turn(self) -> Rotation:
        return Rotation.from_matrix(self.to_scan[:3, :3] / self.sizes)

    @property
    def turned_degrees(self) -> float:
        return float(np.degrees(self.turn.magnitude()))


def place_head(scan: Scan) -> tuple[Placement, Overview]:
    """Refuses what is no head, is no DaTscan, or does not lie as its header says."""
    overview = Overview.of(scan, FIRST_SIZE)
    best = _settle(overview, _start(overview, np.zeros(3)), ROUGHLY_MM)
    if best.judgement.placed < CERTAIN:
        others = [_settle(overview, _start(overview, turn), ROUGHLY_MM) for turn in OTHER_STARTS]
        other = max(others, key=lambda placement: placement.judgement.placed)
        if other.judgement.placed > max(best.judgement.placed, 0) + SURE:
            best = other
    overview = Overview.of(scan, best.size)
    best = _settle(overview, best.to_scan, SETTLED_MM)
    if best.judgement.placed < 0:
        raise InputError("shows no head: it is not a DaTscan, or holds too little of the brain")
    if best.judgement.dopaminergic < MIN_DOPAMINERGIC:
        raise InputError(
            "is not a DaTscan: it shows a head, but no striatum that stands out from the rest"
        )
    if best.turned_degrees > MAX_TURN:
        raise InputError(f"lies {_posture(best)} by its header, so its sides cannot be trusted")
    return best, overview


def without_shear(to_scan: Matrix) -> Matrix:
    """The nearest turn and scales, with the middle of the brain held. A qform can store those."""
    turn, stretch = polar(to_scan[:3, :3])
    axes = turn * stretch.diagonal()
    return from_matvec(axes, to_scan[:3, 3] + (to_scan[:3, :3] - axes) @ VIEW.centre)


def _posture(placement: Placement) -> str:
    _, ahead, up = placement.turn.as_matrix().diagonal()
    faults = ["upside down"] * bool(up < -0.5) + ["back to front"] * bool(ahead < -0.5)
    return " and ".join(faults) or f"{placement.turned_degrees:.0f}° from upright"


def _start(overview: Overview, degrees: Matrix) -> Matrix:
    axes = FIRST_SIZE * Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return from_matvec(axes, overview.middle(axes[:, 2] / FIRST_SIZE) - axes @ VIEW.centre)


def _settle(overview: Overview, to_scan: Matrix, tolerance_mm: float) -> Placement:
    for _ in range(MAX_LOOKS):
        to_mni, weights, judgement = _look(overview.sample(VIEW, to_scan))
        if not np.linalg.det(to_mni) > 0.05:
            return Placement(to_scan, judgement._replace(placed=-np.inf))
        before, to_scan = to_scan, without_shear(to_scan @ np.linalg.inv(to_mni))
        placement = Placement(to_scan, judgement)
        if not SIZES[0] < placement.size < SIZES[1]:
            return Placement(before, judgement._replace(placed=-np.inf))
        steps = np.linalg.norm(DESIGN @ (to_scan - before).T, axis=1)
        if np.average(steps, weights=weights) < tolerance_mm:
            break
    return placement


def _look(view: Image) -> tuple[Matrix, Matrix, Judgement]:
    """The affine from the view to MNI space, the weight of each of POINTS, and the judgement.

    The view's mirror image has an equal say, so that neither side is favoured.
    """
    level = tissue_level(view)
    inputs = [view_inputs(image, level) for image in (view, view[..., ::-1])]
    (own, whole), (mirrored, mirrored_whole) = (run_network("placement", x) for x in inputs)
    voxels = (own + mirrored[:, :, ::-1] @ MIRROR).reshape(-1, 4) / 2
    said, weights = POINTS + SHIFT_UNIT_MM * voxels[:, :3], expit(voxels[:, 3]) + 1e-4
    weighted = DESIGN.T * weights
    to_mni = np.vstack([np.linalg.solve(weighted @ DESIGN, weighted @ said).T, [0, 0, 0, 1]])
    return to_mni, weights, Judgement(*((whole + mirrored_whole) / 2).tolist())
