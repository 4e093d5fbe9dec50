"""CUDA Graph capture."""

import functools
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakValueDictionary

import torch

from tcd_fast.errors import InputError
from tcd_fast.runtime.forks import ProcessLock

TIMED_CALLS, TIMED_REPLAYS = 4, 7
POOLED_STREAMS = 32  # PyTorch hands out the same ones in turn.

_capturing = ProcessLock()  # A process may record one graph at a time.
_owners: "WeakValueDictionary[int, Capturer]" = WeakValueDictionary()  # By stream.


class Captures(Protocol):
    def capture(self, work: Callable[[], object]) -> Callable[[], object]: ...


class Capturer:
    """Captures functions into graphs that share one memory pool, so they must not run at once.

    Freeing a graph may free the cuBLAS workspace of every other graph on its stream (pytorch
    #193402). So each capturer has a stream to itself, and its graphs are kept for as long as it is.
    """

    def __init__(self, stream: torch.cuda.Stream | None = None) -> None:
        self.stream = _unowned_stream() if stream is None else stream
        _owners[self.stream.cuda_stream] = self
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self.pool = torch.cuda.graph_pool_handle()

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """Run `work` once, then record it without running it. Returns the replay.

        The first run compiles Triton kernels and lets cuDNN choose its algorithms, neither of
        which may happen while recording. `work` must leave its results in tensors that outlive it.
        """
        self.stream.wait_stream(torch.cuda.current_stream())
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        with _capturing, tuned_cudnn():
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
    capturer = Capturer(_timing_stream(torch.cuda.current_device()))
    replay = capturer.capture(lambda: [work() for _ in range(TIMED_CALLS)])
    events = [torch.cuda.Event(enable_timing=True) for _ in range(TIMED_REPLAYS + 1)]
    for event in events:
        replay()
        event.record()
    events[-1].synchronize()
    return min(map(torch.cuda.Event.elapsed_time, events, events[1:])) / TIMED_CALLS / 1000


def _unowned_stream() -> torch.cuda.Stream:
    for _ in range(POOLED_STREAMS):
        if (stream := torch.cuda.Stream()).cuda_stream not in _owners:
            return stream
    raise InputError(f"at most {POOLED_STREAMS} models can be loaded on a GPU at once")


@functools.cache
def _timing_stream(device: int) -> torch.cuda.Stream:
    """Its priority puts it in another pool than the streams of graphs that are kept."""
    return torch.cuda.Stream(device, priority=-1)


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
