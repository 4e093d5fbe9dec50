import numpy as np
import pytest
import torch

from tcd_fast.forecast.drawer import fast_drawer, slabs_that_fit
from tcd_fast.forecast.predictor import Predictor, Question, Wanted
from tcd_fast.forecast.settings import Settings
from tcd_fast.model.run import Run

CPU = torch.device("cpu")
TWO_DRAWS = Settings(steps=2, draws=2)


@pytest.fixture(params=["model", "one_year_model"])
def forecast(request, cohort):
    """(patients, 3, 14, 109, 91): the expected image and two draws."""

    def images(indices, streams, settings=TWO_DRAWS, device=CPU, slabs=None):
        run = Run.load(request.getfixturevalue(request.param).folder)
        predictor = Predictor(fast_drawer(run.model, device, slabs), run.calibration)
        patients = zip((cohort.patients[index].first(1) for index in indices), streams, strict=True)
        prospects = predictor.prospects([Question(p, [p.ahead], name) for p, name in patients])
        wanted = [Wanted(own, 12, name) for (own,), name in zip(prospects, streams, strict=True)]
        return np.stack(
            [[each.expected, *each.draws] for each in predictor.images(wanted, settings)]
        )

    return images


def test_a_forecast_does_not_depend_on_its_batch(forecast):
    np.testing.assert_allclose(
        forecast([2, 1], "cb"), forecast([0, 1, 2], "abc", slabs=4)[:0:-1], atol=1e-4
    )


def test_noise_follows_seed_subject_and_draw_and_spares_the_expected_image(forecast):
    first, renamed = forecast([0, 0], "ax")
    (reseeded,) = forecast([0], "a", Settings(2, 2, seed=1))
    for other in (renamed, reseeded):
        np.testing.assert_array_equal(other[0], first[0])
    for draw in (first[2], renamed[1], reseeded[1]):
        assert np.abs(draw - first[1]).mean() > 0.01


def test_drawn_images_have_the_ratios_that_evaluate_scores(model, cohort):
    patient = cohort.patients[0].first(1)
    ((prospect,),) = model.predictor.prospects([Question(patient, [()], "a")])
    (images,) = model.predictor.images([Wanted(prospect, 30, "a")], Settings(4, draws=3, seed=5))
    np.testing.assert_allclose(
        patient.regions.ratios(images.draws), prospect.drawn_ratios(3, 5, "a")[:, 30], atol=1e-3
    )
    expected = [ratio.expected for ratio in prospect.ratios(30).values()]
    np.testing.assert_allclose(patient.regions.ratios(images.expected), expected, atol=1e-4)


def test_the_batch_follows_free_memory():
    assert [slabs_that_fit(gigabytes * 2**30, 2**30) for gigabytes in (1, 10, 80)] == [1, 2, 16]


@pytest.mark.gpu
def test_a_gpu_forecast_equals_the_cpus(forecast):
    cpu, gpu = (forecast([0, 1, 2], "abc", device=device) for device in (CPU, torch.device("cuda")))
    np.testing.assert_allclose(gpu, cpu, atol=0.01)
