"""Work on several cores, in order and in bounded memory."""

import functools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from tcd_fast.runtime.control_groups import cpu_quotas
from tcd_fast.runtime.forks import ProcessLock

MAX_THREADS = 16
SPINS = 1000  # Before an idle thread sleeps: long enough to bridge most gaps between two kernels.


def cores() -> int:
    """The cores this process may use: under a scheduler or a quota, fewer than the machine's."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *map(math.ceil, cpu_quotas())])


def share_cores() -> None:
    """For a command, before NumPy or PyTorch is loaded. The user's own settings stand.

    Their threads spin for milliseconds after each piece of work, which starves any other program on
    the same cores. They also count the machine's cores and not a container's quota.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", str(SPINS.bit_length()))
    if any(cpu_quotas()):
        os.environ.setdefault("OMP_NUM_THREADS", str(cores()))


def under_torchrun() -> bool:
    """Whether this is one of several ranks."""
    return "MASTER_ADDR" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


class OneBlasThread:
    """Holds NumPy's matrix products to one thread for as long as any thread is inside.

    On small matrices its workers mostly spin, and take the cores from the scans beside them.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = ProcessLock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                self._limit.enter_context(_numpy_blas().limit(limits=1))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


one_blas_thread = OneBlasThread()


@functools.cache
def _numpy_blas() -> Any:
    """The BLAS in NumPy's and SciPy's wheels. PyTorch's own keeps its threads."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(prefix="libscipy_openblas")


def map_ahead[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], ahead: int = 0
) -> Iterator[Result]:
    """`map` on threads, a few items ahead of its consumer. `work` should release the GIL.

    Where items come or go in bursts, `ahead` is the size of one.
    """
    threads = min(cores(), MAX_THREADS)
    pending: deque[Future[Result]] = deque()
    with one_blas_thread, ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
