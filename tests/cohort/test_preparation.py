import shutil
import zipfile
from datetime import date, datetime

import numpy as np
import pydicom
import pytest

import tcd_fast
from tcd_fast.cohort.patients import read_patients
from tcd_fast.cohort.stored import Cohort
from tcd_fast.doses.course import column_names, row_doses
from tcd_fast.errors import InputError
from tcd_fast.formats.tables import read_table, write_table
from tcd_fast.simulator.download import LOG_FILE
from tests.support.scans import as_nifti, saved, write_series


def scans(folder, subject):
    return sorted((folder / f"PPMI/{subject}").rglob("*.dcm"))


def prepare(sources, out, **options):
    prepared = tcd_fast.prepare(sources, out, **options)
    return Cohort.load(out), prepared


def assert_same(found, wanted, atol=0):
    for patients in zip(found, wanted, strict=True):
        arrays = ((p.scans, p.weights, p.regions.masks, p.doses[:12]) for p in patients)
        for pair in zip(*arrays, strict=True):
            np.testing.assert_allclose(*pair, atol=atol)


def copy_patients(download, folder, count):
    for subject in range(900001, 900001 + count):
        shutil.copytree(download / f"PPMI/{subject}", folder / f"PPMI/{subject}")
    shutil.copy(download / LOG_FILE, folder)
    return folder


def add_scan(folder, subject, day, source, description="Reconstructed_DaTSCAN"):
    target = folder / f"PPMI/{subject}/{description}/{day}_09_00_00.0/I99999999/scan.dcm"
    target.parent.mkdir(parents=True)
    return shutil.copy(source, target)


def test_a_download_gives_everyone_with_their_true_doses(download, cohort):
    truth = [row_doses(row) for row in read_patients(download / "truth.csv", [])]
    np.testing.assert_allclose([p.doses[:12] for p in cohort.patients], truth, rtol=1e-6)
    assert cohort.manifest.simulated
    assert all(350 <= member.interval_days < 430 for member in cohort.manifest.members)


def test_a_table_of_nifti_pairs_gives_the_same_arrays(download, cohort, tmp_path):
    pair = [saved(as_nifti(p), tmp_path / f"{p.stem}.nii").name for p in scans(download, 900001)]
    rows = [
        ["a", *pair, *cohort.patients[0].doses[:12]],
        ["b", pair[0], "absent.nii", *[0] * 12],
        ["c", pair[0], pair[0], *[0] * 12],
    ]
    write_table(
        tmp_path / "pairs.csv", ["subject", "screening", "followup", *column_names(12)], rows
    )
    made, prepared = prepare([tmp_path / "pairs.csv"], tmp_path / "cohort")
    assert_same(made.patients, cohort.patients[:1])
    assert not made.manifest.simulated
    assert "absent.nii: no such file" in prepared.left_out[0].reason
    assert "same image" in prepared.left_out[1].reason


def test_who_is_left_out_and_why(download, cohort, tmp_path):
    folder = copy_patients(download, tmp_path / "download", 6)
    lines = (download / LOG_FILE).read_text().splitlines()
    lines = [line for line in lines if ",900002," not in line]
    lines.append("X,900003,ED,LEDDLOG,Neupro,,,,,,01/2000,,,,")
    (folder / LOG_FILE).write_text("\n".join(lines))
    first, second = scans(folder, 900001)
    add_scan(folder, 900001, "2020-01-01", second)
    add_scan(folder, 900001, "2001-01-01", second, "DaTSCAN")
    projections = pydicom.dcmread(second)
    projections.ImageType = ["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"]
    projections.save_as(add_scan(folder, 900001, "2009-01-01", second))
    add_scan(folder, "PHANTOM7", "2012-01-01", first)
    scans(folder, 900004)[1].unlink()
    scans(folder, 900005)[0].write_bytes(b"")
    add_scan(folder, 900006, "9999-01-01", first)

    made, prepared = prepare([folder], tmp_path / "cohort")
    counts = [count for count, _ in prepared.funnel]
    assert counts == [16, -1, -1, -1, -1, -10, 2, 7, -1, -2, -2, -1, 1]
    assert len(read_table(tmp_path / "cohort/scans.csv", ["scan", "use"])) == 16
    assert_same(made.patients, cohort.patients[:1])
    rows = read_table(tmp_path / "cohort/excluded.csv", ["reason"])
    reasons = {row.text("subject"): row.text("reason") for row in rows}
    causes = [
        "no row",
        "Neupro",
        "no scan after the screening",
        "neither DICOM",
        "masked",
        "phantom",
    ]
    for subject, cause in zip(sorted(reasons), causes, strict=True):
        assert cause in reasons[subject]
    made, _ = prepare([folder], tmp_path / "untreated", keep_untreated=True)
    assert not made.patients[1].doses[:12].any()


