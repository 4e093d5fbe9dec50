import resource

import psutil

from tcd_fast.runtime import capacity, control_groups


def test_a_limit_on_addresses_counts():
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28, limits[1]))
    try:
        assert 2**27 < capacity.free_memory() < 2**29
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_a_limit_on_a_group_above_counts_and_ranks_share_it(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    for group, limit in (("job", "5000"), ("job/step", "max")):
        (tmp_path / group / "memory.max").write_text(limit)
        (tmp_path / group / "memory.stat").write_text("anon 1000\nfile 3000\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(control_groups, "CGROUPS", tmp_path)
    monkeypatch.setattr(control_groups, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert capacity.free_memory() == 2000
