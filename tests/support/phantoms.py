"""DaTscans made from labelled real heads, with the ratios that each head's own masks give.

Nothing here is shared with `fitting/` or the simulator: the tracer, the cameras and the noise have
recipes of their own. Arrays are in NIfTI's axis order.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.transform import iradon, radon

MNI = from_matvec(np.diag([-2.0, 2, 2]), [90, -126, -72]), (91, 109, 91)
PPMI = from_matvec(np.diag([-2.0, 2, 2]), [90, -126, -78]), (91, 109, 91)
LABELS = {"caudate_left": 11, "caudate_right": 12, "putamen_left": 13, "putamen_right": 14}
# Specific binding of the caudate and of the front and back of the putamen, on the better side.
STAGES = {
    "healthy": (7.0, 6.4, 6.0),
    "early": (5.8, 4.0, 1.8),
    "moderate": (4.4, 2.4, 0.9),
    "advanced": (2.8, 1.3, 0.4),
}
TISSUE = np.array([0, 0.45, 0.2, 0.1, 0.95, 1.1, 1.0, 1.35, 0, 0, 0] + [1.1] * 6, np.float32)
OTHER_IMAGES = {  # By label, as TISSUE.
    "echo-planar MRI": [0, 0.15, 0.05, 1.5, 0.8, 1, 1, 0.9, 0, 0, 0] + [0.85] * 6,
    "T1 MRI": [0, 0.9, 0.2, 0.2, 1.4, 0.9, 1.1, 1.2, 0, 0, 0] + [1.0] * 6,
    "amyloid PET, negative": [0, 0.5, 0.4, 0.1, 2.2, 1, 1.2, 1.6, 0, 0, 0] + [1.2] * 6,
    "amyloid PET, positive": [0, 0.5, 0.4, 0.1, 2, 2.6, 1.2, 2.2, 0, 0, 0] + [3.2] * 6,
    "glucose PET": [0, 0.15, 0.05, 0.05, 0.3, 1.2, 0.8, 1.2, 0, 0, 0] + [1.45] * 6,
}
CAMERAS = [(9.5, 0.13, 6), (11, 0.1, 8), (12.5, 0.08, 10)]  # Resolution, noise, and its grain.
WATER = 0.012  # Attenuation a millimetre at 159 keV, less what scatter gives back.


@dataclass(frozen=True)
class Subject:
    labels: np.ndarray
    affine: np.ndarray  # Of the scan to be made.
    mni: np.ndarray  # (3, *shape): each voxel's place in MNI space.

    def image(self, values):
        return nib.Nifti1Image(values.astype(np.float32), self.affine)

    def reference(self, values):
        """The mean of the head's own occipital cortex and white matter."""
        _, y, z = self.mni
        occipital = np.isin(self.labels, (4, 5)) & (y < -68) & (y > -94) & (z > -6) & (z < 26)
        return values[occipital].mean()

    def ratios(self, values):
        means = [values[self.labels == label].mean() for label in LABELS.values()]
        return np.array(means) / self.reference(values) - 1


@functools.cache
def _load(path):
    head = nib.load(path)
    return np.asarray(head.dataobj), head.get_qform(), head.get_sform()


def subject(path, space=None, *, motion=None, warp=None, mirror=False):
    """A head in `space`, such as MNI, or else as it lay in the scanner.

    `motion` moves it in the scan's millimetres, and `warp` (3, n, n, n) bends it, in voxels.
    """
    labels, qform, sform = _load(path)
    if mirror:
        labels = np.array([*range(11), 12, 11, 14, 13, 16, 15], np.uint8)[labels]
        qform, sform = (np.diag([-1, 1, 1, 1]) @ form for form in (qform, sform))
    affine, shape = space or (from_matvec(2 * np.eye(3), [-127] * 3), labels.shape)
    placed = (np.eye(4) if motion is None else motion) @ (sform if space else qform)
    voxels = apply_affine(np.linalg.solve(placed, affine), np.indices(shape, "f").T).T
    if warp is not None:
        knots = voxels[:, ::4, ::4, ::4] * (warp.shape[1] - 1) / 127
        for axis, part in zip(voxels, warp, strict=True):
            shift = ndimage.map_coordinates(part, knots, mode="nearest")
            axis += ndimage.affine_transform(shift, [0.25] * 3, 0, shape, order=1, mode="nearest")
    mni = apply_affine(sform, voxels.T).T.astype(np.float32)
    return Subject(ndimage.map_coordinates(labels, voxels, order=0), affine, mni)


