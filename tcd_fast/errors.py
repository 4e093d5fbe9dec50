"""The exceptions that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """A mistake in a file or an option. The message names the place and the cause."""


class Stopped(Exception):
    """Training was asked to stop, and has saved a checkpoint."""


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put `place`, unless empty, in front of any InputError raised in the block."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}" if place else str(error)) from error
