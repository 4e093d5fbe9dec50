import json

import numpy as np
import pytest
from skimage.metrics import structural_similarity

import tcd_fast
from tcd_fast.data.cohort import Cohort
from tcd_fast.data.simulator.download import simulate
from tcd_fast.data.tables import read_table
from tests.support.pages import assert_pages_stand_alone


def test_test_patients_are_scored_as_the_paper_does(model, cohort, cohort_folder, tmp_path):
    tcd_fast.evaluate(model, cohort_folder, tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["subjects"] == [m.subject for m in cohort.manifest.members if m.split == "test"]
    assert metrics["simulated"] and metrics["verdict"].startswith("Too few patients (2)")
    methods = metrics["methods"]
    assert {"expected", "draw", "copy", "smooth", "linear", "shuffled_ledd"} < set(methods)
    assert methods["linear"]["mse"] < methods["smooth"]["mse"] < methods["copy"]["mse"]

    test = cohort.split("test")
    pairs = list(
        zip(test.screening[:, 2].astype(float), test.followup[:, 0].astype(float), strict=True)
    )
    maps = {
        "mse": [(0.4 * (x - y)) ** 2 for x, y in pairs],
        "ssim": [structural_similarity(x, y, data_range=5, full=True)[1] for x, y in pairs],
    }
    first, *_, mean = read_table(tmp_path / "table1.csv", ["slice"])
    assert (first.text("slice"), mean.text("slice")) == ("34", "mean")
    for name, images in maps.items():
        wanted = np.mean(np.average(images, (1, 2), test.weights))
        assert first.number(f"copy_{name}") == pytest.approx(wanted, rel=1e-4)
    gain = methods["expected"]["mse"] / methods["copy"]["mse"] - 1
    assert mean.number("expected_mse_gain") == pytest.approx(gain)
    assert_pages_stand_alone(tmp_path)


def test_a_patient_the_run_saw_is_never_scored_under_any_id(model, cohort, tmp_path):
    def evaluate(name, arrays, members):
        (tmp_path / name).mkdir()
        Cohort.build(members, arrays, 0, True).save(tmp_path / name)
        return tcd_fast.evaluate(model, tmp_path / name, tmp_path / name / "out", steps=1)

    members = [m.model_copy(update={"split": "test"}) for m in cohort.manifest.members]
    renamed = [m.model_copy(update={"subject": f"new {m.subject}"}) for m in members]
    assert evaluate("renamed", cohort.arrays, renamed).passed_over == 12
    assert evaluate("rescanned", cohort.split("test")[[0] * 14], members).passed_over == 12
    with pytest.raises(tcd_fast.InputError, match="trained or calibrated on all 1"):
        evaluate("seen", cohort.split("train")[:1], renamed[:1])


def test_new_patients_get_intervals_and_a_verdict(model, tmp_path):
    simulate(tmp_path / "download", 10, seed=1)
    tcd_fast.prepare(tmp_path / "download", tmp_path / "cohort")
    metrics = tcd_fast.evaluate(
        model, tmp_path / "cohort", tmp_path / "out", all_unseen=True, steps=1
    )
    assert (len(metrics.subjects), metrics.passed_over) == (10, 0)
    assert "the model beats the best baseline on images" in metrics.verdict
    gain = metrics.methods["expected"].over_copy["mse"]
    assert 0.45 < gain.low < gain.value < gain.high < 0.8
    assert metrics.coverage["regions"].value > 0.7
