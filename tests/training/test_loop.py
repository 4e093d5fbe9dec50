import copy

import pytest
import torch

from tcd_fast.config import PAPER, TINY
from tcd_fast.data.tables import read_table
from tcd_fast.errors import InputError
from tcd_fast.forecast.predictor import Case, Predictor, Settings
from tcd_fast.forecast.sampler import Sampler
from tcd_fast.forecast.solvers import ddim
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.run import Run
from tcd_fast.training.diffusion import Trainer
from tcd_fast.training.loop import train
from tcd_fast.training.slices import Slices

CPU = torch.device("cpu")
SHORT = TINY.updated({"training": {"max_steps": 26, "batch_size": 2}, "treatment": {"steps": 5}})


@pytest.fixture(scope="module")
def short_run(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    train(cohort, folder, SHORT, CPU)
    return folder


def assert_same_weights(first, second):
    assert (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()


def test_the_expected_image_beats_copying_on_test_patients(cohort, run_folder):
    test = cohort.split("test")
    cases = [
        Case("", *patient) for patient in zip(test.screening, test.doses.tolist(), strict=True)
    ]
    forecasts = Predictor(Run.load(run_folder).model, CPU)(cases, Settings(1, draws=0))

    def error(images):
        return (test.weights[:, None] * (images - test.followup.astype("f")) ** 2).sum()

    assert error([f.expected for f in forecasts]) < 0.7 * error(test.screening[:, 2:16])
    first, last = (
        row.number("validation_loss") for row in read_table(run_folder / "log.csv", ["step"])
    )
    assert last < first


def test_held_out_patients_reach_no_weight(cohort, short_run, tmp_path):
    altered = copy.deepcopy(cohort)
    held_out = [i for i, member in enumerate(cohort.manifest.members) if member.split != "train"]
    for array in vars(altered.arrays).values():
        array[held_out] *= 0.5
    train(altered, tmp_path, SHORT, CPU)
    assert_same_weights(tmp_path, short_run)


def test_a_resumed_run_equals_an_unbroken_one(cohort, short_run, tmp_path):
    def interrupt(status):
        if status.done == 23:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(cohort, tmp_path, SHORT, CPU, on_status=interrupt)
    with pytest.raises(InputError, match="has not finished"):
        Run.load(tmp_path)
    with pytest.raises(InputError, match="other settings"):
        train(cohort, tmp_path, TINY, CPU, resume=True)
    steps = []
    train(cohort, tmp_path, SHORT, CPU, resume=True, on_status=lambda s: steps.append(s.done))
    assert steps == list(range(21, 27))
    assert_same_weights(tmp_path, short_run)
    assert (tmp_path / "log.csv").read_text() == (short_run / "log.csv").read_text()


def test_divergence_stops_training(cohort, tmp_path):
    with pytest.raises(InputError, match="not finite"):
        train(cohort, tmp_path, SHORT.updated({"training": {"learning_rate": 1e12}}), CPU)
    assert not (tmp_path / "model.safetensors").exists()


def test_the_paper_preset_trains_and_samples_on_a_cpu(cohort):
    model = Forecaster(PAPER.updated({"training": {"batch_size": 1}})).place(CPU).eval()
    data = Slices.of(cohort.arrays[:1], CPU)
    trainer = Trainer(model, data, 1)
    assert 0.3 < trainer.step(0) < 1.5
    assert trainer.average.unet.head.weight.abs().min() > 0
    batch = data.batch(model, torch.tensor([6]))
    noise = torch.randn(1, 1, 128, 128, generator=torch.Generator().manual_seed(0))
    inputs = model.conditions(batch.planes), model.treatment(batch.doses)
    image = model.decode(Sampler(trainer.average)(noise, *inputs, ddim(2)), batch.planes)
    assert image.shape == batch.target.shape
    assert image.isfinite().all()


@pytest.mark.gpu
def test_training_on_a_gpu_follows_the_cpu(cohort, run_folder, tmp_path):
    train(cohort, tmp_path, Run.load(run_folder).manifest.config, torch.device("cuda"))
    cpu, gpu = (read_table(folder / "log.csv", ["step"])[-1] for folder in (run_folder, tmp_path))
    assert gpu.number("validation_loss") == pytest.approx(cpu.number("validation_loss"), rel=0.05)
