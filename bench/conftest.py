import gc
import signal
from pathlib import Path

import pytest
import torch
import torch._dynamo

from bench.support import compiling
from bench.support.harness import GPU, peak_bytes, time_by_kernel, wait
from bench.support.results import Results
from tcd_fast import _native

RESULTS = pytest.StashKey()
# The headline comes as early as it can, in case time runs out.
ORDER = ["test_doctor", "test_ceilings", "forecast/", "training/", "kernels/test_adagn", ""]


def pytest_addoption(parser):
    parser.addoption("--results", type=Path, default=Path("bench/results"))
    parser.addoption("--minutes", type=float, help="Stop after this long, keeping what is done.")


def pytest_configure(config):
    config.stash[RESULTS] = Results(config.getoption("results"))
    _native.keep_freed_memory()  # As the commands do. The peers gain from it too.
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 1000  # Past this, a peer would run uncompiled.
    if minutes := config.getoption("minutes"):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(round(60 * minutes))


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [part in item.nodeid for part in ORDER].index(True))


def pytest_collection_finish(session):
    if GPU and any("compiled" in item.name for item in session.items):
        compiling.start()


def pytest_sessionfinish():
    compiling.stop()


def pytest_terminal_summary(terminalreporter, config):
    results = config.stash[RESULTS]
    if results.rows:
        results.plot()
        terminalreporter.write(f"\n{results.table()}\nSaved in {results.folder}\n")


@pytest.fixture
def results(request):
    return request.config.stash[RESULTS]


@pytest.fixture
def measure(benchmark, results):
    """Times `work`, which does the case's job `repeats` times, and saves a row at once.

    On a GPU, the functions `memory` and `split` are weighed and profiled.
    """

    def run(
        case,
        implementation,
        work,
        rounds,
        *,
        repeats=1,
        memory=None,
        split=None,
        warm=False,
        **figures,
    ):
        def finished():
            work()
            wait()

        benchmark.group = case
        with compiling.paused():
            benchmark.pedantic(finished, rounds=rounds, warmup_rounds=0 if warm else 2)
            if split and GPU:
                figures["split"] = time_by_kernel(split)
        if memory and GPU:  # On a CPU, PyTorch does not see what the extension holds.
            figures["peak_bytes"] = peak_bytes(memory)
        seconds = [elapsed / repeats for elapsed in benchmark.stats.stats.data]
        results.add(case, implementation, seconds, **figures)

    yield run
    gc.collect()
    if GPU:
        torch.cuda.empty_cache()
