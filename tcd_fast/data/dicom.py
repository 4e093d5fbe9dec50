"""Reconstructed multi-frame DICOM. Only geometry and pixels leave this module."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.errors import InvalidDicomError

from tcd_fast.data import grid
from tcd_fast.data.grid import Matrix
from tcd_fast.data.scan import Scan, check_header
from tcd_fast.errors import InputError

SIMULATOR = "tcd-fast simulator"  # The Manufacturer of simulated scans.
LPS_TO_RAS = np.diag([-1.0, -1, 1])
AXIAL = [1.0, 0, 0, 0, 1, 0]

# pydicom quotes malformed values in its warnings, and they may identify a patient.
warnings.filterwarnings("ignore", module=r"pydicom\.")


def read_dicom(path: Path) -> Scan:
    check_dicom(path)
    with _parsing():
        dataset = pydicom.dcmread(path)
        values = dataset.pixel_array.astype(np.float32)
        values *= float(_find(dataset, "RescaleSlope") or 1)
        values += float(_find(dataset, "RescaleIntercept") or 0)
        return Scan(values, _affine(dataset), dataset.get("Manufacturer") == SIMULATOR)


def check_dicom(path: Path) -> None:
    """Refuse, from its header alone, a file that is not a reconstructed volume."""
    with _parsing():
        header = pydicom.dcmread(path, stop_before_pixels=True)
        if {"TOMO", "GATED TOMO"} & set(header.get("ImageType") or ()):
            raise InputError("holds raw projections (ImageType TOMO), not a reconstruction")
        if {"STATIC", "DYNAMIC", "WHOLE BODY"} & set(header.get("ImageType") or ()) and (
            header.get("Modality") == "NM"
        ):
            raise InputError("is a planar image, not a reconstructed brain volume")
        if _shape(header)[0] == 1 or header.SamplesPerPixel != 1:
            raise InputError(
                "is a single picture, not a multi-frame volume; convert a series to NIfTI first"
            )
        check_header(_shape(header), _affine(header))


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except InvalidDicomError as error:
        raise InputError("is neither DICOM nor named .nii or .nii.gz") from error
    except Exception as error:  # pydicom has no one exception for a damaged file.
        raise InputError(f"cannot be read as DICOM; it may be truncated ({error})") from error


def _shape(dataset: pydicom.Dataset) -> tuple[int, int, int]:
    return int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns


def _find_all(dataset: pydicom.Dataset, keyword: str) -> list[Any]:
    """A tag's values at any depth: geometry often stands only inside a sequence."""
    tag = pydicom.tag.Tag(keyword)
    return [item.value for item in dataset.iterall() if item.tag == tag and not item.is_empty]


def _find(dataset: pydicom.Dataset, keyword: str) -> Any:
    return next(iter(_find_all(dataset, keyword)), None)


def _affine(dataset: pydicom.Dataset) -> Matrix:
    shape = _shape(dataset)

    def tag(keyword: str, on_ppmi_grid: Any) -> Any:
        value = _find(dataset, keyword)
        if value is None and shape != grid.SHAPE:
            raise InputError(f"has no {keyword} and is not on PPMI's grid, so it cannot be placed")
        return on_ppmi_grid if value is None else value

    along_row, down_column = np.array(tag("ImageOrientationPatient", AXIAL), float).reshape(2, 3)
    row_step, column_step = map(float, tag("PixelSpacing", [grid.VOXEL_MM] * 2))
    positions = np.array(_find_all(dataset, "ImagePositionPatient"), float)
    if len(positions) == shape[0]:
        frame_step = positions[1] - positions[0]
    else:
        # The spacing is signed: frames stack along the normal, or against it (PS3.3 C.8.4.15).
        spacing = float(tag("SpacingBetweenSlices", grid.VOXEL_MM))
        frame_step = spacing * np.cross(along_row, down_column)
    axes = LPS_TO_RAS @ np.column_stack(
        [frame_step, row_step * down_column, column_step * along_row]
    )
    if len(positions):
        return grid.compose(axes, LPS_TO_RAS @ positions[0])
    return grid.centred_affine(axes, shape)
