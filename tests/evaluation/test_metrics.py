import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.stats import norm

from tcd_fast.evaluation.metrics import crps, image_metrics, mean_squared_error, texture


def test_metrics_equal_their_definitions(cohort):
    x, y = cohort.patients[0].cores
    weights = np.pad(cohort.patients[0].weights[3:-3, 3:-3], 3)
    a, b = (sliding_window_view(i[5].astype(float), (7, 7)).reshape(103, 85, 49) for i in (x, y))
    ma, mb, c1, c2 = a.mean(-1), b.mean(-1), 0.05**2, 0.15**2
    covariance = ((a * b).mean(-1) - ma * mb) * 49 / 48
    ssim = (2 * ma * mb + c1) * (2 * covariance + c2)
    ssim /= (ma**2 + mb**2 + c1) * (a.var(-1, ddof=1) + b.var(-1, ddof=1) + c2)
    error = ((2 * x / 5 - 1) - (2 * y / 5 - 1))[5, 3:-3, 3:-3]
    wanted = [np.average(m, weights=weights[3:-3, 3:-3]) for m in (ssim, abs(error), error**2)]
    np.testing.assert_allclose(image_metrics(x, y, weights, 5)[:, 5], wanted, rtol=1e-4)


def test_texture_tells_a_blur_and_unrelated_slices(cohort):
    scan, weights = cohort.patients[0].latest, cohort.patients[0].weights
    own = texture(scan, weights)
    assert (texture(ndimage.gaussian_filter(scan, 1.5), weights) < 0.85 * own).all()
    shuffled = texture(scan[np.arange(14) * 5 % 14], weights) / own
    assert shuffled[1] > 2 and shuffled[[0, 2]] == pytest.approx(1)


def test_the_quick_error_is_the_full_one(cohort):
    arguments = *cohort.patients[0].cores, cohort.patients[0].weights, 5
    assert mean_squared_error(*arguments) == pytest.approx(
        image_metrics(*arguments)[2].mean(), 1e-5
    )


def test_crps_of_normal_draws_has_its_closed_form():
    truth, draws = np.array([0, 0.7, -2]), np.random.default_rng(0).normal(size=(2000, 9, 3))
    wanted = truth * (2 * norm.cdf(truth) - 1) + 2 * norm.pdf(truth) - np.pi**-0.5
    np.testing.assert_allclose(np.mean([crps(few, truth) for few in draws], 0), wanted, atol=0.02)
