import os

import numpy  # noqa: F401 - It loads the BLAS.
import pytest
from threadpoolctl import threadpool_info

from tcd_fast.runtime import control_groups
from tcd_fast.runtime.threads import cores, map_ahead, share_cores


def blas_threads(_=None):
    return {lib["num_threads"] for lib in threadpool_info() if lib["prefix"] == "libscipy_openblas"}


def test_blas_gets_its_threads_back_whichever_map_ends_first():
    before = blas_threads()
    first, second = map_ahead(blas_threads, range(99)), map_ahead(blas_threads, range(99))
    assert min(next(first)) == min(next(second)) == 1
    first.close()
    assert min(list(second)[-1]) == 1 and blas_threads() == before


@pytest.mark.parametrize(
    ("own", "files", "threads"),
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"}, "2"),
        (
            "4:cpu,cpuacct:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            "3",
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    ],
)
def test_a_command_keeps_to_a_containers_quota(tmp_path, monkeypatch, own, files, threads):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(control_groups, "CGROUPS", tmp_path)
    monkeypatch.setattr(control_groups, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "environ", {})
    share_cores()
    assert os.environ.get("OMP_NUM_THREADS") == threads and cores() == int(threads or 64)
