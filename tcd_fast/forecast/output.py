"""A patient's forecast as NIfTI images."""

from pathlib import Path

from nibabel import Nifti1Image

from tcd_fast.forecast.batch import Loaded
from tcd_fast.forecast.prediction import Prediction
from tcd_fast.forecast.requests import scenario_label
from tcd_fast.forecast.settings import Settings
from tcd_fast.formats.grid import Image
from tcd_fast.formats.nifti import slab_image
from tcd_fast.formats.subjects import subject_folder
from tcd_fast.imaging.visit import Visit


def overlay(slab: Image, screening: Visit, simulated: bool) -> Nifti1Image:
    """`slab` laid over the input scan. `simulated` says that the run was trained on phantoms."""
    description = "tcd-fast uptake ratio" + "; model trained on simulated patients" * simulated
    return slab_image(slab, screening.affine, description)


def write_images(
    folder: Path,
    patient: Loaded,
    scenario: str,
    prediction: Prediction,
    settings: Settings,
    simulated: bool,
) -> None:
    stem, images = subject_folder(patient.request.subject), prediction.images
    if scenario:
        stem += f"_scenario-{scenario_label(scenario)}"
    if settings.months:
        stem += f"_month-{prediction.month}"
    named = {"expected": images.expected, "sd": images.sd}
    named |= {f"draw{number}": draw for number, draw in enumerate(images.draws, 1)}
    for name, slab in named.items():
        if slab is not None:
            path = folder / f"{stem}_desc-{name}_spect.nii.gz"
            overlay(slab, patient.latest, simulated).to_filename(path)
