"""CUDA Graph capture."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch

TIMED_CALLS, TIMED_REPLAYS = 4, 7


class Captures(Protocol):
    def capture(self, work: Callable[[], object]) -> Callable[[], object]: ...


class Capturer:
    """Captures functions into graphs that share one memory pool, so they must not run at once."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """Run `work` once, then record it without running it. Returns the replay.

        The first run compiles Triton kernels and lets cuDNN choose its algorithms, neither of
        which may happen while recording. `work` must leave its results in tensors that outlive it.
        """
        self.stream.wait_stream(torch.cuda.current_stream())
        graph = torch.cuda.CUDAGraph()
        with tuned_cudnn():
            with torch.cuda.stream(self.stream):
                work()
            torch.cuda.current_stream().wait_stream(self.stream)
            with _no_collection(), torch.cuda.graph(graph, self.pool, self.stream, "thread_local"):
                work()
        return graph.replay


def capturer_for(device: torch.device) -> Capturer | None:
    return Capturer() if device.type == "cuda" else None


@contextmanager
def tuned_cudnn() -> Iterator[None]:
    """cuDNN times its algorithms in the block, unless the caller wants results that repeat.

    It keeps its first choice for a shape. `cudnn.flags` would reset the caller's other settings.
    """
    cudnn = torch.backends.cudnn
    repeatable = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    before, cudnn.benchmark = cudnn.benchmark, cudnn.benchmark or not repeatable
    try:
        yield
    finally:
        cudnn.benchmark = before


def replay_seconds(work: Callable[[], object]) -> float:
    """The GPU's time for `work`, without Python's. It is the least of several tries."""
    replay = Capturer().capture(lambda: [work() for _ in range(TIMED_CALLS)])
    events = [torch.cuda.Event(enable_timing=True) for _ in range(TIMED_REPLAYS + 1)]
    for event in events:
        replay()
        event.record()
    events[-1].synchronize()
    return min(map(torch.cuda.Event.elapsed_time, events, events[1:])) / TIMED_CALLS / 1000


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an old graph would break the recording of a new one."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
