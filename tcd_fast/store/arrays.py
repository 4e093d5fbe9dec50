"""Arrays that are too large to hold: they stay in a file, and are read a few rows at a time."""

import json
import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from tcd_fast.errors import InputError
from tcd_fast.store.folders import write_whole

# A safetensors file is the length of a JSON header, the header, and each array's bytes.
LENGTH_BYTES = 8
DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "U8": np.uint8}


class OpenFile:
    """Stays open while anything refers to it, so moving or replacing the file changes nothing."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self.descriptor)


@dataclass(frozen=True)
class StoredRows:
    """Slicing it reads nothing. `np.asarray` reads its rows, from any thread."""

    file: OpenFile
    starts: range  # Of each row, in bytes.
    row_shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def at(cls, file: OpenFile, start: int, shape: Sequence[int], dtype: DTypeLike) -> Self:
        size = math.prod(shape[1:]) * np.dtype(dtype).itemsize
        starts = range(start, start + shape[0] * size, size)
        return cls(file, starts, tuple(shape[1:]), np.dtype(dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, starts=self.starts[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        rows = np.empty(self.shape, self.dtype)
        for row, start in zip(rows, self.starts, strict=True):
            if os.preadv(self.file.descriptor, [row.data], start) < row.nbytes:
                raise InputError("a stored array was cut short while it was in use")
        return np.asarray(rows, dtype)


Rows = np.ndarray | StoredRows


class Spool:
    """A file with no name in `folder`, which goes when its last rows do."""

    def __init__(self, folder: Path) -> None:
        with tempfile.TemporaryFile(dir=folder) as file:
            self._folder, self._file = folder, OpenFile(file.fileno())

    def add(self, rows: np.ndarray) -> StoredRows:
        try:
            with open(self._file.descriptor, "ab", closefd=False) as file:
                start = file.tell()
                file.write(np.ascontiguousarray(rows).data)
        except OSError as error:
            raise InputError(f"{self._folder}: cannot be written ({error.strerror})") from error
        return StoredRows.at(self._file, start, rows.shape, rows.dtype)


def open_arrays(path: Path) -> dict[str, StoredRows]:
    """The arrays of a safetensors file."""
    with path.open("rb") as file:
        length, size = int.from_bytes(file.read(LENGTH_BYTES), "little"), path.stat().st_size
        header, held = json.loads(file.read(min(length, size))), OpenFile(file.fileno())
    first = LENGTH_BYTES + length
    if first + max(entry["data_offsets"][1] for entry in header.values()) != size:
        raise ValueError("its size is not what its header says")
    return {
        name: StoredRows.at(
            held, first + entry["data_offsets"][0], entry["shape"], DTYPES[entry["dtype"]]
        )
        for name, entry in header.items()
    }


def write_arrays(path: Path, arrays: Mapping[str, Sequence[Rows]]) -> None:
    """A safetensors file in which each array is the concatenation of its parts."""
    header, end = {}, 0
    widest_first = sorted(arrays.items(), key=lambda item: -item[1][0].dtype.itemsize)
    for name, parts in widest_first:
        shape, dtype = [sum(map(len, parts)), *parts[0].shape[1:]], parts[0].dtype
        offsets = [end, end := end + math.prod(shape) * dtype.itemsize]
        code = next(code for code, known in DTYPES.items() if known == dtype)
        header[name] = {"dtype": code, "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % LENGTH_BYTES)  # Every array then starts aligned.

    def content() -> Iterator[bytes]:
        yield len(text).to_bytes(LENGTH_BYTES, "little") + text
        for _, parts in widest_first:
            yield from (np.asarray(part, parts[0].dtype).tobytes() for part in parts)

    write_whole(path, content())
