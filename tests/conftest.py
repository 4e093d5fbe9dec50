import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Must be set before Triton is imported.

from hypothesis import settings

import tcd_fast
from tcd_fast.cohort.stored import Cohort
from tcd_fast.simulator.download import simulate
from tcd_fast.simulator.patient import Study
from tcd_kernels import use_backend

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

PUBLIC_IMAGES = Path(__file__).parents[2] / "shared/data"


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
def download(tmp_path_factory):
    """Each patient has two scans."""
    folder = tmp_path_factory.mktemp("download")
    simulate(folder, 14, study=Study(visits=(12,)))
    return folder


@pytest.fixture(scope="session")
def scan_path(download):
    return min(download.rglob("*.dcm"))


@pytest.fixture(scope="session")
def cohort_folder(download, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    tcd_fast.prepare([download], folder)
    return folder


@pytest.fixture(scope="session")
def cohort(cohort_folder):
    return Cohort.load(cohort_folder)


@pytest.fixture(scope="session")
def run_folder(cohort_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    tcd_fast.train(cohort_folder, folder, preset="tiny", max_steps=30, batch_size=4, device="cpu")
    return folder


@pytest.fixture(scope="session")
def model(run_folder):
    return tcd_fast.load_run(run_folder, "cpu")


@pytest.fixture(scope="session")
def one_year_model(cohort_folder, tmp_path_factory):
    from tests.support.models import ANCHORED

    folder, config = tmp_path_factory.mktemp("one-year"), ANCHORED.model_dump()
    tcd_fast.train(cohort_folder, folder, config=config, max_steps=30, batch_size=4, device="cpu")
    return tcd_fast.load_run(folder, "cpu")


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A download with scans at months 0, 12, 24 and 48, its cohort, and a run."""
    folder = tmp_path_factory.mktemp("study")
    simulate(folder / "download", 14, seed=2, study=Study(dropout=0))
    rows = (f"{1_100_001 + n},{20 + n % 5},{'AB'[n % 2]}" for n in range(14))
    (folder / "extra.csv").write_text("\n".join(["PATNO,UPDRS III,Site", *rows]))
    tcd_fast.prepare(folder / "download", folder / "cohort", covariates=folder / "extra.csv")
    tcd_fast.train(
        folder / "cohort", folder / "run", preset="tiny", max_steps=20, batch_size=4, device="cpu"
    )
    return folder


@pytest.fixture(scope="session")
def study_model(study):
    return tcd_fast.load_run(study / "run", "cpu")
