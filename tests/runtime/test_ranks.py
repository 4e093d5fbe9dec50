"""Two gloo ranks on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pytest
import torch

from tcd_fast.errors import InputError
from tcd_fast.formats.tables import read_table, write_table
from tcd_fast.runtime import ranks
from tcd_fast.runtime.precision import relative_error
from tcd_fast.runtime.ranks import ALONE
from tcd_fast.store.tensors import load_tensors
from tests.support.rank_gradients import gradients


def torchrun(module, *arguments, fails=False):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *launch,
            "-m",
            module,
            *map(str, arguments),
        ],
        cwd=Path(__file__).parents[2],
        env=os.environ
        | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert bool(done.returncode) == fails, done.stderr
    return done.stdout


def test_the_gradient_is_that_of_one_process(cohort, cohort_folder, tmp_path):
    torchrun("tests.support.rank_gradients", cohort_folder, tmp_path / "found")
    two, one = load_tensors(tmp_path / "found"), gradients(cohort, ALONE)
    for name, wanted in one.items():
        assert relative_error(two[name], wanted) < 1e-4, name


def test_a_resume_after_one_rank_dies(small_cohort_folder, tmp_path):
    train = [
        "train",
        small_cohort_folder,
        "--preset=tiny",
        "--max-steps=24",
        "--batch-size=2",
        "--out",
    ]
    assert torchrun("tcd_fast", *train, tmp_path / "whole").count("The run is complete") == 1
    again = [*train, tmp_path / "broken", "--resume"]
    torchrun("tests.support.interrupted", "SIGKILL", 24 + 23, *again, fails=True)
    assert "24 steps, from step 21" in torchrun("tcd_fast", *again)
    whole, broken = (tmp_path / name / "model.safetensors" for name in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()


def test_the_forecasts_are_those_of_one_process(model, scan_path, tmp_path):
    rows = [["a", scan_path, 0], ["b", scan_path, 300], ["c", scan_path, 600]]
    write_table(tmp_path / "batch.csv", ["subject", "scan", "ledd"], rows)
    options = ["--batch", tmp_path / "batch.csv", "--out", out := tmp_path / "out"]
    assert torchrun("tcd_fast", "sample", model.folder, *options).count("Forecast 3 of 3") == 1
    assert [row.text("subject") for row in read_table(out / "forecasts.csv", ["subject"])] == [
        *"abc"
    ]
    for subject, scan, dose in rows:
        shared = nib.load(out / f"sub-{subject}/sub-{subject}_desc-draw1_spect.nii.gz")
        alone = model.forecast(scan, dose, subject=subject).draws[0]
        np.testing.assert_allclose(shared.get_fdata(), alone.get_fdata(), atol=1e-4)


@pytest.mark.parametrize("fails", [False, True])
def test_a_gpu_rank_that_fails_does_not_wait_for_the_others(monkeypatch, fails):
    monkeypatch.setattr(ranks, "under_torchrun", lambda: True)
    monkeypatch.setattr(ranks, "dist", group := mock.Mock(is_initialized=lambda: False))
    with suppress(InputError), ranks.joined(torch.device("cuda")):
        if fails:
            raise InputError("this rank's message")
    assert group.destroy_process_group.called != fails
