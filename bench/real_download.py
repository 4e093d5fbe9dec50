"""A PPMI-shaped download made from real heads: `python -m bench.real_download OUT HEAD.nii.gz...`.

Each patient is a head, mirrored or not and bent at random, on one of three cameras. Two cameras
give DICOM on PPMI's grid, and the third NIfTI as the head lay. Visits, doses and rates of decline
are the simulator's. `DaTScan_SBR_Analysis.csv` has the ratios through each patient's own masks.
"""

from pathlib import Path

import numpy as np
import typer

from tcd_fast.choices import DoseTiming
from tcd_fast.formats.tables import write_table
from tcd_fast.runtime.threads import map_ahead
from tcd_fast.simulator import download
from tcd_fast.simulator.patient import Study, draw_patient
from tests.support.phantoms import CAMERAS, LABELS, PPMI, Patient

EVENTS = ("SC", "V04", "V06", "V10")


def draw_subject(subject, heads, study=download.DEFAULT_STUDY):
    """The patient's head and camera, their course, and a function that scans them at a visit."""
    rng = np.random.default_rng(subject)
    patient, course = Patient.draw(rng, heads), draw_patient(rng, study)

    def scan(visit, rng):
        kept = (course.binding[visit] / course.binding[0]).reshape(2, 4)[:, [0, 2, 3]]
        space = None if patient.camera == CAMERAS[0] else PPMI
        return patient.scan(rng, space, kept * rng.lognormal(0, 0.03))

    return patient, course, scan


def main(
    out: Path,
    heads: list[Path],
    patients: int = 212,
    first: int = 700_001,
    dose_effect: float = 1,
    dose_timing: DoseTiming = DoseTiming.cumulative,
    doses_follow_severity: bool = False,
):
    study = Study(
        dose_effect=dose_effect,
        dose_timing=dose_timing,
        doses_follow_severity=doses_follow_severity,
    )

    def write(subject):
        (patient, course, scan), rows = draw_subject(subject, heads, study), []
        for visit, day in enumerate(course.days):
            image, ratios = scan(visit, np.random.default_rng([subject, 1, visit]))
            if patient.camera == CAMERAS[0]:
                folder = out / f"PPMI/{subject}/Reconstructed_DaTSCAN/{day}/I{subject}{visit}"
                folder.mkdir(parents=True)
                image.set_data_dtype(np.int16)
                image.to_filename(folder / "scan.nii")
            else:
                counts = 500 * image.get_fdata()[:, ::-1].T
                download.write_scan(out, subject, 10 * subject + visit, day, counts)
            rows.append([subject, EVENTS[visit], f"{day:%m/%Y}", *ratios.round(4)])
        return rows, course

    subjects = range(first, first + patients)
    ratios, courses = zip(*map_ahead(write, subjects), strict=True)
    columns = [f"DATSCAN_{name[: name.index('_') + 2].upper()}" for name in LABELS]
    header = ["PATNO", "EVENT_ID", "DATSCAN_DATE", *columns]
    write_table(out / "DaTScan_SBR_Analysis.csv", header, (r for rows in ratios for r in rows))
    download.write_study_tables(out, dict(zip(subjects, courses, strict=True)))


if __name__ == "__main__":
    typer.run(main)
