import json
import shutil

import nibabel as nib
import numpy as np
import pytest

import tcd_fast
from tcd_fast import InputError
from tcd_fast.formats.tables import read_table, write_table
from tcd_fast.imaging.names import REGIONS
from tests.support.scans import as_nifti, on_a_scanner, saved, write_series

ARCHIVED = ["DATSCAN_CAUDATE_L", "DATSCAN_CAUDATE_R", "DATSCAN_PUTAMEN_L", "DATSCAN_PUTAMEN_R"]
XING = [f"{name.removeprefix('DATSCAN_')}_REF_CWM" for name in ARCHIVED]


@pytest.fixture(scope="module")
def measured(download, tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    return folder, tcd_fast.measure(download, folder).scans


def four(row):
    return [row.ratios[name] for name in REGIONS]


def test_a_scan_has_one_value_wherever_it_is_shown(measured, cohort, model):
    folder, rows = measured
    table = read_table(folder / "ratios.csv", ["subject", "date", "scan", "flags", "error"])
    assert len(table) == 28 and [row.text("date") for row in table] == [r.date for r in rows]
    for index, patient in enumerate(cohort.patients):
        written = [
            [row.number(name, grouped=False) for name in REGIONS] for row in table[2 * index :][:2]
        ]
        np.testing.assert_allclose(patient.regions.ratios(patient.cores)[:, :4], written, atol=3e-4)
    first, later = rows[:2]
    assert later.baseline == first.baseline == str(first.scan)
    copies = [as_nifti(row.scan) for row in (first, later)]
    for found in (
        tcd_fast.inspect_scan(later.scan),
        tcd_fast.inspect_scan(later.scan.parent),
        tcd_fast.inspect_scan(copies[1], baseline=copies[0]),
    ):
        assert list(found.sbr.values()) == pytest.approx(four(later), abs=1e-4)
    forecast = model.forecast(later.scan, 300, draws=0)
    assert forecast.ratios["striatum"].screening == pytest.approx(
        later.ratios["striatum"], abs=1e-4
    )


def test_a_first_scan_is_measured_as_if_no_later_one_existed(measured):
    first = measured[1][0]
    alone = tcd_fast.inspect_scan(as_nifti(first.scan))
    assert list(alone.sbr.values()) == pytest.approx(four(first), abs=1e-4)


def test_the_further_measures(measured):
    gaps = []
    for ratios in (row.ratios for row in measured[1]):
        for side in ("left", "right"):
            front, back = (ratios[f"putamen_{part}_{side}"] for part in ("anterior", "posterior"))
            putamen, caudate = ratios[f"putamen_{side}"], ratios[f"caudate_{side}"]
            gaps.append(front - back)
            assert (front + back) / 2 == pytest.approx(putamen, abs=2e-4)
            assert ratios[f"putamen_caudate_ratio_{side}"] == pytest.approx(
                putamen / caudate, abs=1e-3
            )
    assert np.mean(gaps) > 0.2 and min(gaps) > -0.05  # The back loses its binding first.


@pytest.mark.parametrize("axes", ["LPS", "IRA"])
def test_regions_lie_on_the_scans_own_grid(scan_path, axes, tmp_path):
    image, _ = on_a_scanner(as_nifti(scan_path), [15, 4, -9], np.zeros(3), (90, 96, 70), 2.5)
    codes = nib.orientations.axcodes2ornt
    image = image.as_reoriented(nib.orientations.ornt_transform(codes("LPS"), codes(axes)))
    (row,) = tcd_fast.measure(saved(image, tmp_path / "a.nii"), tmp_path / "out").scans
    regions, reference = (
        nib.load(tmp_path / f"out/sub-a/sub-a_scan-1_desc-{name}.nii.gz")
        for name in ("regions_dseg", "reference_mask")
    )
    assert regions.shape == image.shape and regions.get_filename().endswith(row.regions)
    np.testing.assert_allclose(regions.affine, image.affine, atol=1e-4)
    values, labels = image.get_fdata(), regions.get_fdata()
    level = values[reference.get_fdata() == 1].mean()
    assert [values[labels == n].mean() / level - 1 for n in (1, 2, 3, 4)] == pytest.approx(
        four(row), rel=0.1
    )
    right = [
        nib.affines.apply_affine(image.affine, np.argwhere(labels == n)).mean(0)[0]
        for n in (3, 1, 2, 4)
    ]
    assert right == sorted(right)


def test_a_table_is_taken_by_date_and_its_bad_rows_cost_nothing(measured, tmp_path):
    first, later, stranger = measured[1][:3]
    for name, row in {"first": first, "later": later, "stranger": stranger}.items():
        shutil.copy(row.scan, tmp_path / name)
    rows = [
        ["=a", "later", "3/25/2016"],
        ["=a", "absent", "1/20/2014"],
        ["=a", "stranger", "3/25/2017"],
        ["=a", "first", "3/20/2015"],
        ["", "first", ""],
    ]
    write_table(tmp_path / "scans.csv", ["PATNO", "Scan", "Date"], rows)
    absent, one, two, other, nameless = tcd_fast.measure(
        tmp_path / "scans.csv", tmp_path / "out"
    ).scans
    assert (one.date, one.ratios, two.ratios) == ("2015-03-20", first.ratios, later.ratios)
    assert "no such file" in absent.error and "row 6, column subject" in nameless.error
    assert "another patient's" in other.flags[0]
    assert "\n'=a,2015-03-20," in (tmp_path / "out/ratios.csv").read_text()

    write_table(
        tmp_path / "pairs.csv", ["subject", "screening", "followup"], [["a", "first", "later"]]
    )
    assert (
        tcd_fast.measure(tmp_path / "pairs.csv", tmp_path / "pairs").scans[1].ratios == later.ratios
    )
    write_table(tmp_path / "days.csv", ["subject", "scan", "date"], [["a", "first", "03/04/2015"]])
    with pytest.raises(InputError, match="'03/04/2015' does not say which number is the month"):
        tcd_fast.measure(tmp_path / "days.csv", tmp_path / "days")


def test_a_folder_gives_a_row_for_each_file_or_series(measured, tmp_path):
    first, folder = measured[1][0], tmp_path / "in"
    for name in ("x", "y"):
        (folder / name).mkdir(parents=True)
        saved(as_nifti(first.scan), folder / name / "scan.nii")
    write_series(first.scan, folder / "series")
    (folder / "notes.pdf").write_text("not a scan")
    rows = tcd_fast.measure([folder, folder], tmp_path / "out").scans
    assert [row.subject for row in rows] == ["series", "scan", "scan"]
    assert len({row.regions for row in rows}) == 3
    for row in rows:
        assert four(row) == pytest.approx(four(first), abs=2e-3)


def test_flags_follow_a_scan_wherever_it_is_used(download, model, tmp_path):
    folder = shutil.copytree(download / "PPMI/900003", tmp_path / "in/PPMI/900003").parents[1]
    later = max(folder.rglob("*.dcm"))
    image = as_nifti(later)
    later.unlink()
    later = saved(nib.Nifti1Image(image.get_fdata()[::-1], image.affine), later.with_suffix(".nii"))
    (flag,) = tcd_fast.inspect_scan(later).flags
    assert "mirrored" in flag and model.forecast(later, 300, draws=0).flags[0] == flag
    assert tcd_fast.measure(folder, tmp_path / "ratios").scans[1].flags == [flag]

    write_table(
        tmp_path / "pairs.csv",
        ["subject", "screening", "followup", "ledd"],
        [["new", min(download.glob("PPMI/900003/*/*/*")), later, 0]],
    )
    (member,) = tcd_fast.prepare(tmp_path / "pairs.csv", tmp_path / "cohort").members
    assert (
        member.flags == [f"Follow-up: {flag}"]
        and flag in (tmp_path / "cohort/quality.html").read_text()
    )
    unseen = model.run.manifest.model_copy(update={"identities": {}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(model.run), "manifest", unseen)
        metrics = tcd_fast.evaluate(
            model, tmp_path / "cohort", tmp_path / "scores", all_unseen=True
        )
    assert metrics.flags == {"new": member.flags}
    assert flag in (tmp_path / "scores/sub-new_report.html").read_text()


@pytest.mark.parametrize(
    ("columns", "swap", "sides"), [(ARCHIVED, False, "match"), (XING, True, "swapped")]
)
def test_either_of_ppmis_tables_is_compared(measured, columns, swap, sides, tmp_path):
    rows, order = measured[1][:16:2], [1, 0, 3, 2] if swap else [0, 1, 2, 3]
    lines = [
        [
            row.subject,
            f"{row.date[5:7]}/{row.date[:4]}",
            "Yes",
            "",
            *(0.1 + 2 * np.array(four(row))[order]).round(3),
        ]
        for row in rows
    ]
    subject, date = lines[0][:2]
    decoys = [
        [subject, date, "No", ""],
        [subject, date, "Yes", "99mTc-TRODAT-1"],
        [subject, "01/2030", "Yes", ""],
    ]
    header = ["PATNO", "DATSCAN_DATE", "DATSCAN_ANALYZED", "DATSCAN_LIGAND", *columns]
    write_table(tmp_path / "sbr.csv", header, [*([*decoy, 9, 8, 7, 6] for decoy in decoys), *lines])
    write_table(tmp_path / "scans.csv", ["subject", "scan"], [[r.subject, r.scan] for r in rows])
    agreement = tcd_fast.measure(
        tmp_path / "scans.csv", tmp_path / "out", compare=tmp_path / "sbr.csv"
    ).agreement
    assert (agreement.scans, agreement.sides) == (8, sides)
    line = agreement.measures["striatum"]
    assert (line.correlation, line.slope, line.intercept) == pytest.approx((1, 2, 0.1), abs=3e-3)
    assert json.loads((tmp_path / "out/agreement.json").read_text())["sides"] == sides
    assert len(read_table(tmp_path / "out/comparison.csv", ["caudate_left_table"])) == 8


@pytest.mark.parametrize(
    ("columns", "cause"),
    [(ARCHIVED + XING, "must not be pooled"), (["SBR"], "not one of PPMI's"), (XING, "no row for")],
)
def test_a_table_that_cannot_be_compared_is_refused_first(download, columns, cause, tmp_path):
    row = [3001, "01/2015", *[1] * len(columns)]
    write_table(tmp_path / "sbr.csv", ["PATNO", "DATSCAN_DATE", *columns], [row])
    with pytest.raises(InputError, match=cause):
        tcd_fast.measure(download, tmp_path / "out", compare=tmp_path / "sbr.csv")
    assert not (tmp_path / "out").exists()
