"""What one DICOM file says of its geometry. No other field is decoded, so none can leak."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pydicom
from pydicom.errors import InvalidDicomError
from pydicom.pixels.decoders.base import get_decoder
from pydicom.uid import DeflatedExplicitVRLittleEndian

from tcd_fast.data import files
from tcd_fast.data.grid import Matrix
from tcd_fast.data.scan import MAX_FILE_BYTES, NotAVolume
from tcd_fast.errors import InputError

SIMULATOR = "tcd-fast simulator"  # The Manufacturer of simulated scans.
META_START = 144  # The preamble, "DICM", and the element that gives the meta group's length.
# Where nuclear-medicine and enhanced multi-frame files keep their geometry and rescaling.
SEQUENCES = (
    "DetectorInformationSequence",
    "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
)
NUMBERS = (
    "ImageOrientationPatient",
    "ImagePositionPatient",
    "PixelSpacing",
    "SpacingBetweenSlices",
    "SliceThickness",
    "RescaleSlope",
    "RescaleIntercept",
    "InstanceNumber",
)

# pydicom quotes malformed values in its warnings, and they may identify a patient.
warnings.filterwarnings("ignore", module=r"pydicom\.")


class NotDicom(InputError):
    pass


@dataclass(frozen=True)
class Header:
    path: Path
    series: str
    instance: str  # The same for two copies of a file.
    shape: tuple[int, int, int]  # Frames, rows, columns.
    numbers: dict[str, list[Matrix]]  # For each of NUMBERS, its values wherever they stand.
    simulated: bool


def read_header(path: Path) -> Header:
    """Refuses what cannot be part of a reconstructed volume."""
    with _parsing(path) as file:
        _refuse_huge_deflated(file)
        header = pydicom.dcmread(file, stop_before_pixels=True)
        kind = set(header.get("ImageType") or ())
        if kind & {"TOMO", "GATED TOMO"}:
            raise NotAVolume("holds raw projections (ImageType TOMO), not a reconstruction")
        if kind & {"STATIC", "DYNAMIC", "WHOLE BODY", "GATED"} and header.get("Modality") == "NM":
            raise NotAVolume("is a planar image, not a reconstructed brain volume")
        if header.get("Modality") in ("CT", "MR"):
            raise NotAVolume(f"is {header.Modality}, not an emission scan")
        if "Rows" not in header:
            raise InputError("is truncated, or is DICOM with no image")
        if header.SamplesPerPixel != 1:
            raise NotAVolume("is a colour picture, not a reconstructed brain volume")
        items = list(_items(header))
        numbers = {name: _numbers(items, name) for name in NUMBERS}
        return Header(
            path,
            str(header.get("SeriesInstanceUID")),
            f"{header.get('SOPInstanceUID') or path} {numbers['ImagePositionPatient'][:1]}",
            (int(header.get("NumberOfFrames") or 1), int(header.Rows), int(header.Columns)),
            numbers,
            header.get("Manufacturer") == SIMULATOR,
        )


def read_pixels(header: Header) -> np.ndarray:
    """The stored values, in the header's shape."""
    with _parsing(header.path) as file:
        dataset = pydicom.dcmread(file)
        syntax = dataset.file_meta.TransferSyntaxUID
        if not get_decoder(syntax).is_available:
            raise InputError(f"is compressed as {syntax.name}; install python-gdcm to read that")
        return dataset.pixel_array.reshape(header.shape)


@contextmanager
def _parsing(path: Path) -> Iterator[IO[bytes]]:
    with files.opened(path, MAX_FILE_BYTES) as file:
        try:
            yield file
        except InputError:
            raise
        except InvalidDicomError as error:
            raise NotDicom("is neither DICOM nor named .nii or .nii.gz") from error
        except Exception as error:
            # pydicom has no one exception for damage, and its messages may quote any field.
            raise InputError(f"is truncated or damaged DICOM ({type(error).__name__})") from None


def _refuse_huge_deflated(file: IO[bytes]) -> None:
    """pydicom inflates such a file whole, even for its header."""
    meta_length = int.from_bytes(file.read(META_START)[-4:], "little")
    if DeflatedExplicitVRLittleEndian.encode() in file.read(min(meta_length, 2**16)):
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while chunk := file.read(2**14):
            if (size := size + len(inflater.decompress(chunk))) > MAX_FILE_BYTES:
                raise InputError(f"unpacks to more than the {MAX_FILE_BYTES // 2**20} MB allowed")
    file.seek(0)


def _items(dataset: pydicom.Dataset) -> Iterator[pydicom.Dataset]:
    yield dataset
    for name in SEQUENCES:
        for item in dataset.get(name) or ():
            yield from _items(item)


def _numbers(items: list[pydicom.Dataset], keyword: str) -> list[Matrix]:
    values: list[Any] = [item.get(keyword) for item in items]
    return [np.array(value, float) for value in values if value not in (None, "")]
