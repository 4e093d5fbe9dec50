import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Must be set before Triton is imported.

from filelock import FileLock
from hypothesis import settings

import tcd_fast
from tcd_fast.cohort.stored import Cohort
from tcd_fast.simulator.download import simulate
from tcd_fast.simulator.patient import Study
from tcd_kernels import use_backend

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

PUBLIC_IMAGES = Path(__file__).parents[2] / "shared/data"
BRIEF = {"max_steps": 30, "batch_size": 4, "device": "cpu"}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def fused():
    """The Triton kernels: compiled on a GPU, interpreted without one. Yields the device."""
    pytest.importorskip("triton")
    with use_backend("triton"), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def public():
    if not PUBLIC_IMAGES.is_dir():
        pytest.skip("the public reference images are not here")
    return PUBLIC_IMAGES


@pytest.fixture(scope="session")
def heads():
    """Label maps derived from real heads."""
    return sorted(Path(__file__).parent.glob("anatomy/head-*.nii.gz"))


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Gives the folder of that name, which the first worker to ask for it fills with `build`."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def folder(name, build):
        with FileLock(root / f"{name}.lock"):
            if not (root / name).exists():
                (root / name).mkdir()
                build(root / name)
        return root / name

    return folder


@pytest.fixture(scope="session")
def download(built_once):
    """Each patient has two scans."""
    return built_once("download", lambda out: simulate(out, 14, study=Study(visits=(12,))))


@pytest.fixture(scope="session")
def scan_path(download):
    return min(download.rglob("*.dcm"))


@pytest.fixture(scope="session")
def cohort_folder(download, built_once):
    return built_once("cohort", lambda out: tcd_fast.prepare([download], out))


@pytest.fixture(scope="session")
def small_cohort_folder(cohort, built_once):
    """For tests that train many times."""
    chosen = cohort.indices("train")[:3] + cohort.indices("validation")[:1]
    parts = ([each[i] for i in chosen] for each in (cohort.manifest.members, cohort.patients))
    return built_once("small-cohort", Cohort.build(*parts, 0, True).save)


@pytest.fixture(scope="session")
def cohort(cohort_folder):
    return Cohort.load(cohort_folder)


@pytest.fixture(scope="session")
def run_folder(cohort_folder, built_once):
    return built_once("run", lambda out: tcd_fast.train(cohort_folder, out, preset="tiny", **BRIEF))


@pytest.fixture(scope="session")
def model(run_folder):
    return tcd_fast.load_run(run_folder, "cpu")


@pytest.fixture(scope="session")
def one_year_model(cohort_folder, built_once):
    from tests.support.models import ANCHORED

    def build(out):
        tcd_fast.train(cohort_folder, out, config=ANCHORED.model_dump(), **BRIEF)

    return tcd_fast.load_run(built_once("one-year", build), "cpu")


@pytest.fixture(scope="session")
def study(built_once):
    """A download with scans at months 0, 12, 24 and 48, its cohort, and a run."""

    def build(folder):
        simulate(folder / "download", 14, seed=2, study=Study(dropout=0))
        rows = (f"{1_100_001 + n},{20 + n % 5},{'AB'[n % 2]}" for n in range(14))
        (folder / "extra.csv").write_text("\n".join(["PATNO,UPDRS III,Site", *rows]))
        tcd_fast.prepare(folder / "download", folder / "cohort", covariates=folder / "extra.csv")
        options = BRIEF | {"max_steps": 20}
        tcd_fast.train(folder / "cohort", folder / "run", preset="tiny", **options)

    return built_once("study", build)


@pytest.fixture(scope="session")
def study_model(study):
    return tcd_fast.load_run(study / "run", "cpu")
