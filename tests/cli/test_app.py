import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from nibabel.processing import resample_from_to
from PIL import Image
from scipy import ndimage

import tcd_fast
from tcd_fast import cli
from tcd_fast.cli import demo
from tcd_fast.evaluation import doctor
from tcd_fast.formats.tables import read_table, write_table
from tcd_kernels.cpu import arrays
from tests.support.pages import assert_pages_stand_alone
from tests.support.scans import as_nifti


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs in an empty folder and returns what was printed. Any traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            cli.main(list(map(str, arguments)))
        printed = "".join(capsys.readouterr())
        assert stop.value.code == status, printed
        return printed

    return run


def test_the_demo(command, monkeypatch):
    monkeypatch.setattr(demo, "SUBJECTS", 4)
    monkeypatch.setattr(demo, "STEPS", 2)
    Path("demo").mkdir()
    printed = command("demo")
    assert "Kept 4 of 4" in printed and "validation loss" in printed
    picture = Path(printed.split("Picture: ")[1].splitlines()[0])
    assert picture.parts[0] == "demo-2"
    assert np.asarray(Image.open(picture)).std() > 50
    assert "Too few patients (1)" in printed and "not an effect of treatment" in printed
    assert_pages_stand_alone(Path("demo-2"))
    assert "is complete" in command("train", "demo-2/cohort", "--out", "demo-2/run", "--resume")


def test_the_real_template(command, run_folder, public):
    template = public / "raclopride_template.nii.gz"
    command("sample", run_folder, "--scan", template, "--ledd", 300, "--out", "out", "--draws", 2)
    folder = Path("out/sub-raclopride_template")
    expected, *draws, sd = (
        nib.load(folder / f"{folder.name}_desc-{name}_spect.nii.gz")
        for name in ("expected", "draw1", "draw2", "sd")
    )
    assert expected.shape == (91, 109, 14)
    spread = np.abs(draws[0].get_fdata() - draws[1].get_fdata()) / np.sqrt(2)
    np.testing.assert_allclose(sd.get_fdata(), spread, atol=1e-5)
    beneath = resample_from_to(nib.load(template), expected, order=0).get_fdata()
    assert np.corrcoef(beneath.ravel(), expected.get_fdata().ravel())[0, 1] > 0.93
    (row,) = read_table(Path("out/forecasts.csv"), ["subject"])
    assert 0.6 < row.number("striatum_expected") / row.number("striatum_screening") < 1
    assert "noise" in row.text("flags")
    found = json.loads(command("inspect", template, "--json"))
    assert found["sbr"]["putamen_left"] == pytest.approx(row.number("putamen_left_screening"), 1e-3)
    assert f"{found['sbr']['caudate_right']:.2f}" in command("inspect", template)


def test_scenarios(command, run_folder, scan_path, model):
    doses = ["--ledd", 300, "--scenario", "same=300", "--scenario", "very high=5000"]
    printed = command(
        "sample", run_folder, "--scan", scan_path, "--subject", "a", *doses, "--out", "out"
    )
    assert "not an effect of treatment" in printed and "5000 is outside the training" in printed
    rows = read_table(Path("out/forecasts.csv"), ["subject"])
    assert [(row.text("scenario"), "dose" in row.text("flags")) for row in rows] == [
        ("", False),
        ("same", False),
        ("very high", True),
    ]
    own, same = (
        nib.load(f"out/sub-a/sub-a{s}_desc-draw1_spect.nii.gz") for s in ("", "_scenario-same")
    )
    np.testing.assert_allclose(own.get_fdata(), same.get_fdata(), atol=1e-5)
    called = model.forecast(scan_path, 300, subject="a").draws[0]
    np.testing.assert_allclose(own.get_fdata(), called.get_fdata(), atol=0.01)


