"""A patient's forecast as NIfTI images."""

from pathlib import Path

from nibabel import Nifti1Image

from tcd_fast.data.grid import Image
from tcd_fast.data.nifti import slab_image
from tcd_fast.data.patients import scenario_label, subject_folder
from tcd_fast.forecast.batch import Result


def overlay(slab: Image, result: Result, simulated: bool) -> Nifti1Image:
    """`slab` laid over the input scan. `simulated` says that the run was trained on phantoms."""
    description = "tcd-fast uptake ratio" + "; model trained on simulated patients" * simulated
    return slab_image(slab, result.screening.affine, description)


def write_images(folder: Path, result: Result, simulated: bool) -> None:
    for scenario, outlook in result.outlooks.items():
        stem = subject_folder(result.request.subject)
        if scenario:
            stem += f"_scenario-{scenario_label(scenario)}"
        slabs = {"expected": outlook.slabs.expected, "sd": outlook.slabs.sd}
        slabs |= {f"draw{number}": draw for number, draw in enumerate(outlook.slabs.draws, 1)}
        for name, slab in slabs.items():
            if slab is not None:
                path = folder / f"{stem}_desc-{name}_spect.nii.gz"
                overlay(slab, result, simulated).to_filename(path)
