"""What the benchmarks share: the device, and ways to wait, weigh and profile on it."""

import itertools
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
    """The most memory that `work` holds at once beyond what was held before it."""
    if GPU:
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        work()
        return torch.cuda.max_memory_allocated() - before
    with profile(profile_memory=True) as profiler:
        work()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in events), initial=0))


def time_by_kernel(work, most=8):
    """Each GPU kernel's share of the time."""
    with profile() as profiler:
        work()
        wait()
    times = Counter()
    for event in profiler.key_averages():
        if event.device_type == DeviceType.CUDA:
            times[event.key[:70]] += event.self_device_time_total
    return {name: round(time / times.total(), 3) for name, time in times.most_common(most)}