def test_a_history_is_forecast_at_several_months(command, study, study_model):
    first, second, *_ = sorted(study.glob("download/PPMI/1100001/**/*.dcm"))
    header = ["subject", "scan", "date", "age", "sex", "ledd"]
    rows = [["a", second, "2016-01-01", 61, "F", 400], ["a", first, "2015-01-01", 60, "F", 200]]
    write_table(Path("batch.csv"), header, [*rows, ["b", first, "", "", "", ""]])
    options = "--months", "0,60,24", "--draws", 2, "--out", "out"
    assert "were followed" in command("sample", study / "run", "--batch", "batch.csv", *options)
    rows = read_table(Path("out/forecasts.csv"), ["months"])
    assert [(r.text("subject"), r.text("months"), r.text("mean_ledd")) for r in rows][:5] == [
        ("a", "0", ""),
        ("a", "24", "400.0"),
        ("a", "60", "400.0"),
        ("b", "0", ""),
        ("b", "24", ""),
    ]
    known = {"earlier": {12: first}, "past_ledd": 200, "covariates": {"age": 61, "sex": "F"}}
    called = study_model.forecast(second, 400, months=24, draws=2, subject="a", **known)
    assert rows[1].number("striatum_low", grouped=False) == pytest.approx(
        called.ratios["striatum"].low, abs=1e-4
    )
    written = nib.load("out/sub-a/sub-a_month-24_desc-draw2_spect.nii.gz")
    np.testing.assert_allclose(written.get_fdata(), called.draws[1].get_fdata(), atol=1e-4)
    draws = read_table(Path("out/draws.csv"), ["subject", "scenario", "months", "draw"])
    found = [row.number("putamen_left", grouped=False) for row in draws[2:4]]
    assert len(draws) == 12 and found == pytest.approx(called.draw_ratios["putamen_left"], abs=1e-4)
    assert "Expected − month 0, month 60" in Path("out/sub-a/sub-a_report.html").read_text()
    assert_pages_stand_alone(Path("out"))


def test_bad_rows_cost_no_one_else_and_ids_stay_text(command, run_folder, scan_path):
    rows = [
        ["../<b>[red]", scan_path, 300],
        ["lost", "absent.dcm", 300],
        ["=1+1", scan_path, 0],
        ["negative", scan_path, -1],
        ["", scan_path, 1],
        ["LOST", scan_path, 1],
        ["long", "x" * 5000, 1],
        ["a\nb", scan_path, 1],
    ]
    write_table(Path("batch.csv"), ["subject", "scan", "ledd"], rows)
    printed = command(
        "sample", run_folder, "--batch", "batch.csv", "--out", "out", "--draws", 0, status=1
    )
    assert "row 3: absent.dcm: no such file" in printed
    assert "row 5, column ledd" in printed and "row 6, column subject: the subject id is" in printed
    assert "row 7, column subject: subject 'LOST' is repeated" in printed
    folders = sorted(path.parent.name for path in Path().rglob("*.nii.gz"))
    assert folders == ["sub-%3D1%2B1", "sub-..%2F%3Cb%3E%5Bred%5D"]
    page = Path("out/index.html").read_text()
    assert "<b>" not in page and "simulated patients" in page and 'href="sub-%253D1' in page
    assert "\n'=1+1," in Path("out/forecasts.csv").read_text()


def test_nothing_is_overwritten(command, download, cohort_folder, run_folder, scan_path):
    Path("out").mkdir()
    Path("out/mine").write_text("kept")
    for arguments in [
        ["demo"],
        ["simulate"],
        ["prepare", download],
        ["measure", scan_path],
        ["train", cohort_folder, "--preset", "tiny"],
        ["sample", run_folder, "--scan", scan_path, "--ledd", 0],
        ["evaluate", run_folder, cohort_folder],
    ]:
        for out in ("out", "out/mine"):
            assert "already exists" in command(*arguments, "--out", out, status=1)
    assert [path.read_text() for path in Path("out").iterdir()] == ["kept"]


