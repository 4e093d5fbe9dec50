import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import tcd_fast
from tcd_fast import InputError
from tcd_fast.cohort.stored import CohortManifest
from tcd_fast.model.run import RunManifest

STORED = Path(__file__).parents[1] / "stored"
FIRST = "cohort-1-run-1.tar.xz"


def unpack(archive, folder):
    with tarfile.open(archive) as file:
        file.extractall(folder, filter="data")
    return folder


@pytest.fixture
def current(tmp_path):
    name = f"cohort-{CohortManifest.FORMAT}-run-{RunManifest.FORMAT}.tar.xz"
    return unpack(STORED / name, tmp_path)


@pytest.mark.parametrize("archive", sorted(STORED.glob("*.tar.xz")), ids=lambda path: path.name)
@pytest.mark.parametrize("run", ["run", "unfinished"])
def test_every_stored_format_gives_the_results_it_gave(archive, run, tmp_path):
    unpack(archive, tmp_path)
    tcd_fast.train(tmp_path / "cohort", tmp_path / run, resume=True, device="cpu")
    model = tcd_fast.load_run(tmp_path / run, "cpu")
    now = tcd_fast.evaluate(model, tmp_path / "cohort", tmp_path / "out")
    for name, then in json.loads((tmp_path / "metrics.json").read_text())["methods"].items():
        # Format 1 stored no regions, so its ratios are taken through today's.
        for metric in ("mse", "mae", "sbr_error")[: 2 if archive.name == FIRST else 3]:
            assert getattr(now.methods[name], metric) == pytest.approx(then[metric], rel=2e-3)


def test_format_1_forecasts_and_trains_without_being_rewritten(scan_path, tmp_path):
    unpack(STORED / FIRST, tmp_path)
    stored = {path: path.read_bytes() for path in tmp_path.glob("*/*.*")}
    forecast = tcd_fast.load_run(tmp_path / "run", "cpu").forecast(scan_path, 300)
    found = tcd_fast.inspect_scan(scan_path)
    assert forecast.ratios["striatum"].screening == found.striatum
    images = [image.get_fdata().ravel() for image in (forecast.screening, forecast.expected)]
    assert np.corrcoef(images)[0, 1] > 0.9
    assert "another release" in forecast.flags[0] and "ratio" not in " ".join(forecast.flags)

    tcd_fast.train(tmp_path / "cohort", tmp_path / "new", preset="tiny", max_steps=2, device="cpu")
    assert RunManifest.read(tmp_path / "new").preprocessing.version == 1
    assert {path: path.read_bytes() for path in stored} == stored


def test_cohorts_and_runs_record_their_preprocessing(cohort_folder, run_folder, model, scan_path):
    cohort, run = (
        json.loads(path.read_text())["preprocessing"]
        for path in (cohort_folder / "cohort.json", run_folder / "run.json")
    )
    assert cohort == run and (run["version"], run["space"], len(run["fitted"])) == (2, "MNI", 16)
    assert "another release" not in " ".join(model.forecast(scan_path, 300, draws=0).flags)


def use(folder):
    tcd_fast.train(folder / "cohort", folder / "unfinished", resume=True)
    tcd_fast.evaluate(folder / "run", folder / "cohort", folder / "out")


@pytest.mark.parametrize("name", ["cohort/cohort.json", "run/run.json", "unfinished/run.json"])
def test_a_newer_format_is_refused(current, name):
    (current / name).write_text('{"format_version": 99}')
    with pytest.raises(InputError, match=r"format version 99.*upgrade"):
        use(current)


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "cohort/cohort.json",
        "cohort/arrays.safetensors",
        "unfinished/checkpoint.safetensors",
        "run/run.json",
        "run/model.safetensors",
        "run/baselines.safetensors",
        "run/ratio_baselines.json",
        "run/calibration.json",
    ],
)
def test_a_cut_or_altered_file_is_named(current, name, cut):
    if name.startswith("run"):
        shutil.copytree(current / "run", current / "unfinished", dirs_exist_ok=True)
    content = (current / name).read_bytes()
    (current / name).write_bytes(content[:-1] + bytes([content[-1] ^ 1] * (not cut)))
    with pytest.raises(InputError, match=f"{name}: is .*damaged"):
        use(current)


def test_a_run_holds_its_origin_and_nobodys_scan(run_folder, cohort):
    manifest = json.loads((run_folder / "run.json").read_text())
    assert manifest["cohort_fingerprint"] == cohort.manifest.fingerprint
    assert manifest["config"]["training"]["seed"] == 0 and "torch" in manifest["versions"]
    stored = b"".join(path.read_bytes() for path in run_folder.rglob("*") if path.is_file())
    for scan in (scan for patient in cohort.patients for scan in patient.scans):
        assert not any(scan[7, 50, 30:60].astype(dtype).tobytes() in stored for dtype in "ef")
