"""NIfTI in and out."""

import gzip
import io
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from tcd_fast.data import files, grid
from tcd_fast.data.grid import Image, Matrix
from tcd_fast.data.scan import MAX_FILE_BYTES, Layout, Scan, check_header
from tcd_fast.errors import InputError

SUFFIXES = (".nii", ".nii.gz")
MILLIMETRES = {1: 1e3, 3: 1e-3}  # By the header's code for metres and for microns.


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def read_nifti(source: Path | nib.Nifti1Image) -> Scan:
    if not isinstance(source, Path):
        return _to_scan(source)
    with files.opened(source, MAX_FILE_BYTES) as file:
        stream = gzip.GzipFile(fileobj=file) if source.suffix.lower() == ".gz" else file
        try:
            second = nib.Nifti2Header.may_contain_header(stream.read(nib.Nifti2Header.sizeof_hdr))
            stream.seek(0)
            kind = nib.Nifti2Image if second else nib.Nifti1Image
            return _to_scan(kind.from_stream(cast(io.IOBase, stream)))
        except (HeaderDataError, WrapStructError, OSError, ValueError, OverflowError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"is truncated or not a NIfTI file ({cause})") from error


def _to_scan(image: nib.Nifti1Image) -> Scan:
    header = image.header
    affine = header.get_best_affine() if image.affine is None else image.affine.copy()
    affine[:3] *= MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1)
    shape = tuple(length for length in image.shape if length != 1)
    if len(shape) != 3:
        raise InputError(f"has shape {image.shape}; a scan is one 3D volume")
    if not (header["sform_code"] or header["qform_code"]) and shape != grid.SHAPE:
        raise InputError("gives no orientation and is not on PPMI's grid, so its sides are unknown")
    if _sides_conflict(header):
        raise InputError("its qform and sform disagree about left and right")
    if image.get_data_dtype().kind not in "iuf":
        raise InputError("holds colours or complex numbers, not counts")
    check_header(shape, affine)
    values = np.array(np.asarray(image.dataobj, np.float32)).reshape(shape)
    return Scan(values, affine, stored_axes="".join(nib.orientations.aff2axcodes(affine)))


def _sides_conflict(header: nib.Nifti1Header) -> bool:
    forms = [form(coded=True)[0] for form in (header.get_qform, header.get_sform)]
    return len({np.linalg.det(form) > 0 for form in forms if form is not None}) > 1


def slab_image(slab: Image, affine: Matrix, description: str) -> nib.Nifti1Image:
    """A (slice, row, column) slab as float32, in the axis order of MNI images (LAS)."""
    stored_to_slab = grid.compose(
        np.array([[0.0, 0, 1], [0, -1, 0], [1, 0, 0]]), np.array([0.0, slab.shape[1] - 1, 0])
    )
    return _image(slab[:, ::-1].T, affine @ stored_to_slab, np.float32, description)


def label_image(labels: np.ndarray, layout: Layout, description: str) -> nib.Nifti1Image:
    """Labels on a scan's grid, with the axes in the order that its file has them."""
    codes = nib.orientations.axcodes2ornt
    change = nib.orientations.ornt_transform(codes("SPL"), codes(layout.stored_axes))
    affine = layout.affine @ nib.orientations.inv_ornt_aff(change, layout.shape)
    image = _image(
        nib.orientations.apply_orientation(labels, change), affine, np.uint8, description
    )
    image.header.set_intent("label")
    return image


def _image(
    values: np.ndarray, affine: Matrix, dtype: type[np.generic], description: str
) -> nib.Nifti1Image:
    image = nib.Nifti1Image(values, affine, dtype=dtype)
    image.set_qform(image.affine, code="aligned")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = description
    return image
