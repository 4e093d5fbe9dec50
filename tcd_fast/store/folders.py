"""Output folders: one writer at a time, nothing overwritten, and nothing seen half-written."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tcd_fast.errors import InputError

LOCK_FILE = ".lock"
STAGING = ".staging"
PARTIAL = ".partial"


@contextmanager
def claimed(folder: Path, *, holding: str = "") -> Iterator[None]:
    """Lock a new or empty folder, or one with the file `holding`: work that is to be continued.

    The lock ends with its process, however that ends. If the block fails or writes nothing, what
    was made for the lock goes again.
    """
    from filelock import FileLock, Timeout  # It is slow to import, and a refusal needs no lock.

    require_unused(folder, holding)
    was_claimed = (folder / LOCK_FILE).exists()
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"{folder}: another command is writing to it") from error
    with lock:
        require_unused(folder, holding, locked=True)
        _clear_leftovers(folder)
        succeeded = False
        try:
            yield
            succeeded = True
        finally:
            _clear_leftovers(folder)
            if not was_claimed and (not succeeded or is_unused(folder)):
                (folder / LOCK_FILE).unlink(missing_ok=True)
                with suppress(OSError):  # It is not empty.
                    for path in made:
                        path.rmdir()


def require_unused(folder: Path, holding: str = "", locked: bool = False) -> None:
    """Until we have `locked` it, a folder with a lock file passes, since it may be in use."""
    if not folder.exists() or (not locked and (folder / LOCK_FILE).exists()):
        return
    if not (is_unused(folder) or (holding and (folder / holding).is_file())):
        raise InputError(
            f"{folder}: already exists and is not an empty folder; choose another --out"
        )


def require_manifest(folder: Path, kind: str) -> None:
    if not (folder / f"{kind}.json").is_file():
        raise InputError(f"{folder}: is not a {kind} folder (it has no {kind}.json)")


def is_unused(folder: Path) -> bool:
    """What a killed command leaves does not count."""
    return folder.is_dir() and all(
        path.name == LOCK_FILE or _is_leftover(path) for path in folder.iterdir()
    )


@contextmanager
def staged(folder: Path, last: str = "") -> Iterator[Path]:
    """Claims `folder` and yields a hidden one to write in. Its content moves up on success.

    `last` is the file whose presence says that the rest is there.
    """
    with claimed(folder):
        (staging := folder / STAGING).mkdir()
        yield staging
        for path in sorted(staging.iterdir(), key=lambda path: path.name == last):
            path.rename(folder / path.name)


def write_whole(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Replace `path` in one step: a reader sees the old content or all of the new."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from error
    finally:
        partial.unlink(missing_ok=True)


def _is_leftover(path: Path) -> bool:
    return path.name == STAGING or (path.name.startswith(".") and path.name.endswith(PARTIAL))


def _clear_leftovers(folder: Path) -> None:
    for path in filter(_is_leftover, list(folder.iterdir())):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