def test_mistakes_are_explained_and_leave_nothing(command, cohort_folder, run_folder, scan_path):
    Path("typo.toml").write_text("[training]\nepoch = 3")
    Path("broken.toml").write_text("[training")
    one = ["sample", run_folder, "--scan", scan_path, "--ledd"]
    for arguments, message in [
        (["prepare", "absent"], "absent: no such file"),
        (["prepare", run_folder], "holds no scans"),
        (["prepare", scan_path.parent], "name the log with --ledd"),
        (["prepare", scan_path], "has no column subject"),
        (["simulate", "--dose-effect", "nan"], "--dose-effect must be"),
        (["train", run_folder], "not a cohort folder"),
        (["train", cohort_folder, "--config", "typo.toml"], "typo.toml: training.epoch"),
        (["train", cohort_folder, "--config", "broken.toml"], "broken.toml: is not valid TOML"),
        (["train", cohort_folder, "--config", "absent.toml"], "absent.toml"),
        (["train", cohort_folder, "--resume"], "holds no run yet"),
        (["sample", run_folder], "give either"),
        (["sample", cohort_folder, *one[2:], 1], "not a run folder"),
        (["sample", run_folder, "--scan", "typo.toml", "--ledd", 1], "typo.toml: is neither DICOM"),
        ([*one, "1,2,3"], "--ledd: has 3 doses"),
        ([*one, 1, "--scenario", "300"], "write NAME="),
        ([*one, 1, "--scenario", "../a=300"], "write NAME="),
        ([*one, 1, "--scenario", "a=1", "--scenario", "A=2"], "A=2: its name is repeated"),
        ([*one, 1, "--scan", scan_path], "--scan is given 2 times"),
        (["train", cohort_folder, "--seed=1", "--seed", 2], "--seed is given 2 times"),
        (["evaluate", run_folder, run_folder], "not a cohort folder"),
        ([*one, 1, "--months", "12,61"], "--months 12,61: must be whole numbers of months"),
        ([*one, 1, "--months", "1y"], "--months 1y: must be"),
        ([*one, 1, "--age", 5], "age: 5 is not an age"),
        ([*one, 1, "--covariate", "weight"], "write a covariate as NAME=VALUE"),
        ([*one, 1, "--covariate", "weight=70"], "is not among the run's covariates (age, sex)"),
        ([*one, "inf"], "--ledd: 'inf' is not a number"),
    ]:
        assert message in command(*arguments, "--out", "out", status=1)
        assert not Path("out").exists()


def test_what_is_given_and_not_used_is_named(command, download, run_folder):
    first, second = sorted(download.glob("PPMI/900001/**/*.dcm"))
    header = ["subject", "scan", "ledd", "Weight", "", "empty", "notes"]
    write_table(Path("batch.csv"), header, [["a", first, 300, 61, "x", "", "y"]])
    printed = command("sample", run_folder, "--batch", "batch.csv", "--draws", 0, "--out", "one")
    assert "batch.csv: these columns are not used: weight, number 5, notes" in printed
    assert "not used: ledd, weight" in command("measure", "batch.csv", "--out", "two")
    header = ["subject", "screening", "followup", "ledd", "split"]
    write_table(Path("pairs.csv"), header, [["a", first, second, 300, "test"]])
    assert "not used: split" in command("prepare", "pairs.csv", "--out", "three")


def test_measure_lists_what_it_refuses_and_says_what_it_flags(command, scan_path):
    image = as_nifti(scan_path)
    Path("in").mkdir()
    blurred = nib.Nifti1Image(ndimage.gaussian_filter(image.get_fdata(), 3.2), image.affine)
    blurred.to_filename("in/<b>blurred.nii")
    assert "Flagged: The scan is blurred" in command("inspect", "in/<b>blurred.nii")
    assert "Flagged <b>blurred: The scan is blurred" in command("measure", "in", "--out", "one")
    Path("in/cut.dcm").write_bytes(scan_path.read_bytes()[:400])
    printed = command("measure", "in", "--out", "two", status=1)
    assert "cut.dcm: is truncated" in printed and "Measured 1 of 2 scans, 1 flagged" in printed
    assert "<b>blurred" not in Path("two/index.html").read_text()
    assert_pages_stand_alone(Path("two"))


