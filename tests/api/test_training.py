import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tcd_fast
from tcd_fast import InputError, Stopped
from tcd_fast.cohort.stored import Cohort
from tcd_fast.forecast.two_level import TwoLevelProspect
from tcd_fast.model.config import TINY
from tcd_fast.model.run import RunManifest
from tcd_fast.training.diffusion import DiffusionStage

SHORT = {"preset": "tiny", "max_steps": 26, "batch_size": 2, "device": "cpu"}
ANATOMY, DIFFUSION = "anatomy network", "diffusion model"


@pytest.fixture(scope="module")
def unbroken(small_cohort_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    tcd_fast.train(small_cohort_folder, folder, **SHORT)
    return folder


@pytest.fixture
def resume(small_cohort_folder, unbroken, tmp_path):
    """Finishes the run in `tmp_path`, checks it, and gives the first step that it took."""

    def run():
        with pytest.raises(InputError, match="has not finished"):
            tcd_fast.load_run(tmp_path)
        seen = []
        tcd_fast.train(
            small_cohort_folder, tmp_path, resume=True, device="cpu", on_status=seen.append
        )
        for name in ("model.safetensors", "calibration.json", "log.csv", "anatomy_log.csv"):
            assert (tmp_path / name).read_bytes() == (unbroken / name).read_bytes()
        assert {p.name for p in tmp_path.iterdir()} == {p.name for p in unbroken.iterdir()}
        return seen[0].stage, seen[0].done

    return run


@pytest.mark.parametrize(
    ("name", "step", "first"),
    [
        ("SIGKILL", 26 + 23, (DIFFUSION, 21)),
        ("SIGINT", 7, (ANATOMY, 8)),
        ("SIGTERM", 26 + 7, (DIFFUSION, 8)),
    ],
)
def test_a_signal(small_cohort_folder, tmp_path, resume, name, step, first):
    command = [sys.executable, "-m", "tests.support.interrupted", name, step, "train"]
    command += [small_cohort_folder, "--out", tmp_path, "--preset=tiny", "--max-steps=26"]
    done = subprocess.run(
        [*map(str, command), "--batch-size=2"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == (-signal.SIGKILL if name == "SIGKILL" else 1), done.stderr
    assert not done.stderr and ("--resume goes on" in done.stdout) == (name != "SIGKILL")
    assert resume() == first


@pytest.mark.parametrize(
    ("checks", "first"), [(26, (DIFFUSION, 1)), (52, ("calibration", 1)), (53, ("calibration", 1))]
)
def test_a_stop_between_stages(small_cohort_folder, tmp_path, resume, checks, first):
    answers = iter([False] * (checks - 1) + [True])
    with pytest.raises(Stopped):
        tcd_fast.train(small_cohort_folder, tmp_path, should_stop=answers.__next__, **SHORT)
    assert resume() == first


def test_a_disk_that_fills(small_cohort_folder, tmp_path, resume):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(status):
        if (status.stage, status.done) == (DIFFUSION, 21):
            resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))

    try:
        with pytest.raises(InputError, match=r"model\.safetensors: cannot be written"):
            tcd_fast.train(small_cohort_folder, tmp_path, on_status=fill, **SHORT)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert resume() == (DIFFUSION, 21)


def test_a_loss_that_is_not_finite(small_cohort_folder, tmp_path, resume, monkeypatch):
    sound = DiffusionStage.step

    def step(trainer, number):
        if number == 22:
            trainer.model.unet.head.bias.data.fill_(torch.nan)
        return sound(trainer, number)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="not finite"):
        patch.setattr(DiffusionStage, "step", step)
        tcd_fast.train(small_cohort_folder, tmp_path, **SHORT)
    assert resume() == (DIFFUSION, 21)


def test_a_run_goes_on_only_as_it_began(cohort_folder, small_cohort_folder, unbroken):
    for data, options, cause in [
        (cohort_folder, {"resume": True}, "another cohort"),
        (small_cohort_folder, {"resume": True, "seed": 1}, r"other settings \(training\)"),
        (small_cohort_folder, {"resume": True, "preset": "paper"}, "other settings"),
        (small_cohort_folder, SHORT, "give --resume"),
    ]:
        with pytest.raises(InputError, match=cause):
            tcd_fast.train(data, unbroken, **options)


def test_a_second_command_on_the_folder_is_refused(cohort_folder, tmp_path):
    def intrude(status):
        tcd_fast.train(cohort_folder, tmp_path, resume=True)

    with pytest.raises(InputError, match="another command is writing"):
        tcd_fast.train(cohort_folder, tmp_path, on_status=intrude, **SHORT)


def test_a_cpu_gets_the_tiny_preset_and_is_told_the_whole_time(cohort_folder, tmp_path):
    events = []
    options = {"on_plan": events.append, "on_status": events.append}
    tcd_fast.train(cohort_folder, tmp_path, max_steps=2, device="cpu", **options)
    assert RunManifest.read(tmp_path).config.unet == TINY.unet
    assert (events[0].steps, events[0].patients) == (4, 10) and events[0].seconds > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            {"batch_size": 2_000_000},
            "a batch of 2,000,000 slices needs about .* lower --batch-size",
        ),
        ({"config": {"unet": {"widths": [2**16] * 3}}}, "this model and cohort needs about"),
    ],
)
def test_what_will_not_fit_is_refused_and_leaves_nothing(cohort_folder, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        tcd_fast.train(cohort_folder, tmp_path / "run", **SHORT | options)
    assert not any(tmp_path.iterdir())


def test_a_calibration_that_is_not_finite_keeps_the_training(
    small_cohort_folder, tmp_path, resume, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"kept: .*not finite"):
        patch.setattr(TwoLevelProspect, "expected", lambda own, _: torch.nan * own.history.latest)
        tcd_fast.train(small_cohort_folder, tmp_path, **SHORT)
    assert resume() == ("calibration", 1)


def test_a_run_of_three_patients_forecasts_little_change(cohort, scan_path, tmp_path):
    chosen = cohort.indices("train")[:2] + cohort.indices("validation")[:1]
    members = [cohort.manifest.members[index] for index in chosen]
    Cohort.build(members, [cohort.patients[index] for index in chosen], 0, True).save(tmp_path)
    tcd_fast.train(tmp_path, tmp_path / "run", **SHORT)
    for ratio in tcd_fast.load_run(tmp_path / "run").forecast(scan_path, 300).ratios.values():
        assert -0.3 < ratio.change < 0.1 and 0.1 < ratio.high - ratio.low < 2


def test_a_one_year_model_resumes_in_its_first_stage(cohort_folder, one_year_model, tmp_path):
    options = {"config": one_year_model.run.manifest.config.model_dump(), "device": "cpu"}
    with pytest.raises(Stopped, match="step 7 of the treatment encoder"):
        tcd_fast.train(
            cohort_folder, tmp_path, should_stop=iter([False] * 6 + [True]).__next__, **options
        )
    tcd_fast.train(cohort_folder, tmp_path, resume=True, device="cpu")
    resumed, whole = (folder / "model.safetensors" for folder in (tmp_path, one_year_model.folder))
    assert resumed.read_bytes() == whole.read_bytes()