def draw_binding(rng, stage):
    """(left and right, 3): as STAGES. One side is worse in disease."""
    sides = rng.permutation([1, 1 if stage == "healthy" else rng.uniform(0.6, 0.9)])
    return np.outer(sides, STAGES[stage]) * rng.lognormal(0, 0.1) * rng.lognormal(0, 0.04, (2, 3))


def activity(head, binding):
    values = TISSUE[head.labels]
    for side, (caudate, front, back) in enumerate(binding):
        values[head.labels == 11 + side] += caudate
        values[head.labels == 15 + side] += (caudate + front) / 2
        putamen = head.labels == 13 + side
        values[putamen] += np.interp(head.mni[1][putamen], [-14, 12], [back, front])
    return values


def blurred(values, fwhm_mm):
    return ndimage.gaussian_filter(values, fwhm_mm / 2.355 / 2)


def with_noise(rng, clean, share=0.1, grain_mm=8):
    noise = blurred(rng.standard_normal(clean.shape, np.float32), grain_mm)
    return np.maximum(clean + share / noise.std() * noise * np.sqrt(clean), 0)


def reconstructed(rng, head, clean, counts=2e6, corrected=True):
    """Poisson projections at 60 angles in 4 mm bins, back-projected through a Butterworth filter.

    Returns the image, and what it would be without noise on the head's own 2 mm grid. Attenuation
    is each voxel's mean over the angles, which Chang's correction undoes exactly.
    """

    def halved(values):
        return values.reshape(64, 2, 64, 2, 64, 2).mean((1, 3, 5))

    seen, angles = halved(clean), np.arange(0, 180, 3.0)
    if not corrected:
        seen = seen * _transmitted(halved(head.labels > 0))
    seen = seen * (np.hypot(*np.ogrid[-32:32, -32:32]) < 31.5)[..., None]
    views = np.stack([radon(seen[..., k], angles) for k in range(64)], -1).clip(0)
    views *= counts / views.sum()
    frequency = np.sqrt(sum(np.square(f) for f in np.meshgrid(*[np.fft.fftfreq(64, 0.4)] * 3)))
    butterworth = 1 / np.sqrt(1 + (frequency / 0.6) ** 12)

    def back_projected(projections):
        volume = np.stack([iradon(projections[..., k], angles) for k in range(64)], -1)
        return np.fft.ifftn(np.fft.fftn(volume) * butterworth).real

    image, ideal = back_projected(rng.poisson(views).astype(float)), back_projected(views)
    affine = head.affine @ from_matvec(2 * np.eye(3), [0.5] * 3)
    fine = ndimage.zoom(ideal, 2, order=3, grid_mode=True, mode="nearest")
    return nib.Nifti1Image(image.clip(0).astype(np.float32), affine), fine


def _transmitted(body):
    total = np.zeros(body.shape)
    for angle in range(0, 360, 30):
        turned = ndimage.rotate(body, angle, reshape=False, order=1)
        reaching = np.exp(-4 * WATER * (turned.cumsum(0) - turned / 2))
        total += ndimage.rotate(reaching, -angle, reshape=False, order=1, mode="nearest")
    return total / 12


def moved(degrees=(0, 0, 0), shift=(0, 0, 0), scale=1):
    """An affine about the origin."""
    return from_matvec(scale * Rotation.from_rotvec(degrees, degrees=True).as_matrix(), shift)


@dataclass(frozen=True)
class Patient:
    """One of many patients made from a head, by mirroring and bending it."""

    head: Path
    mirror: bool
    warp: np.ndarray
    binding: np.ndarray
    camera: tuple[float, float, float]

    @classmethod
    def draw(cls, rng, heads):
        stage = rng.choice(list(STAGES), p=[0.05, 0.5, 0.35, 0.1])
        head, camera = heads[rng.integers(len(heads))], CAMERAS[rng.integers(len(CAMERAS))]
        warp = rng.normal(0, 0.7, (3, 7, 7, 7))
        return cls(head, rng.random() < 0.5, warp, draw_binding(rng, stage), camera)

    def scan(self, rng, space, kept=1, projections=False):
        """A visit at which `kept` of the binding is left: its image and its true ratios."""
        motion = moved(rng.normal(0, 1 if space else 3, 3), rng.normal(0, 1 if space else 4, 3))
        head = subject(self.head, space, motion=motion, warp=self.warp, mirror=self.mirror)
        fwhm, noise, grain = self.camera
        clean = blurred(activity(head, kept * self.binding), fwhm)
        if projections:
            image, clean = reconstructed(rng, head, clean)
            return image, head.ratios(clean)
        values = with_noise(rng, clean, noise * rng.lognormal(0, 0.06), grain)
        return head.image(values), head.ratios(clean)