def test_ledd(command):
    log = [Path(__file__).parents[1] / "cases/ledd_log.csv", "--start", "2015-01", "--subject"]
    assert json.loads(command("ledd", *log, 800002, "--json"))["ledd"][4:7] == [300, 375, 450]
    assert json.loads(command("ledd", *log, 800002, "--json", "--rule", "ppmi"))["ledd"][5] == 750
    assert "2015-06      375  row 3 SINEMET (450); row 4 Sinemet (300)" in command(
        "ledd", *log, 800002
    )
    printed = command("ledd", *log, 800008, status=1)
    assert "2015-04      300" in printed and "2015-05  unknown" in printed and "row 16" in printed


def test_no_identifying_field_reaches_an_output(command, download, run_folder):
    shutil.copytree(download / "PPMI/900001", "in/PPMI/900001")
    shutil.copy(download / "LEDD_Concomitant_Medication_Log.csv", "in")
    for path in Path("in").rglob("*.dcm"):
        scan = pydicom.dcmread(path)
        scan.PatientName = scan.PatientID = scan.InstitutionName = scan.SeriesDescription = "SECRET"
        scan.PatientBirthDate = "19430217"
        scan.save_as(path)
    printed = command("prepare", "in", "--out", "out/cohort") + command("inspect", path, "--json")
    printed += command("sample", run_folder, "--scan", path, "--ledd", 0, "--out", "out/forecast")
    printed += command("measure", "in", "--out", "out/ratios")
    written = [file for file in Path("out").rglob("*") if file.is_file()]
    unpacked = [gzip.decompress(file.read_bytes()) for file in written if file.suffix == ".gz"]
    for content in [printed.encode(), *unpacked, *map(Path.read_bytes, written)]:
        assert b"SECRET" not in content and b"19430217" not in content


def test_a_pytorch_without_the_symbols_that_the_kernels_borrow(
    command, run_folder, scan_path, monkeypatch
):
    sample = ["sample", run_folder, "--scan", scan_path, "--ledd", 0, "--out"]
    with monkeypatch.context() as patch:
        patch.setattr(arrays, "_address", lambda name: 0)
        for arguments in (["doctor"], [*sample, "refused"]):
            assert "set TCD_KERNELS=reference" in command(*arguments, status=1)
        with pytest.raises(tcd_fast.InputError, match="does not export it"):
            tcd_fast.load_run(run_folder).forecast(scan_path, 0)
        patch.setenv("TCD_KERNELS", "reference")
        assert "PyTorch reference ops" in command(*sample, "reference")
    address = arrays._address
    monkeypatch.setattr(arrays, "_address", lambda name: address(name) * (name == "sgemm_"))
    assert "on threads of their own" in command(*sample, "own threads")
    assert address("no_such_function") == 0


def test_doctor(command, monkeypatch):
    printed = command("doctor")
    assert "Device: " in printed and "ok     AdaGN" in printed
    right = doctor.adagn

    def wrong_below_float64(*arguments):
        y = right(*arguments)
        return y if y.element_size() == 8 else 1.1 * y

    monkeypatch.setattr(doctor, "adagn", wrong_below_float64)
    assert "FAILED AdaGN" in command("doctor", status=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sample run --scan s.nii --ledd lots", "--ledd"),
        ("sample run --scan s.nii --age old", "age"),
        ("sample run --scan s.nii --steps 1 --draws 4", "one step"),
        ("sample run --scan s.nii --device gpu", "cpu, cuda or cuda:N"),
        ("sample run --batch bad.csv", "subject"),
        ("sample nowhere --scan s.nii", "not a run folder"),
        ("evaluate run nowhere", "not a cohort folder"),
        ("train nowhere --config bad.toml", "epoch"),
        ("prepare bad.csv", "subject"),
        ("measure bad.csv", "subject"),
    ],
)
def test_a_mistake_is_refused_before_anything_heavy_is_loaded(tmp_path, arguments, cause):
    (tmp_path / "run").mkdir()
    files = {"run/run.json": "", "bad.csv": "a,b\n1,2\n", "bad.toml": "[training]\nepoch = 1"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    script = "import atexit, sys, tcd_fast.cli as c; atexit.register(lambda: print(*sys.modules))"
    command = [sys.executable, "-c", f"{script}; c.main()", *arguments.split(), "--out", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("Error: ") and cause in done.stderr
    assert not {"torch", "scipy", "nibabel", "pydicom"} & set(done.stdout.split())