def test_zips_split_nested_and_repeated_give_the_same_cohort(download, cohort, tmp_path):
    folder = copy_patients(download, tmp_path / "download", 4)
    first, *others = sorted(folder.rglob("*.dcm"))
    series = write_series(first, tmp_path / "series")
    with zipfile.ZipFile(tmp_path / "inner.zip", "w") as inner:
        for path in others[::2]:
            inner.write(path, f"PPMI/{path.relative_to(folder).with_suffix('')}".replace("/", "\\"))
    (tmp_path / "zips").mkdir()
    with zipfile.ZipFile(
        tmp_path / "zips/a.ZIP", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as outer:
        outer.write(tmp_path / "inner.zip", "more/inner.zip")
        outer.write(folder / LOG_FILE, "LEDD_Concomitant_Medication_Log_02Jan2027.csv")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as second:
        for path in [*others[1::2], others[0]]:
            second.write(path, path.relative_to(folder))
            second.writestr(f"__MACOSX/{path.relative_to(folder)}", "")
            second.writestr(f"{path.parent.relative_to(folder)}/scan.xml", "<project/>")
        for path in series.iterdir():
            second.write(path, first.parent.relative_to(folder) / path.name)
    made, prepared = prepare([tmp_path / "zips", tmp_path / "b.zip"], tmp_path / "cohort")
    assert prepared.funnel[:3] == [
        (9, "scans found"),
        (-1, "a repeat or a copy"),
        (8, "scans used"),
    ]
    assert_same(made.patients, cohort.patients[:4], atol=5e-3)
    (row,) = read_table(tmp_path / "cohort/test.csv", ["scan"])
    assert tcd_fast.inspect_scan(row.path("scan")).striatum > 0.3


@pytest.mark.parametrize(
    ("header", "visits"),
    [
        ("Image Data ID,Subject,Group,Visit,Acq Date", ["SC", "V04"]),
        ("Image ID,Subject ID,Research Group,Visit,Study Date", ["Screening", "Month 12"]),
    ],
)
def test_the_collection_selects_a_group_and_unmasks_dates(
    download, cohort, header, visits, tmp_path
):
    folder, lines = copy_patients(download, tmp_path / "download", 3), [header]
    for subject, group in [(900001, "PD"), (900002, "Control"), (900003, "PD")]:
        for visit, path in zip(visits, scans(folder, subject), strict=True):
            year, month, day = map(int, path.parents[1].name[:10].split("-"))
            visit = visits[1] if subject == 900003 else visit
            lines.append(f"{path.parent.name},{subject},{group},{visit},{month}/{day}/{year}")
            path.parents[1].rename(path.parents[2] / f"9999-01-01_{day}_{year}")
    (tmp_path / "list.csv").write_text("\n".join(lines))
    options = {"collection": tmp_path / "list.csv", "groups": "pd"}
    made, prepared = prepare(folder, tmp_path / "cohort", **options)
    assert made.manifest.members[0].interval_days == cohort.manifest.members[0].interval_days
    assert_same(made.patients, cohort.patients[:1])
    control, late = (patient.reason for patient in prepared.left_out)
    assert "group Control" in control and "no screening scan" in late
    with pytest.raises(InputError, match="no group 'swedd', only Control, PD"):
        prepare(folder, tmp_path / "other", **options | {"groups": ["SWEDD"]})


def test_every_visit_is_kept_with_its_interval_and_its_covariates(study):
    cohort, download = Cohort.load(study / "cohort"), study / "download"
    people = read_table(download / "Demographics.csv", ["patno"])
    for member, patient, person in zip(
        cohort.manifest.members, cohort.patients, people, strict=True
    ):
        days = [date.fromisoformat(p.parents[1].name[:10]) for p in scans(download, member.subject)]
        assert member.days == [(day - days[0]).days for day in days] and len(patient) == 4
        assert np.isfinite(patient.doses[: patient.now]).all()
        born = datetime.strptime(person.text("birthdt"), "%m/%Y").date()
        assert patient.covariates["age"] == pytest.approx((days[0] - born).days / 365.25, abs=0.1)
        assert patient.covariates["sex"] == "FM"[int(person.text("sex"))]
    assert cohort.patients[1].covariates.items() > {("updrs_iii", 21), ("site", "B")}


def test_dated_pairs_and_dated_scans_give_the_downloads_history(study, tmp_path):
    wanted, paths = Cohort.load(study / "cohort").patients[0], scans(study / "download", 1_100_001)
    days = [path.parents[1].name[:10] for path in paths]
    doses = [wanted.doses[round(month) :][:30] for month in wanted.months]
    tables = {
        ("screening", "followup", "screening_date", "followup_date"): [
            ["a", *paths[n : n + 2], *days[n : n + 2], *doses[n]] for n in (2, 0, 1)
        ],
        ("scan", "date"): [["a", paths[n], days[n], *doses[n]] for n in (3, 1, 0, 2)],
    }
    for columns, rows in tables.items():
        write_table(
            table := tmp_path / f"{columns[0]}.csv", ["subject", *columns, *column_names(30)], rows
        )
        (made,) = prepare(table, tmp_path / columns[0])[0].patients
        assert_same([made], [wanted])
        np.testing.assert_array_equal(made.months, wanted.months)
        np.testing.assert_allclose(made.doses[: made.now], wanted.doses[: made.now])
