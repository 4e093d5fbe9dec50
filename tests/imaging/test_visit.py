import gzip

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from nibabel.processing import resample_from_to
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tcd_fast.errors import InputError
from tcd_fast.formats import grid
from tcd_fast.formats.nifti import slab_image
from tcd_fast.formats.reader import loose_scans, read_scan
from tcd_fast.imaging.visit import load_visit
from tcd_fast.simulator.camera import acquire, draw_setting
from tests.support.scans import MNI, as_nifti, saved


@pytest.fixture(scope="module")
def screening(scan_path):
    return load_visit(scan_path)


@pytest.fixture
def image(scan_path):
    return as_nifti(scan_path)


def test_values_are_ratios_to_occipital_uptake(screening):
    assert screening.values[4:14, 78:88, 28:63].mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("axes", ["LAS", "RAS", "LPI", "SPR", "ARI"])
def test_any_axis_order_gives_the_same_slab_and_an_overlay(image, screening, axes, tmp_path):
    codes = nib.orientations.axcodes2ornt
    image = image.as_reoriented(nib.orientations.ornt_transform(codes("LAS"), codes(axes)))
    loaded = load_visit(saved(image, tmp_path / "scan.nii"))
    np.testing.assert_allclose(loaded.values, screening.values, atol=1e-5)

    slab_image(loaded.core, loaded.affine, "").to_filename(tmp_path / "slab.nii.gz")
    written = nib.load(tmp_path / "slab.nii.gz")
    beneath = resample_from_to(image, written, order=3).get_fdata()[25:65, 30:90]
    ratio = written.get_fdata()[25:65, 30:90] / beneath
    assert np.ptp(ratio) < 2e-3 * ratio.mean()
    np.testing.assert_allclose(written.get_qform(), written.get_sform(), atol=1e-3)
    assert written.get_data_dtype() == np.float32
    assert written.header["qform_code"] == written.header["sform_code"] == 2
    assert written.header.get_xyzt_units()[0] == "mm"


def with_nan_air(values):
    return nib.Nifti1Image(np.where(values == 0, np.nan, values), MNI)


def with_mirrored_qform(values):
    image = nib.Nifti1Image(values, MNI)
    image.header.set_qform(np.abs(MNI), code="scanner")
    return image


def in_metres(values):
    image = nib.Nifti1Image(values, np.diag([1e-3, 1e-3, 1e-3, 1]) @ MNI)
    image.header.set_xyzt_units("meter")
    return image


def with_no_orientation(values):
    image = nib.Nifti1Image(values, None)
    image.header.set_zooms((2, 2, 2))
    return image


@pytest.mark.parametrize(
    "form",
    [
        with_nan_air,
        with_no_orientation,
        in_metres,
        lambda values: nib.Nifti1Image(values[:, :, None], MNI),
        lambda values: nib.Nifti2Image(values[..., None] * 1e-4, MNI),
        lambda values: nib.Nifti1Image(values * 65534 / values.max() - 32767, MNI),
        lambda values: nib.Nifti1Image(np.pad(values, ((20, 2), (0, 14), (8, 0))), MNI),
    ],
)
def test_nifti_forms(image, screening, form, tmp_path):
    loaded = load_visit(saved(form(image.get_fdata()), tmp_path / "scan.NII.gz"))
    np.testing.assert_allclose(
        loaded.core[:, 25:-25, 25:-25], screening.core[:, 25:-25, 25:-25], rtol=1e-2, atol=5e-3
    )


@pytest.mark.parametrize("kind", [nib.Nifti1Pair, nib.nifti2.Nifti2Pair])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_nifti_pair_by_either_file_or_its_folder(image, screening, kind, suffix, tmp_path):
    kind(image.dataobj, MNI).to_filename(data := tmp_path / f"scan.img{suffix}")
    for source in (data, tmp_path / f"scan.hdr{suffix}", tmp_path, nib.load(data)):
        np.testing.assert_array_equal(read_scan(source).values, read_scan(image).values)
    assert [name for name, _ in loose_scans(sorted(tmp_path.iterdir()))] == ["scan"]
    data.unlink()
    with pytest.raises(InputError, match=r"has no \.img"):
        read_scan(tmp_path)


def test_sides_that_are_not_stated_are_flagged_or_refused(image, tmp_path):
    (flag,) = load_visit(with_no_orientation(image.get_fdata())).flags
    assert "left and right were assumed" in flag
    with pytest.raises(InputError, match="Analyze"):
        read_scan(saved(nib.AnalyzeImage(image.dataobj, MNI), tmp_path / "old.img"))


def test_a_striatum_on_one_side_alone_is_found(tmp_path):
    rng = np.random.default_rng(0)
    left_only = np.stack([np.full((2, 2), 3.0), np.zeros((2, 2))])
    values = acquire(draw_setting(rng), left_only, rng)[:, ::-1].T
    loaded = load_visit(saved(nib.Nifti1Image(values, MNI), tmp_path / "scan.nii"))
    _, row, column = np.unravel_index(loaded.core.argmax(), loaded.core.shape)
    assert column > 48 and 30 < row < 60
    assert loaded.weights[row, column] == loaded.weights[row, 90 - column] == 1
    assert 0.03 < (loaded.weights == 1).mean() < 0.12


