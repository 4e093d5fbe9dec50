"""A reconstructed DICOM volume: one multi-frame file, or a series of slices."""

from collections.abc import Sequence

import numpy as np

from tcd_fast.data import grid
from tcd_fast.data.dicom_header import Header, read_pixels
from tcd_fast.data.grid import Matrix
from tcd_fast.data.scan import NotAVolume, Scan, check_header, check_size
from tcd_fast.errors import InputError, naming

LPS_TO_RAS = np.diag([-1.0, -1, 1])
AXIAL = [1.0, 0, 0, 0, 1, 0]
SPACING_TOLERANCE = 0.1


class Volume:
    """Checked from its headers alone. `read` then loads the pixels."""

    def __init__(self, headers: Sequence[Header]) -> None:
        self.headers = headers
        if len({header.shape for header in headers}) > 1:
            raise InputError("its slices differ in size")
        self.shape = (len(headers) * headers[0].shape[0], *headers[0].shape[1:])
        if self.shape[0] == 1:
            raise NotAVolume("is a single picture, and no other slice of its series is beside it")
        check_size(self.shape)
        self.affine, self._order = self._geometry()
        check_header(self.shape, self.affine)

    def read(self) -> Scan:
        parts = []
        for header in self.headers:
            with naming(header.path.name if len(self.headers) > 1 else ""):
                values = read_pixels(header).astype(np.float32)
            for keyword, apply in (("RescaleSlope", np.multiply), ("RescaleIntercept", np.add)):
                if found := header.numbers[keyword]:
                    each = found[-len(values) :] if len(found) >= len(values) else found[:1]
                    apply(values, np.reshape(each, (-1, 1, 1)).astype(np.float32), out=values)
            parts.append(values)
        return Scan(np.concatenate(parts)[self._order], self.affine, self.headers[0].simulated)

    def _all(self, keyword: str, size: int) -> Matrix:
        """(found, size). A series has at most one of each a file."""
        most = 1 if len(self.headers) > 1 else None
        found = [value for header in self.headers for value in header.numbers[keyword][:most]]
        if any(value.size != size or not np.isfinite(value).all() for value in found):
            raise InputError(f"its {keyword} is malformed")
        return np.reshape(found, (-1, size))

    def _one(self, keyword: str, on_ppmi_grid: list[float]) -> Matrix:
        found = self._all(keyword, len(on_ppmi_grid))
        if len(found) and np.ptp(found, axis=0).max() > 0.01:
            raise InputError(f"gives more than one {keyword}")
        if len(found) and found[0].any():
            return found[0]
        if self.shape != grid.SHAPE:
            raise InputError(
                f"has no {keyword} and is not on PPMI's grid, so its sides and size are unknown"
            )
        return np.array(on_ppmi_grid)

    def _geometry(self) -> tuple[Matrix, np.ndarray]:
        """The affine, and the order of frames that it is for."""
        frames = self.shape[0]
        along_row, down_column = self._one("ImageOrientationPatient", AXIAL).reshape(2, 3)
        row_step, column_step = self._one("PixelSpacing", [grid.VOXEL_MM] * 2)
        normal = np.cross(along_row, down_column)
        if abs(np.linalg.norm(normal) - 1) > 0.05 or min(row_step, column_step) <= 0:
            raise InputError("its ImageOrientationPatient or PixelSpacing is malformed")
        positions = self._all("ImagePositionPatient", 3)[-frames:]
        if len(positions) == frames and np.ptp(positions, axis=0).any():
            order = np.argsort(positions @ normal)
            positions = positions[order]
            frame_step = _even_step(positions)
        else:
            order = self._numbered_order()
            # The spacing is signed: frames stack along the normal, or against it (PS3.3 C.8.4.15).
            stated = self._all("SpacingBetweenSlices", 1).any()
            keyword = "SpacingBetweenSlices" if stated else "SliceThickness"
            frame_step = self._one(keyword, [grid.VOXEL_MM]) * normal
        steps = [frame_step, row_step * down_column, column_step * along_row]
        axes = LPS_TO_RAS @ np.column_stack(steps)
        if len(positions):
            return grid.compose(axes, LPS_TO_RAS @ positions[0]), order
        return grid.centred_affine(axes, self.shape), order

    def _numbered_order(self) -> np.ndarray:
        if len(self.headers) == 1:
            return np.arange(self.shape[0])
        numbers = self._all("InstanceNumber", 1)[:, 0]
        if len(numbers) != self.shape[0] or (np.diff(np.sort(numbers)) != 1).any():
            raise InputError("its slices have no positions, and their numbers have gaps or repeats")
        return np.argsort(numbers)


def _even_step(positions: Matrix) -> Matrix:
    steps = np.diff(positions, axis=0)
    lengths, step = np.linalg.norm(steps, axis=1), steps.mean(0)
    if lengths.min() < 1e-3:
        raise InputError("has more than one slice at one position, so it is not a single volume")
    if np.linalg.norm(steps - step, axis=1).max() > SPACING_TOLERANCE * np.median(lengths):
        raise InputError(
            f"lacks slices: they lie from {lengths.min():.3g} to {lengths.max():.3g} mm apart"
        )
    return step
