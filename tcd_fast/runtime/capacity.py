"""Refuses work that will not fit in memory or on the disk, before it starts."""

import os
import resource
import shutil
from pathlib import Path

from tcd_fast.errors import InputError
from tcd_fast.runtime.control_groups import memory_left

GB = 2**30


def require_memory(needed: float, what: str, remedy: str) -> None:
    _require(needed, free_memory(), f"{what} needs", "of memory", remedy)


def require_disk(folder: Path, needed: float, remedy: str) -> None:
    free = shutil.disk_usage(folder).free
    _require(needed, free, "the results need", "on the disk", remedy)


def free_memory() -> float:
    """This rank's share of the least that the machine, a container or a scheduler leaves."""
    import psutil

    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    free = min([psutil.virtual_memory().available, *memory_left()]) / ranks
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        return min(free, addresses - psutil.Process().memory_info().vms)
    return free


def _require(needed: float, free: float, what: str, where: str, remedy: str) -> None:
    if needed > free:
        amount = f"{what} about {needed / GB:,.1f} GB {where}"
        raise InputError(f"{amount}, and {max(free, 0) / GB:,.1f} GB is free; {remedy}")
