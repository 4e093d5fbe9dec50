import multiprocessing
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import tcd_fast
from tcd_fast.model.convolutions import WINOGRAD
from tcd_fast.runtime import capacity
from tcd_kernels import use_backend
from tests.support.scans import as_nifti


def test_a_path_and_an_image_give_one_forecast_and_the_image_is_untouched(model, scan_path):
    image = as_nifti(scan_path)
    image.dataobj[0, 0, 0] = np.nan
    by_image = model.forecast(image, np.full(12, 300), draws=2, subject="a")
    by_path = model.forecast(str(scan_path), 300, draws=2, subject="a")
    assert np.isnan(image.dataobj[0, 0, 0])
    for first, second in [(by_image.expected, by_path.expected), (by_image.sd, by_path.sd)]:
        np.testing.assert_allclose(first.get_fdata(), second.get_fdata(), atol=1e-4)
    for name, value in tcd_fast.inspect_scan(image).sbr.items():
        ratio = by_image.ratios[name]
        assert ratio.screening == value and ratio.low < ratio.expected < ratio.high
        assert ratio.change_interval[0] < ratio.change == ratio.expected - value


def test_the_fast_path_gives_the_plain_models_ratios(model, run_folder, scan_path):
    fast = model.forecast(scan_path, 300, steps=10)
    with use_backend("reference"):
        plain = tcd_fast.load_run(run_folder, "cpu").forecast(scan_path, 300, steps=10)
    assert model.run.model.unet.middle[0].conv1.frozen_as == WINOGRAD
    for name, ratio in plain.ratios.items():
        assert fast.ratios[name].expected == pytest.approx(ratio.expected, rel=1e-5)
    np.testing.assert_allclose(fast.draws[0].get_fdata(), plain.draws[0].get_fdata(), atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ledd": [1, 2]}, "ledd: has 2 doses"),
        ({"ledd": "much"}, "ledd: must be one number or twelve"),
        ({"ledd": np.ones((3, 4))}, "ledd: must be one number or twelve"),
        ({"ledd": float("nan")}, "not a dose"),
        ({"months": 61}, "months: must be whole numbers of months from 0 to 60"),
        ({"months": 1.5}, "months: must be whole"),
        ({"months": [6, 12]}, "months: must be whole"),
        ({"earlier": {0: "a.nii"}}, "earlier: must give each scan by its months"),
        ({"earlier": ["a.nii"]}, "earlier: must give each scan by its months"),
        ({"earlier": {12: "a.nii"}, "past_ledd": [1, 2]}, "each of the 12 months"),
        ({"covariates": {"age": 7}}, "age: 7 is not an age"),
        ({"covariates": {"sex": 1}}, "sex: '1' is not F or M"),
        ({"covariates": {"weight": 70}}, "weight: is not among the run's covariates"),
        ({"draws": -1}, "draws must be"),
        ({"steps": 2.5}, "steps must be"),
        ({"steps": 1, "draws": 4}, "draws need more steps"),
        ({"solver": "euler"}, "solver must be"),
        ({"scan": np.ones((91, 109, 91))}, "not ndarray"),
        ({"scan": nib.Nifti1Image(np.ones((91, 109, 91)), None)}, "the image: "),
    ],
)
def test_mistakes_are_input_errors(model, scan_path, arguments, message):
    with pytest.raises(tcd_fast.InputError, match=message):
        model.forecast(**{"scan": scan_path, "ledd": 0} | arguments)


def test_the_manuals_example_runs(run_folder, scan_path, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/api.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("run").symlink_to(run_folder)
    as_nifti(scan_path).to_filename("screening.nii.gz")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    assert nib.load("expected.nii.gz").shape == (91, 109, 14)
    assert all(name in manual and getattr(tcd_fast, name) for name in tcd_fast.__all__)


def test_two_scans_with_one_name_get_noise_of_their_own(model, download):
    scans = [as_nifti(min(download.glob(f"PPMI/90000{n}/**/*.dcm"))) for n in (1, 2)]
    forecasts = [model.forecast(scan, 300) for scan in scans]
    noise = [(f.draws[0].get_fdata() - f.expected.get_fdata())[25:65, 25:85] for f in forecasts]
    assert abs(np.corrcoef([part.ravel() for part in noise])[0, 1]) < 0.1


@pytest.mark.parametrize("one_year", [False, True])
@pytest.mark.parametrize("steps", [2, 5])
def test_draws_of_few_steps_spread_as_follow_ups_do(
    model, one_year_model, cohort, scan_path, steps, one_year
):
    model = one_year_model if one_year else model
    forecast = model.forecast(scan_path, 300, draws=4, steps=steps)
    miss = cohort.patients[0].latest[:, ::-1].T - forecast.expected.get_fdata()
    assert 0.8 < np.linalg.norm(forecast.sd.get_fdata()) / np.linalg.norm(miss) < 1.6


def test_a_dose_outside_the_training_range_says_what_it_is_taken_for(
    model, one_year_model, scan_path
):
    highest = one_year_model.run.calibration.yearly_dose[1]
    flags = one_year_model.forecast(scan_path, 5000, draws=0).flags
    assert f"It is forecast as for {highest:.0f} mg a day." in flags
    assert "It is forecast as for" in " ".join(model.forecast(scan_path, 5000, draws=0).flags)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ledd": 300, "months": 24}, "month 12 alone"),
        ({"ledd": [300] * 6, "months": 12}, "needs twelve doses"),
        ({}, "needs twelve doses"),
        ({"ledd": 300, "earlier": {12: "a.nii"}}, "takes one scan"),
    ],
)
def test_a_one_year_model_refuses_what_it_cannot_forecast(
    one_year_model, scan_path, arguments, message
):
    with pytest.raises(tcd_fast.InputError, match=message):
        one_year_model.forecast(scan_path, **arguments)


