"""The versioned manifests of stored folders, and messages for damage to them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from tcd_fast.errors import InputError
from tcd_fast.store.folders import require_manifest, write_whole


@contextmanager
def reading_stored(path: Path) -> Iterator[None]:
    """Turn a failure to read one of our own files into a message that names it."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{path}: is damaged ({explain(error)})") from error
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path}: is missing or damaged ({error})") from error


def explain(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".lstrip(": ")
        for problem in error.errors()
    )


class Manifest(BaseModel):
    """The JSON file that says what a folder holds, and in which version of its format."""

    KIND: ClassVar[str]
    FORMAT: ClassVar[int]

    @classmethod
    def path(cls, folder: Path) -> Path:
        return folder / f"{cls.KIND}.json"

    def write(self, folder: Path) -> None:
        fields = {"format_version": self.FORMAT, **self.model_dump(mode="json")}
        write_whole(self.path(folder), json.dumps(fields, indent=2).encode())

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = cls.path(folder)
        require_manifest(folder, cls.KIND)
        with reading_stored(path):
            fields = json.loads(path.read_bytes())
            if fields["format_version"] not in range(1, cls.FORMAT + 1):
                raise InputError(
                    f"{path}: has format version {fields['format_version']}, and this release"
                    f" reads up to version {cls.FORMAT}; upgrade tcd-fast"
                )
            return cls.model_validate(cls.migrated(fields))

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The stored fields as today's format has them. The file itself is never changed."""
        return fields
