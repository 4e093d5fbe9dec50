"""What the benchmarks share: the device, and ways to wait, weigh and profile on it."""

from collections import Counter

import pytest
import torch
from torch.profiler import DeviceType, profile

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
OURS = "tcd-fast"


def case(*values, slow=False):
    return pytest.param(*values, marks=[pytest.mark.slow] * slow)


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
