"""Whole commands on simulated patients, from the start of Python to the last file."""

import itertools
import subprocess
import sys

import pytest

from bench.harness import OURS
from tcd_fast.data.cohort import Cohort
from tcd_fast.data.simulator.download import simulate

COMMAND = [sys.executable, "-m", "tcd_fast"]


def run(*arguments):
    return subprocess.check_output([*COMMAND, *map(str, arguments)], text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    simulate(folder / "download", 212)
    run("prepare", folder / "download", "--out", folder / "cohort")
    run("train", folder / "cohort", "--out", folder / "run", "--preset", "tiny", "--max-steps", 20)
    return folder


def time_command(measure, name, out, *arguments):
    outs = (out / str(number) for number in itertools.count())
    measure(name, OURS, lambda: run(*arguments, "--out", next(outs)), 3, warm=True)


def test_help(measure):
    assert "prepare" in run("--help")
    measure("tcd-fast --help", OURS, lambda: run("--help"), 10)


@pytest.mark.slow
def test_prepare(measure, folder, tmp_path):
    time_command(measure, "prepare, 212 patients", tmp_path, "prepare", folder / "download")
    assert len(Cohort.load(tmp_path / "0").arrays) == 212


@pytest.mark.slow
@pytest.mark.parametrize("draws", [0, 1])
def test_sample(measure, folder, tmp_path, draws):
    arguments = "sample", folder / "run", "--batch", folder / "cohort/test.csv", "--draws", draws
    time_command(
        measure, f"sample --batch --draws {draws}, tiny, 32 patients", tmp_path, *arguments
    )
    assert len(list(tmp_path.glob("0/*/*.nii.gz"))) == 32 * (1 + draws)
