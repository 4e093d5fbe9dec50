"""NIfTI in and out."""

import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from tcd_fast.data import grid
from tcd_fast.data.grid import Image, Matrix
from tcd_fast.data.scan import Scan, check_header
from tcd_fast.errors import InputError

SUFFIXES = (".nii", ".nii.gz")


def read_nifti(source: Path | nib.Nifti1Image) -> Scan:
    try:
        image = nib.load(source) if isinstance(source, Path) else source
        assert isinstance(image, nib.Nifti1Image)
        affine = image.header.get_best_affine() if image.affine is None else image.affine
        shape = tuple(length for length in image.shape if length != 1)
        if len(shape) != 3:
            raise InputError(f"has shape {image.shape}; a scan is one 3D volume")
        if not (image.header["sform_code"] or image.header["qform_code"]) and shape != grid.SHAPE:
            raise InputError(
                "gives no orientation and is not on PPMI's grid, so its sides are unknown"
            )
        if _sides_conflict(image.header):
            raise InputError("its qform and sform disagree about left and right")
        if image.get_data_dtype().kind not in "iuf":
            raise InputError("holds colours or complex numbers, not counts")
        check_header(shape, affine)
        return Scan(np.asarray(image.dataobj).astype(np.float32).reshape(shape), affine)
    except (ImageFileError, HeaderDataError, OSError, EOFError, ValueError, zlib.error) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"is truncated or not a NIfTI file ({cause})") from error


def _sides_conflict(header: nib.Nifti1Header) -> bool:
    forms = [form(coded=True)[0] for form in (header.get_qform, header.get_sform)]
    return len({np.linalg.det(form) > 0 for form in forms if form is not None}) > 1


def slab_image(slab: Image, affine: Matrix, description: str) -> nib.Nifti1Image:
    """A (slice, row, column) slab as float32, in the axis order of MNI images (LAS)."""
    stored_to_slab = grid.compose(
        np.array([[0.0, 0, 1], [0, -1, 0], [1, 0, 0]]), np.array([0.0, slab.shape[1] - 1, 0])
    )
    image = nib.Nifti1Image(slab[:, ::-1].T, affine @ stored_to_slab, dtype=np.float32)
    image.set_qform(image.affine, code="aligned")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = description
    return image