def test_a_trajectory_declines_widens_and_is_flagged_beyond_the_data(study_model, scan_path):
    path = study_model.trajectory(scan_path, months=[60, 0, 12, 36], draws=0)
    assert list(path) == [0, 12, 36, 60] and len(path[36].doses) == 36
    ratios = [forecast.ratios["striatum"] for forecast in path.values()]
    assert ratios[0].expected == ratios[3].month0 == pytest.approx(ratios[0].screening, abs=0.1)
    assert (np.diff([ratio.expected for ratio in ratios]) < 0).all()
    assert (np.diff([ratio.high / ratio.low for ratio in ratios]) > 0).all()
    assert ["were followed" in " ".join(f.flags) for f in path.values()] == [False] * 3 + [True]


def test_month_0_is_nearer_to_the_next_scan_than_the_scan_is(study_model, download):
    first, second = sorted(download.rglob("*.dcm"))[:2]
    now = study_model.forecast(first, months=0, draws=0)
    later = study_model.forecast(second, earlier={12: first}, draws=0).screening.get_fdata()
    clean, scan = (np.var(image.get_fdata() - later) for image in (now.expected, now.screening))
    assert clean < 0.85 * scan


def test_a_draw_has_one_decline_at_every_horizon_whichever_are_asked_for(study_model, scan_path):
    path = study_model.trajectory(scan_path, 400, months=[36, 48], draws=12, steps=2)
    earlier, later = (np.array(forecast.draw_ratios["striatum"]) for forecast in path.values())
    assert np.corrcoef(earlier, later)[0, 1] > 0.6
    ratio = path[48].ratios["striatum"]
    assert 0.5 < 3.29 * later.std() / (ratio.high - ratio.low) < 1.6
    alone = study_model.forecast(scan_path, 400, months=48, steps=2)
    np.testing.assert_allclose(alone.draws[0].get_fdata(), path[48].draws[0].get_fdata(), atol=1e-5)


def test_what_is_known_narrows_the_interval(study_model, study):
    first, second, third, _ = sorted(study.glob("download/PPMI/1100001/**/*.dcm"))
    known = {"ledd": 450, "covariates": {"age": 62, "sex": "f", "UPDRS III": 21, "site": "a"}}

    def width(**options):
        ratio = study_model.forecast(third, months=24, draws=0, **options).ratios["striatum"]
        return np.diff(np.arcsinh(np.array([ratio.low, ratio.high]) / 0.2))[0]

    history = {"earlier": {24: first, 12: second}, "past_ledd": 400}
    assert width(**known | history) < width(**known) < width(ledd=450) < width()


def draw(model, scan, seed):
    return model.forecast(scan, 300, seed=seed).draws[0].get_fdata()


def test_threads_share_a_model(model, scan_path):
    alone = [draw(model, scan_path, seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(partial(draw, model, scan_path), range(4)))
    np.testing.assert_allclose(together, alone, atol=1e-5)


@pytest.mark.filterwarnings("ignore:This process")
def test_forked_workers_forecast_from_one_zip(model, scan_path, tmp_path):
    archive = shutil.make_archive(tmp_path / "scan", "zip", scan_path.parent)
    alone = [draw(model, archive, seed) for seed in range(4)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        forked = pool.map_async(partial(draw, model, archive), range(4)).get(timeout=60)
    np.testing.assert_allclose(forked, alone, atol=1e-4)


def test_draws_that_would_not_fit_in_memory_are_refused(model, scan_path, monkeypatch):
    monkeypatch.setattr(capacity, "free_memory", lambda: 2**30)
    with pytest.raises(tcd_fast.InputError, match=r"needs about 5\.2 GB of memory"):
        model.scenarios(scan_path, {str(dose): dose for dose in range(10)}, draws=1000)