def test_the_real_templates_striatum_is_inside_the_slab(public):
    screening = load_visit(public / "raclopride_template.nii.gz")
    labels = nib.load(public / "striatum_labels.nii.gz")
    to_slab = np.linalg.solve(screening.affine, labels.affine)
    for label, least_inside, on_left in [(1, 0.9, 1), (2, 0.9, 0), (3, 0.65, 1), (4, 0.65, 0)]:
        level, row, column = apply_affine(to_slab, np.argwhere(labels.get_fdata() == label)).T
        assert ((level >= -0.5) & (level < grid.SLICES - 0.5)).mean() > least_inside
        assert ((column > 45) == on_left).all()
        assert (screening.weights[row.astype(int), column.astype(int)] > 0.5).mean() > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_moved_followup_is_aligned_despite_one_sided_loss(image, screening, seed, tmp_path):
    rng = np.random.default_rng(seed)
    values = image.get_fdata()
    tissue = np.median(values[30:60, 20:40, 35:47])
    values[:45] -= 0.3 * np.maximum(values[:45] - 1.3 * tissue, 0)
    still = load_visit(
        saved(nib.Nifti1Image(values, MNI), tmp_path / "still.nii"), screening.baseline
    ).core
    turn = Rotation.from_rotvec(rng.uniform(-7, 7, 3), degrees=True).as_matrix()
    middle = np.array(values.shape) / 2
    moved = ndimage.affine_transform(values, turn, middle - turn @ middle + rng.uniform(-3, 3, 3))
    path = saved(nib.Nifti1Image(3 * moved, MNI), tmp_path / "moved.nii")
    assert (
        np.abs(load_visit(path, screening.baseline).core - still)[:, 15:-15, 15:-15].mean() < 0.01
    )
    assert np.abs(still - screening.core)[:, 65:].mean() < 0.005


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda v: nib.Nifti1Image(v * 0 + 7, MNI), "constant"),
        (lambda v: nib.Nifti1Image(v * np.nan, MNI), "constant"),
        (lambda v: nib.Nifti1Image(np.minimum(v, np.percentile(v, 70)), MNI), "no striatum"),
        (lambda v: nib.Nifti1Image(np.random.default_rng(0).random(v.shape), MNI), "no head"),
        (lambda v: nib.Nifti1Image(np.random.default_rng(0).normal(size=v.shape), MNI), "no head"),
        (lambda v: nib.Nifti1Image(v[:, :, 40], MNI), "one 3D volume"),
        (lambda v: nib.Nifti1Image(np.stack([v, v], -1), MNI), "one 3D volume"),
        (lambda v: nib.Nifti1Image(v[:, :, 37:], MNI), "ends within"),
        (lambda v: nib.Nifti1Image(v[:, ::-1], MNI), "sides cannot be trusted"),
        (lambda v: nib.Nifti1Image(v[:, :, ::-1], MNI), "upside down"),
        (lambda v: nib.Nifti1Image(v[:, 38:], MNI), "leaves out the occipital"),
        (lambda v: nib.Nifti1Image(v.T, MNI), "cannot be"),
        (lambda v: nib.Nifti1Image(v * (np.arange(91) < 45), MNI), "ends within"),
        (lambda v: nib.Nifti1Image(np.where(v < 99, np.nan, v - 32767), MNI), "offset"),
        (with_mirrored_qform, "disagree about left and right"),
        (lambda v: nib.Nifti1Image(v[1:], None), "sides are unknown"),
        (lambda v: nib.Nifti1Image(v, np.diag([-2, 2, 1, 1])), "2×2×1 mm"),
        (lambda v: nib.Nifti1Image(v[1:], np.diag([20, 20, 20, 1])), "field of view"),
    ],
)
def test_what_is_not_a_datscan_is_refused(image, make, cause, tmp_path):
    with pytest.raises(InputError, match=rf"bad\.nii: .*({cause})"):
        load_visit(saved(make(image.get_fdata()), tmp_path / "bad.nii"))


def test_damaged_files_are_refused(image, scan_path, tmp_path):
    huge = image.header.copy()
    huge.set_data_shape((3000, 3000, 3000))
    contents = {
        "cut.dcm": (scan_path.read_bytes()[:90_000], "truncated"),
        "header.dcm": (scan_path.read_bytes()[:400], "truncated"),
        "cut.nii": (image.to_bytes()[:90_000], "truncated"),
        "cut.nii.gz": (gzip.compress(image.to_bytes(), 1)[:90_000], "truncated"),
        "empty.nii": (b"", "not a NIfTI"),
        "notes.txt": (b"hello", "neither DICOM"),
        "huge.nii": (huge.binaryblock + bytes(99), "the limit is"),
    }
    for name, (content, cause) in contents.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            load_visit(tmp_path / name)


def test_a_planar_image_is_refused(public):
    with pytest.raises(InputError, match="planar"):
        load_visit(public / "planar_bone_scan.dcm")
