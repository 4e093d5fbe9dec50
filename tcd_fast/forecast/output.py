"""A patient's forecast as NIfTI files."""

from pathlib import Path

from tcd_fast.data.nifti import write_nifti
from tcd_fast.data.patients import subject_folder
from tcd_fast.forecast.batch import Result


def write_images(out: Path, result: Result, simulated: bool) -> Path:
    """Returns the patient's folder. `simulated` says that the run was trained on phantoms."""
    folder = out / subject_folder(result.request.subject)
    folder.mkdir()
    draws = result.forecast.draws
    images = {"expected": result.forecast.expected}
    images |= {f"draw{number}": draw for number, draw in enumerate(draws, 1)}
    if len(draws) > 1:
        images["sd"] = draws.std(0, ddof=1)
    description = "tcd-fast forecast, uptake ratio" + "; trained on simulated patients" * simulated
    for name, image in images.items():
        path = folder / f"{folder.name}_desc-{name}_spect.nii.gz"
        write_nifti(path, image, result.screening.affine, description)
    return folder
