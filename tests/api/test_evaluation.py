import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from skimage.metrics import structural_similarity

import tcd_fast
from tcd_fast.cohort.stored import Cohort
from tcd_fast.formats.tables import read_table, write_table
from tcd_fast.simulator.camera import acquire
from tcd_fast.simulator.download import draw_subject, simulate
from tcd_fast.simulator.patient import Study
from tests.support.pages import assert_pages_stand_alone
from tests.support.scans import MNI, as_nifti, saved


def test_test_patients_are_scored_as_the_paper_does(model, cohort, cohort_folder, tmp_path):
    tcd_fast.evaluate(model, cohort_folder, tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["subjects"] == [m.subject for m in cohort.manifest.members if m.split == "test"]
    assert metrics["simulated"] and metrics["verdict"].startswith("Too few patients (2)")
    methods = metrics["methods"]
    assert {"expected", "draw", "copy", "smooth", "linear", "shuffled_ledd"} < set(methods)
    assert methods["linear"]["mse"] < methods["smooth"]["mse"] < methods["copy"]["mse"]

    test = cohort.split("test")
    pairs = [patient.cores[:, 0].astype(float) for patient in test]
    maps = {
        "mse": [(0.4 * (x - y)) ** 2 for x, y in pairs],
        "ssim": [structural_similarity(x, y, data_range=5, full=True)[1] for x, y in pairs],
    }
    first, *_, mean = read_table(tmp_path / "table1.csv", ["slice"])
    assert (first.text("slice"), mean.text("slice")) == ("34", "mean")
    for name, images in maps.items():
        wanted = np.mean(np.average(images, (1, 2), [patient.weights for patient in test]))
        assert first.number(f"copy_{name}") == pytest.approx(wanted, rel=1e-4)
    gain = methods["expected"]["mse"] / methods["copy"]["mse"] - 1
    assert mean.number("expected_mse_gain") == pytest.approx(gain)
    assert_pages_stand_alone(tmp_path)


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    simulate(folder := tmp_path_factory.mktemp("strangers"), 10, seed=1, study=Study(visits=(12,)))
    return folder


def scans_of(download, subject):
    return [as_nifti(path) for path in sorted(download.glob(f"PPMI/{subject}/**/*.dcm"))]


def later_scans(subject):
    """Two visits of a simulated patient that are in no download."""
    patient, setting, _ = draw_subject(int(subject))
    rng = np.random.default_rng(0)
    counts = (acquire(setting, kept * patient.binding[1], rng) for kept in (0.9, 0.8))
    return [nib.Nifti1Image(values[:, ::-1].T, MNI) for values in counts]


def resaved(image):
    values = ndimage.shift(image.get_fdata(), (1.5, -2.3, 0.7), order=1)
    return nib.Nifti1Image((values * 255 / values.max()).round().astype(np.uint8), MNI)


def test_who_counts_as_held_out(model, cohort, download, strangers, tmp_path):
    a, b, c, d, e = (cohort.manifest.members[i].subject for i in cohort.indices("train")[:5])
    unseen = [scans_of(strangers, 1_000_001 + number) for number in range(2)]
    pairs = {
        "resaved": map(resaved, scans_of(download, a)),
        "from month 12 on": [resaved(scans_of(download, b)[1]), later_scans(b)[0]],
        c: later_scans(c),
        d: unseen[0],
        "stranger": unseen[1],
        "again": later_scans(e)[:1] + scans_of(download, e)[:1],
    }
    rows = [
        [name, *(saved(image, tmp_path / f"{name}{n}.nii") for n, image in enumerate(images)), 300]
        for name, images in pairs.items()
    ]
    write_table(tmp_path / "pairs.csv", ["subject", "screening", "followup", "ledd"], rows)
    tcd_fast.prepare(tmp_path / "pairs.csv", tmp_path / "cohort")
    found = tcd_fast.evaluate(
        model, tmp_path / "cohort", tmp_path / "out", all_unseen=True, steps=1
    )
    assert (found.subjects, found.passed_over, found.namesakes) == ([d, "stranger"], 4, [d])


def test_a_later_visit_is_recognised_too(download, tmp_path):
    shutil.copytree(download / "PPMI/900001", tmp_path / "in/PPMI/900001")
    shutil.copy(download / "LEDD_Concomitant_Medication_Log.csv", tmp_path / "in")
    (folder := tmp_path / "in/PPMI/900001/Reconstructed_DaTSCAN/2019-01-01/I1").mkdir(parents=True)
    third, fourth = later_scans(900001)
    paths = saved(third, folder / "scan.nii"), saved(fourth, tmp_path / "fourth.nii")
    header = ["subject", "screening", "followup", "ledd"]
    write_table(tmp_path / "pairs.csv", header, [["other", *paths, 0]])
    prepared = tcd_fast.prepare([tmp_path / "in", tmp_path / "pairs.csv"], tmp_path / "cohort")
    assert "Shares a scan with 900001" in prepared.members[1].flags[-1]


def test_new_patients_get_intervals_and_a_verdict(model, strangers, tmp_path):
    tcd_fast.prepare(strangers, tmp_path / "cohort")
    metrics = tcd_fast.evaluate(model, tmp_path / "cohort", tmp_path / "out", all_unseen=True)
    assert (len(metrics.subjects), metrics.passed_over) == (10, 0)
    assert metrics.verdict.startswith("On 10 held-out patients the model")
    assert metrics.comparisons[0].against == "linear" and metrics.comparisons[0].ratio.value < 1
    gain = metrics.methods["expected"].over_copy["mse"]
    assert 0.45 < gain.low < gain.value < gain.high < 0.8
    assert metrics.coverage["regions"].value > 0.7
    assert {"regression", "mixed", "anchor"} < {each.against for each in metrics.comparisons}
    assert "its anchor" in metrics.verdict and "mixed" in metrics.verdict
    assert all(0.8 < ratio.value < 1.25 for ratio in metrics.draw_over_truth.values())


def test_every_later_scan_is_scored_from_each_history(study, study_model, tmp_path):
    metrics = tcd_fast.evaluate(study_model, study / "cohort", tmp_path)
    rows = {(row.months, row.scans): row for row in metrics.horizons}
    assert list(rows) == [(12, 1), (24, 1), (24, 2), (48, 1), (48, 2), (48, 3)]
    for name in ("expected", "copy"):
        assert rows[12, 1].mse[name] == pytest.approx(metrics.methods[name].mse, rel=1e-4)
        assert rows[12, 1].sbr_error[name] == pytest.approx(
            metrics.methods[name].sbr_error, rel=1e-4
        )
    test = Cohort.load(study / "cohort").split("test")
    ratios = np.array([patient.regions.ratios(patient.cores) for patient in test])
    last, change = rows[48, 2], ratios[:, 3] - ratios[:, 1]
    assert last.sbr_error["copy"] == pytest.approx(np.abs(change[:, :4]).mean())
    assert last.change_error["copy"] == pytest.approx(
        100 * np.abs(change / ratios[:, 1])[:, 4].mean()
    )
    own = last.sbr_error["expected"]
    assert last.sbr_error_over["one_scan"].value == pytest.approx(
        own / rows[48, 1].sbr_error["expected"]
    )
    assert last.crps.keys() == {"expected", "mixed"} and last.crps["expected"] < own
    assert len(read_table(tmp_path / "horizons.csv", ["method"])) == 6 * 5
    assert_pages_stand_alone(tmp_path)


def test_a_one_year_model_is_scored_at_month_12_alone(one_year_model, study, tmp_path):
    metrics = tcd_fast.evaluate(one_year_model, study / "cohort", tmp_path, steps=2)
    assert [(row.months, row.scans, row.patients) for row in metrics.horizons] == [(12, 1, 2)]
    assert metrics.methods["expected"].over_copy["mse"].value < 0.8
