"""What the benchmarks share: the device, and ways to wait, weigh and profile on it."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from torch.profiler import DeviceType, profile

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
OURS = "tcd-fast"


def case(*values, slow=False):
    return pytest.param(*values, marks=[pytest.mark.slow] * slow)


class Entry(NamedTuple):
    """One implementation, ready to time. On a GPU, `memory` is weighed and `split` profiled."""

    implementation: str
    work: Callable
    figures: dict
    memory: Callable | None = None
    split: Callable | None = None


def groups(implementations):
    """On a CPU all take turns, since its speed drifts. On a GPU each is saved once it is timed."""
    return [(name,) for name in implementations] if GPU else [tuple(implementations)]


def group_name(value):
    return (value[0] if len(value) == 1 else "all") if isinstance(value, tuple) else None


def wait():
    if GPU:
        torch.cuda.synchronize()


def peak_bytes(work):
    """The most GPU memory that `work` holds at once beyond what was held before it."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated() - before


def time_by_kernel(work, most=12):
    """Each GPU kernel's share of the time."""
    with profile() as profiler:
        work()
        wait()
    times = Counter()
    for event in profiler.key_averages():
        if event.device_type == DeviceType.CUDA:
            times[event.key[:70]] += event.self_device_time_total
    return {name: round(time / times.total(), 3) for name, time in times.most_common(most)}
