import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import tcd_fast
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
    assert model.run.model.unet.middle[0].conv1.packed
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
        ({"draws": -1}, "draws must be"),
        ({"steps": 2.5}, "steps must be"),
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
