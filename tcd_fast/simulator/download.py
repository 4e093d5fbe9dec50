"""Writes simulated patients in the layout of a PPMI download."""

import math
from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import ExplicitVRLittleEndian, NuclearMedicineImageStorage, generate_uid

from tcd_fast.choices import MAX_SUBJECTS
from tcd_fast.doses.course import MONTHS, column_names
from tcd_fast.doses.log import Medication
from tcd_fast.errors import InputError
from tcd_fast.formats import dicom, grid
from tcd_fast.formats.dicom_header import SIMULATOR
from tcd_fast.formats.tables import write_table
from tcd_fast.runtime.capacity import require_disk
from tcd_fast.runtime.threads import map_ahead
from tcd_fast.simulator.camera import Setting, acquire, draw_setting
from tcd_fast.simulator.patient import Patient, Study, draw_patient
from tcd_fast.store.folders import staged

FIRST_SUBJECT = 900_001
MAX_DOSE_EFFECT = 10
MIN_GAP = 3  # Months between planned visits. A late one then still comes before the next.
DEFAULT_STUDY = Study()
SCAN_BYTES = 1_810_000
LOG_FILE = "LEDD_Concomitant_Medication_Log.csv"
LOG_COLUMNS = (
    *("REC_ID", "PATNO", "EVENT_ID", "PAG_NAME", "LEDTRT", "TOTDDA", "LEDDSTRMG", "LEDDOSSTR"),
    *("LEDDOSE", "LEDDOSFRQ", "STARTDT", "STOPDT", "LEDD", "ORIG_ENTRY", "LAST_UPDATE"),
)
REGIONS = ("caudate_left", "putamen_left", "caudate_right", "putamen_right")


def simulate(
    out: Path,
    subjects: int,
    *,
    seed: int = 0,
    study: Study = DEFAULT_STUDY,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Write `PPMI/`, the study tables and the truth. Each seed has its own subject numbers."""
    if not math.fabs(study.dose_effect) <= MAX_DOSE_EFFECT:
        raise InputError(f"--dose-effect must be from -{MAX_DOSE_EFFECT} to {MAX_DOSE_EFFECT}")
    if not 0 <= study.dropout <= 1:
        raise InputError("--dropout must be from 0 to 1")
    if min(np.diff([0, *study.visits])) < MIN_GAP:
        raise InputError(f"--visits must be at least {MIN_GAP} months apart, and after screening")
    first = FIRST_SUBJECT + seed * (MAX_SUBJECTS + 1)

    def scan_patient(subject: int) -> Patient:
        patient, setting, rng = draw_subject(subject, study)
        for visit, (day, binding) in enumerate(zip(patient.days, patient.binding, strict=True)):
            counts = acquire(setting, binding, rng) * rng.uniform(300, 900)
            write_scan(staging, subject, 100 * subject + visit, day, counts)
        return patient

    with staged(out, last=LOG_FILE) as staging:
        scans = subjects * (1 + len(study.visits))
        require_disk(staging, SCAN_BYTES * scans, "ask for fewer subjects")
        patients: dict[int, Patient] = {}
        for patient in map_ahead(scan_patient, range(first, first + subjects)):
            patients[first + len(patients)] = patient
            on_progress(len(patients), subjects)
        write_study_tables(staging, patients)
        _write_truth(staging, patients)


def write_study_tables(out: Path, patients: Mapping[int, Patient]) -> None:
    log = (
        log_row(subject, index, medication)
        for subject, patient in patients.items()
        for index, medication in enumerate(patient.medications)
    )
    write_table(out / LOG_FILE, LOG_COLUMNS, log)
    people = ([subject, int(not p.female), f"{p.born:%m/%Y}"] for subject, p in patients.items())
    write_table(out / "Demographics.csv", ["PATNO", "SEX", "BIRTHDT"], people)


def _write_truth(out: Path, patients: Mapping[int, Patient]) -> None:
    first_year, visits = [], []
    for subject, patient in patients.items():
        before, *later = (binding.mean(-1).ravel() for binding in patient.binding)
        changes = (np.array(later) / before - 1).round(4)
        first_year.append([subject, *patient.doses[:MONTHS], *changes[0]])
        visits += [[subject, day, *row] for day, row in zip(patient.days[1:], changes, strict=True)]
    columns = [f"change_{region}" for region in REGIONS]
    write_table(out / "truth.csv", ["subject", *column_names(MONTHS), *columns], first_year)
    write_table(out / "truth_visits.csv", ["subject", "date", *columns], visits)


def draw_subject(
    subject: int, study: Study = DEFAULT_STUDY
) -> tuple[Patient, Setting, np.random.Generator]:
    """A subject number decides the patient, the camera and, through the generator, the scans."""
    course, scans = np.random.default_rng(subject).spawn(2)
    return draw_patient(course, study), draw_setting(scans), scans


def log_row(subject: int, index: int, medication: Medication) -> list[object]:
    def month(value: int | None) -> str:
        return "" if value is None else f"{value % 12 + 1:02}/{value // 12}"

    cells = {
        "REC_ID": f"SIM{subject}-{index}",
        "PATNO": subject,
        "EVENT_ID": "ED",
        "PAG_NAME": "LEDDLOG",
        "LEDTRT": medication.name,
        "STARTDT": month(medication.start),
        "STOPDT": month(medication.stop),
        "LEDD": f"LD x {medication.factor}" if medication.factor else medication.ledd,
    }
    return [cells.get(column, "") for column in LOG_COLUMNS]


def write_scan(out: Path, subject: int, image_id: int, day: date, counts: grid.Image) -> None:
    """Multi-frame NM, with its geometry where that format keeps it: in the detector sequence."""
    detector = pydicom.Dataset()
    detector.ImageOrientationPatient = dicom.AXIAL
    origin = grid.centred_affine(grid.AXES, grid.SHAPE)[:3, 3]
    detector.ImagePositionPatient = (dicom.LPS_TO_RAS @ origin).tolist()

    scan = pydicom.Dataset()
    scan.file_meta = pydicom.dataset.FileMetaDataset()
    scan.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    scan.SOPClassUID = NuclearMedicineImageStorage
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        setattr(scan, keyword, generate_uid(entropy_srcs=[f"{keyword} {image_id}"]))
    scan.Modality = "NM"
    scan.ImageType = ["DERIVED", "PRIMARY", "RECON TOMO", "EMISSION"]
    scan.Manufacturer = SIMULATOR
    scan.SeriesDescription = "Reconstructed DaTSCAN (simulated)"
    scan.PatientID = str(subject)
    scan.StudyDate = f"{day:%Y%m%d}"
    scan.PixelSpacing = [grid.VOXEL_MM] * 2
    scan.SliceThickness = scan.SpacingBetweenSlices = grid.VOXEL_MM
    scan.DetectorInformationSequence = [detector]
    scan.NumberOfSlices = len(counts)
    scan.SliceVector = list(range(1, len(counts) + 1))
    scan.FrameIncrementPointer = pydicom.tag.Tag("SliceVector")
    pixels = counts.round().clip(max=2**16 - 1).astype(np.uint16)
    scan.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)

    folder = out / f"PPMI/{subject}/Reconstructed_DaTSCAN/{day}_12_00_00.0/I{image_id}"
    folder.mkdir(parents=True)
    stamp = f"Br_{day:%Y%m%d}120000000_1_S{image_id}_I{image_id}"
    name = f"PPMI_{subject}_NM_Reconstructed_DaTSCAN_{stamp}.dcm"
    scan.save_as(folder / name, enforce_file_format=True)
