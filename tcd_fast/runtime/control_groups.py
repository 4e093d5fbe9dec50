"""The limits that a container or a scheduler has set on this process, through Linux's cgroups."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_left() -> Iterator[int]:
    """Bytes, under each limit."""
    for group in _groups("memory"):
        for limit, used in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            with suppress(OSError, ValueError):  # It is not visible, or its limit is "max".
                words = (group / "memory.stat").read_text().split()
                yield int((group / limit).read_text()) - int(words[words.index(used) + 1])


def cpu_quotas() -> Iterator[float]:
    """In cores."""
    for group in _groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = (
                    int(w) for name in files for w in (group / name).read_text().split()
                )
                if quota > 0:
                    yield quota / period


def _groups(controller: str) -> Iterator[Path]:
    """This process's group and all above it. Version 1 has a folder for each controller."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (CGROUPS / controllers / path for path in (own, *own.parents))
