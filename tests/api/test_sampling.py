import dataclasses
import shutil

import pytest

import tcd_fast
from tcd_fast import InputError
from tcd_fast.api import ledger
from tcd_fast.api.sampling import sample
from tcd_fast.forecast.batch import Request
from tcd_fast.forecast.predictor import Settings
from tcd_fast.model.tensors import load_tensors, save_tensors

SETTINGS = Settings(steps=2)


@pytest.fixture(scope="module")
def requests(download):
    scans = [min(folder.rglob("*.dcm")) for folder in sorted(download.glob("PPMI/9*"))[:3]]
    return [
        Request(name, scan, {"": (300.0,) * 12}) for name, scan in zip("abc", scans, strict=True)
    ]


@pytest.fixture(scope="module")
def unbroken(model, requests, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    sample(model, requests, folder, SETTINGS)
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_a_stopped_batch_goes_on(model, requests, unbroken, tmp_path, monkeypatch):
    write, written = ledger.write_result, []

    def interrupted(folder, result, run):
        entries = write(folder, result, run)
        written.append(result.request.subject)
        if written.count("b") == 1 and result.request.subject == "b":
            raise KeyboardInterrupt
        return entries

    monkeypatch.setattr(ledger, "write_result", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sample(model, requests, tmp_path, SETTINGS)
    assert not (tmp_path / "sub-b").exists() and not (tmp_path / "forecasts.csv").exists()
    sample(model, requests, tmp_path, SETTINGS)
    assert sorted(written) == ["a", "b", "b", "c"]
    assert contents(tmp_path) == contents(unbroken)


def test_a_lost_or_cut_file_is_made_again(model, requests, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    (tmp_path / "sub-a/sub-a_desc-draw1_spect.nii.gz").unlink()
    (tmp_path / "sub-c/sub-c_desc-expected_spect.nii.gz").write_bytes(b"")
    sample(model, requests, tmp_path, SETTINGS)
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
        ((model, requests[1:], out, SETTINGS), "holds sub-a, who is not asked for"),
    ]:
        with pytest.raises(InputError, match=cause):
            sample(*arguments)
    assert contents(out) == contents(unbroken)

    a, b, c = requests
    changed = [
        dataclasses.replace(a, scan=c.scan),
        dataclasses.replace(b, regimens={"": (0.0,) * 12}),
    ]
    entries = sample(model, [*changed, c], out, SETTINGS)
    assert ["another scan or other doses" in entry.error for entry in entries] == [
        True,
        True,
        False,
    ]
    assert contents(out / "sub-a") == contents(unbroken / "sub-a")
