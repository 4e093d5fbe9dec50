from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import tcd_fast
from tcd_fast.imaging.visit import load_visit
from tcd_fast.simulator.camera import acquire
from tcd_fast.simulator.download import draw_subject
from tests.support import phantoms
from tests.support.scans import MNI, as_nifti


def ball(centre, radius):
    return radius / 2 > np.linalg.norm(np.indices((91, 109, 91)).T - centre, axis=-1).T


@pytest.fixture(scope="module")
def sound(scan_path):
    return as_nifti(scan_path).get_fdata(), tcd_fast.inspect_scan(scan_path)


@pytest.fixture(scope="module")
def six_sound(download):
    scans = [as_nifti(path).get_fdata() for path in sorted(download.rglob("*.dcm"))[:12:2]]
    return [(values, inspected(values).striatum) for values in scans]


def inspected(values):
    return tcd_fast.inspect_scan(nib.Nifti1Image(values, MNI))


def test_sound_scans_have_no_flags(sound, cohort):
    assert sound[1].flags == []
    assert sum(bool(member.flags) for member in cohort.manifest.members) <= 1


@pytest.mark.parametrize(("radius", "tolerance"), [(12, 0.035), (24, 0.05)])
@pytest.mark.parametrize("gain", [0.1, 2.5])
def test_one_lesion_does_not_shift_the_reference(six_sound, radius, tolerance, gain):
    """The part of the reference that is left has noise of its own, so single scans move further."""
    lesion = ndimage.gaussian_filter(1.0 * ball((35, 23, 43), radius), 2)
    shifts = [
        abs(inspected(values * (1 + (gain - 1) * lesion)).striatum / before - 1)
        for values, before in six_sound
    ]
    assert np.median(shifts) < tolerance and max(shifts) < 0.12


@pytest.mark.parametrize("spot", [(45, 92, 20), (16, 58, 10), (45, 12, 60), (4, 63, 38)])
def test_a_hot_gland_or_marker_changes_nothing(sound, spot):
    values, before = sound
    hot = ndimage.gaussian_filter(1.0 * ball(spot, 8), 1.5)
    after = inspected(values + 15 * values.max() * hot)
    assert after.sbr == pytest.approx(before.sbr, rel=0.04) and not after.flags


def test_shoulders_below_the_head_change_nothing(sound):
    values = np.pad(sound[0], ((60, 60), (0, 0), (110, 0)))
    values[10:200, 20:90, :70] = 0.4 * values.max()
    assert inspected(values).sbr == pytest.approx(sound[1].sbr, rel=0.02)


def test_air_is_zero_and_noise_below_it_is_no_offset(sound):
    values, before = sound
    assert inspected((values - values.mean()) / values.std()).sbr == pytest.approx(
        before.sbr, rel=0.01
    )
    streaks = np.random.default_rng(0).normal(0, 0.2 * values.max(), values.shape)
    after = inspected(values + streaks * (values < 0.02 * values.max()))
    assert after.sbr == pytest.approx(before.sbr, rel=0.04)


def unattenuated(values):
    depth = ndimage.distance_transform_edt(values[..., 41] > 0.08 * values.max())
    return values * np.exp(-0.018 * depth)[..., None]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda v: ndimage.gaussian_filter(v, 3), "blurred to about"),
        (lambda v: unattenuated(v), "without attenuation correction"),
        (lambda v: v.clip(max=0.8 * v.max()), "cut off at the scan's highest"),
        (lambda v: v + 3 * v.max() * ball((33, 64, 40), 1), "hot voxel"),
        (lambda v: v * (np.arange(109)[:, None] > 30), "of the occipital reference"),
        (lambda v: v * (np.arange(91) > 36), "ends close to the striatum"),
    ],
)
def test_a_fault_is_flagged_with_its_own_cause(sound, spoil, cause):
    (flag,) = inspected(spoil(sound[0])).flags
    assert cause in flag


@pytest.mark.parametrize("kind", phantoms.OTHER_IMAGES)
def test_other_images_of_a_real_head_are_no_datscan(heads, kind):
    head = phantoms.subject(heads[0])
    values = phantoms.blurred(np.array(phantoms.OTHER_IMAGES[kind], "f")[head.labels], 8)
    with pytest.raises(tcd_fast.InputError, match="is not a DaTscan"):
        tcd_fast.inspect_scan(head.image(values))


def test_follow_ups_that_do_not_belong_are_flagged():
    causes = {"mirrored": [], "another patient's": [], "times the noise": [], "": []}
    for subject in range(10):
        patient, setting, rng = draw_subject(subject)
        stranger, elsewhere, _ = draw_subject(100 + subject)

        def scan(setting, binding, rng=rng):
            return acquire(setting, binding, rng)[:, ::-1].T

        baseline = load_visit(nib.Nifti1Image(scan(setting, patient.binding[0]), MNI)).baseline
        noisier = replace(setting.camera, noise=2 * setting.camera.noise)
        later = [
            scan(setting, patient.binding[1])[::-1],
            scan(replace(elsewhere, camera=setting.camera), stranger.binding[1]),
            scan(replace(setting, camera=noisier), patient.binding[1]),
            scan(setting, patient.binding[1]),
        ]
        for flags, values in zip(causes.values(), later, strict=True):
            flags.append(" ".join(load_visit(nib.Nifti1Image(values, MNI), baseline).flags))
    assert not any(causes.pop(""))
    for cause, flags in causes.items():
        assert sum(cause in text for text in flags) >= 8, flags
