import json
import shutil
import tarfile
from pathlib import Path

import pytest

import tcd_fast
from tcd_fast import InputError
from tcd_fast.data.cohort import CohortManifest
from tcd_fast.model.run import RunManifest

STORED = Path(__file__).parent / "stored"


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
        for metric in ("mse", "mae", "sbr_error"):
            assert getattr(now.methods[name], metric) == pytest.approx(then[metric], rel=2e-3)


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
    for scan in (*cohort.arrays.screening, *cohort.arrays.followup):
        assert not any(scan[7, 50, 30:60].astype(dtype).tobytes() in stored for dtype in "ef")
