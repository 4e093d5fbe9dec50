import gc
import signal
import time
from pathlib import Path

import pytest
import torch
import torch._dynamo

from bench.support import compiling
from bench.support.harness import GPU, Entry, peak_bytes, time_by_kernel, wait
from bench.support.results import Results
from tcd_fast import _native

REST = 0.1  # Seconds before a turn, in which the last runtime's threads stop spinning.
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
    if GPU and any("diffusers compiled" in item.name for item in session.items):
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
def race(benchmark, results):
    """Times entries in turn, round after round, and saves their rows.

    In a turn, an entry does its work `repeats` times.
    """

    def run(case, entries, rounds, repeats=1):
        seconds = [[] for _ in entries]

        def one_round():
            for entry, own in zip(entries, seconds, strict=True):
                time.sleep(REST * (len(entries) > 1))
                started = time.perf_counter()
                for _ in range(repeats):
                    entry.work()
                wait()
                own.append((time.perf_counter() - started) / repeats)

        benchmark.group = case
        with compiling.paused():
            wait()
            benchmark.pedantic(one_round, rounds=rounds)
            for (name, _, figures, memory, split), own in zip(entries, seconds, strict=True):
                if split and GPU:
                    figures["split"] = time_by_kernel(split)
                if memory and GPU:  # On a CPU, PyTorch does not see what the extension holds.
                    figures["peak_bytes"] = peak_bytes(memory)
                results.add(case, name, own, **figures)

    yield run
    gc.collect()
    if GPU:
        torch.cuda.empty_cache()


@pytest.fixture
def measure(race):
    """Warms up one implementation, then times it."""

    def run(case, implementation, work, rounds, *, repeats=1, memory=None, **figures):
        work(), work()
        race(case, [Entry(implementation, work, figures, memory)], rounds, repeats)

    return run
