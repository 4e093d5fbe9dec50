"""Reads any supported scan file into the axes and voxel size of PPMI's grid."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel import Nifti1Image, affines, orientations
from scipy import ndimage

from tcd_fast.data import grid, nifti
from tcd_fast.data.dicom import read_dicom
from tcd_fast.data.scan import Scan
from tcd_fast.errors import InputError

Source = Path | Nifti1Image


def source_name(source: Source) -> str:
    return str(source) if isinstance(source, Path) else source.get_filename() or "the image"


def read_scan(source: Source) -> Scan:
    """Axes (slice, row, column) at 2 mm, over the file's own field of view.

    A scan that already has 2 mm voxels along the patient's axes is not interpolated.
    """
    if isinstance(source, Path) and not source.is_file():
        raise InputError("is a folder, not a scan file" if source.is_dir() else "no such file")
    if isinstance(source, Path) and not is_nifti(source):
        scan = read_dicom(source)
    else:
        scan = nifti.read_nifti(source)
    np.nan_to_num(scan.values, copy=False, posinf=0, neginf=0)
    scan = _reorder_axes(scan)
    if np.allclose(scan.affine[:3, :3], grid.AXES, atol=1e-3):
        return scan
    return _resample(scan)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(nifti.SUFFIXES)


def _reorder_axes(scan: Scan) -> Scan:
    change = orientations.ornt_transform(
        orientations.io_orientation(scan.affine), orientations.axcodes2ornt("SPL")
    )
    return replace(
        scan,
        values=np.ascontiguousarray(orientations.apply_orientation(scan.values, change)),
        affine=scan.affine @ orientations.inv_ornt_aff(change, scan.values.shape),
    )


def _resample(scan: Scan) -> Scan:
    corners = list(itertools.product(*((0, length - 1) for length in scan.values.shape)))
    axes = grid.compose(grid.AXES, np.zeros(3))
    box = affines.apply_affine(np.linalg.solve(axes, scan.affine), corners)
    affine = axes @ grid.translation(box.min(0))
    values = ndimage.affine_transform(
        scan.values,
        np.linalg.solve(scan.affine, affine),
        output_shape=tuple(np.ceil(np.ptp(box, axis=0)).astype(int) + 1),
        order=1,
        mode="grid-constant",
        cval=float(np.percentile(scan.values, 1)),
    )
    return replace(scan, values=values, affine=affine)
