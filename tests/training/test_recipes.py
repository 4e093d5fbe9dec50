import copy

import numpy as np
import pytest
import torch

import tcd_fast
from tcd_fast.forecast.drawer import Drawer
from tcd_fast.forecast.predictor import Predictor, Question
from tcd_fast.forecast.preview import preview
from tcd_fast.forecast.sampler import Sampler
from tcd_fast.forecast.solvers import ddim
from tcd_fast.formats.tables import read_table
from tcd_fast.model.calibration import Calibration
from tcd_fast.model.config import PAPER, TINY
from tcd_fast.model.one_year import OneYearModel
from tcd_fast.model.run import load_model
from tcd_fast.store.tensors import load_tensors
from tcd_fast.training.diffusion import DiffusionStage
from tcd_fast.training.loop import Loop
from tcd_fast.training.recipes import train
from tcd_fast.training.slices import Slices
from tests.support.models import NARROW_PAPER

CPU = torch.device("cpu")
SHORT = {"training": {"max_steps": 12, "batch_size": 2}}


def trained(cohort, config, folder, validation=None, device=CPU):
    folder.mkdir(exist_ok=True)
    train(
        cohort.split("train"),
        validation or cohort.split("validation"),
        config,
        device,
        Loop(folder),
    )
    return load_model(folder, config)


def test_the_expected_image_beats_copying_on_test_patients(cohort, model):
    errors = np.zeros(2)
    for patient in cohort.split("test"):
        ((prospect,),) = model.predictor.prospects([Question(patient.first(1), [()], "")])
        misses = np.stack([prospect.expected(patient.now), patient.cores[0]]) - patient.latest
        errors += (patient.weights * misses**2).sum((1, 2, 3))
    assert errors[0] < 0.75 * errors[1]
    first, last = (
        row.number("validation_loss") for row in read_table(model.folder / "log.csv", ["step"])
    )
    assert last < first


@pytest.mark.parametrize("config", [TINY, NARROW_PAPER])
def test_validation_patients_reach_no_fitted_weight(cohort, tmp_path, config):
    """They only choose among the weights that training made."""
    altered = copy.deepcopy(cohort.split("validation"))
    for patient in altered:
        patient.scans[:], patient.doses[:] = patient.scans * 0.9, patient.doses / 2
    for name, validation in {"original": None, "altered": altered}.items():
        trained(cohort, config.updated(SHORT), tmp_path / name, validation)
    one, other = (
        load_tensors(tmp_path / name / "model.safetensors") for name in ("original", "altered")
    )
    chosen = ("unet.", "coding.") if config.has_two_levels else ()
    assert all(
        torch.equal(one[key], other[key]) for key in one if not any(part in key for part in chosen)
    )


def test_training_that_does_harm_leaves_the_anchor(cohort, tmp_path):
    model = trained(cohort, TINY.updated(SHORT | {"anatomy": {"learning_rate": 3}}), tmp_path)
    question = Question(cohort.patients[0].first(1), [()], "")
    ((prospect,),) = Predictor(Drawer(model), Calibration()).prospects([question])
    np.testing.assert_allclose(prospect.expected(12), prospect.anchor(12), atol=1e-6)
    assert preview(model, 1).shape == (3, 109, 91)


def test_the_paper_preset_trains_and_samples_on_a_cpu(cohort):
    model = OneYearModel(PAPER.updated({"training": {"batch_size": 1}})).place(CPU).eval()
    trainer = DiffusionStage(model, data := Slices(model, cohort.patients[:1]), 1)
    assert 0.3 < trainer.step(0) < 1.5
    assert trainer.average.unet.head.weight.abs().min() > 0
    noise = torch.randn(1, 1, 128, 128, generator=torch.Generator().manual_seed(0))
    batch = data.batch(torch.tensor([6]))
    encoded = Sampler(trainer.average)(
        noise, model.coding.conditions(batch.planes), batch.code, ddim(2)
    )
    image = model.coding.decode(encoded, batch.planes)
    assert image.shape == (1, 1, 109, 91) and image.isfinite().all()


@pytest.mark.gpu
def test_training_on_a_gpu_follows_the_cpu(cohort_folder, model, tmp_path):
    tcd_fast.train(
        cohort_folder, tmp_path, config=model.run.manifest.config.model_dump(), device="cuda"
    )
    for name in ("anatomy_log.csv", "log.csv"):
        cpu, gpu = (read_table(folder / name, ["step"])[-1] for folder in (model.folder, tmp_path))
        assert gpu.number("validation_loss") == pytest.approx(
            cpu.number("validation_loss"), rel=0.05
        )
