"""Whole commands on simulated patients."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.commands import batch_table, run
from bench.support.harness import OURS
from tcd_fast.cohort.stored import Cohort
from tcd_fast.simulator.download import simulate


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    simulate(folder / "download", 212)
    run("prepare", folder / "download", "--out", folder / "cohort")
    for preset in ("tiny", "paper"):
        brief = "--max-steps", 1, "--batch-size", 1
        run("train", folder / "cohort", "--out", folder / preset, "--preset", preset, *brief)
    return folder


@pytest.fixture
def time_command(results, tmp_path):
    def measure(name, *arguments, rounds=3):
        runs = [run(*arguments, "--out", tmp_path / str(number)) for number in range(rounds)]
        seconds, peaks = zip(*runs, strict=True)
        results.add(name, OURS, seconds, peak_bytes=max(peaks))
        return tmp_path / "0"

    return measure


@pytest.mark.slow
def test_help(results):
    seconds, peaks = zip(*(run("--help") for _ in range(10)), strict=True)
    assert max(peaks) < 100e6
    results.add("tcd-fast --help", OURS, seconds, peak_bytes=max(peaks))


@pytest.mark.slow
def test_prepare(time_command, folder):
    out = time_command("prepare, 212 patients", "prepare", folder / "download")
    assert len(Cohort.load(out).patients) == 212


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "patients", "draws"),
    [("tiny", 1, 1), ("tiny", 20, 1), ("tiny", 200, 1), ("tiny", 200, 0), ("paper", 1, 0)],
)
def test_sample(time_command, folder, preset, patients, draws):
    table = batch_table(folder / "download", patients)
    out = time_command(
        f"sample --batch --draws {draws}, {preset}, {patients} patients",
        *("sample", folder / preset, "--batch", table, "--draws", draws),
        rounds=1 if patients > 100 else 3,
    )
    assert len(list(out.glob("*/*.nii.gz"))) == patients * (1 + draws)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["sample", "train"])
def test_two_at_once(results, folder, tmp_path, command):
    arguments = {
        "sample": [folder / "tiny", "--batch", batch_table(folder / "download", 20)],
        "train": [folder / "cohort", "--preset", "tiny", "--max-steps", 100],
    }[command]

    def seconds(name):
        return run(command, *arguments, "--out", tmp_path / name)[0]

    results.add(f"Sharing the cores: {command}", OURS, [seconds("alone")])
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(seconds, ["first", "second"]))
    results.add(f"Sharing the cores: {command}", "two at once", together)
    assert (tmp_path / "second/index.html").exists()
