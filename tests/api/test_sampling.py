import dataclasses
import shutil
from types import SimpleNamespace

import pytest

import tcd_fast
from tcd_fast import InputError
from tcd_fast.api import resume
from tcd_fast.api.sampling import write_forecasts
from tcd_fast.forecast import batch
from tcd_fast.forecast.requests import Request
from tcd_fast.forecast.settings import Settings
from tcd_fast.store.tensors import load_tensors, save_tensors

SETTINGS = Settings(steps=2)


@pytest.fixture(scope="module")
def requests(download):
    scans = [min(folder.rglob("*.dcm")) for folder in sorted(download.glob("PPMI/9*"))[:3]]
    return [
        Request(name, {0: scan}, {"": (300.0,) * 12})
        for name, scan in zip("abc", scans, strict=True)
    ]


@pytest.fixture(scope="module")
def unbroken(model, requests, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    write_forecasts(model, requests, folder, SETTINGS)
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_a_stopped_batch_goes_on(model, requests, unbroken, tmp_path, monkeypatch):
    write, written = resume.write_result, []

    def interrupted(folder, result, *others):
        entries = write(folder, result, *others)
        written.append(result.patient.request.subject)
        if written.count("b") == 1 and result.patient.request.subject == "b":
            raise KeyboardInterrupt
        return entries

    monkeypatch.setattr(resume, "write_result", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_forecasts(model, requests, tmp_path, SETTINGS)
    assert not (tmp_path / "sub-b").exists() and not (tmp_path / "forecasts.csv").exists()
    write_forecasts(model, requests, tmp_path, SETTINGS)
    assert sorted(written) == ["a", "b", "b", "c"]
    assert contents(tmp_path) == contents(unbroken)


def test_a_lost_or_cut_file_is_made_again(model, requests, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    (tmp_path / "sub-a/sub-a_desc-draw1_spect.nii.gz").unlink()
    (tmp_path / "sub-c/sub-c_desc-expected_spect.nii.gz").write_bytes(b"")
    write_forecasts(model, requests, tmp_path, SETTINGS)
    assert contents(tmp_path) == contents(unbroken)


def test_other_results_are_never_taken_for_finished(model, requests, unbroken, tmp_path):
    out, run = (shutil.copytree(path, tmp_path / path.name) for path in (unbroken, model.folder))
    weights = load_tensors(run / "model.safetensors")
    save_tensors(
        run / "model.safetensors", weights | {"unet.head.bias": weights["unet.head.bias"] + 1}
    )
    for arguments, cause in [
        ((tcd_fast.load_run(run, "cpu"), requests, out, SETTINGS), "differ in run"),
        ((model, requests, out, Settings(steps=2, seed=1)), "differ in seed"),
        ((model, requests, out, Settings(steps=3, draws=2)), "differ in steps and draws"),
        ((model, requests, out, Settings(steps=2, months=(12,))), "differ in months"),
        ((model, requests[1:], out, SETTINGS), "holds sub-a, who is not asked for"),
    ]:
        with pytest.raises(InputError, match=cause):
            write_forecasts(*arguments)
    assert contents(out) == contents(unbroken)


@pytest.mark.parametrize(
    "change",
    [
        lambda a, c: {"scans": c.scans},
        lambda a, c: {"scans": {0: a.scans[0].with_name("moved.dcm")}},
        lambda a, c: {"covariates": {"age": 70.0}},
        lambda a, c: {"regimens": {"": (0.0,) * 12}},
        lambda a, c: {"regimens": {**a.regimens, "added": (0.0,) * 12}},
    ],
)
def test_a_refused_rerun_changes_no_file(model, requests, unbroken, change, tmp_path):
    out, (a, b, c) = shutil.copytree(unbroken, tmp_path / "out"), requests
    stamps = {path: path.stat().st_mtime_ns for path in out.glob("**/[!.]*.*")}
    new = dataclasses.replace(c, subject="new")
    with pytest.raises(InputError, match="sub-a: already holds a forecast"):
        write_forecasts(model, [new, b, c, dataclasses.replace(a, **change(a, c))], out, SETTINGS)
    assert {path: path.stat().st_mtime_ns for path in out.glob("**/[!.]*.*")} == stamps


def test_many_draws_are_written_a_scenario_at_a_time(model, requests, tmp_path, monkeypatch):
    regimens = {name: (dose,) * 12 for name, dose in [("", 100.0), ("as given", 700.0)]}
    job = [dataclasses.replace(requests[0], regimens=regimens)]
    write_forecasts(model, job, tmp_path / "held", Settings(steps=2, draws=3))
    monkeypatch.setattr(batch, "HELD_DRAWS", 2)
    write, held = resume.write_result, []

    def counting(folder, result, *others):
        held.extend(len(prediction.images.draws) for (prediction,) in result.predictions.values())
        return write(folder, result, *others)

    monkeypatch.setattr(resume, "write_result", counting)
    write_forecasts(model, job, tmp_path / "unloaded", Settings(steps=2, draws=3))
    parts, whole = (contents(tmp_path / name) for name in ("unloaded", "held"))
    assert held == [1, 1] and parts.keys() == whole.keys()
    assert all(parts[name] == whole[name] for name in whole if name.suffix != ".json")
    page = (tmp_path / "held/sub-a/sub-a_report.html").read_text()
    assert "month 12: the patient&#39;s own" in page and "month 12: as given" in page


def test_results_too_large_for_the_disk_are_refused(model, requests, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=2**29))
    with pytest.raises(InputError, match=r"about 1\.2 GB on the disk, and 0\.5 GB is free"):
        write_forecasts(model, requests, tmp_path / "a/b", Settings(steps=2, draws=1000))
    assert not any(tmp_path.iterdir())
