import numpy as np
import pytest

from tcd_fast.api.orders import read_order


def read(folder, *lines):
    (folder / "t.csv").write_text("\n".join(lines))
    return read_order(batch=folder / "t.csv").patients.requests(["age", "sex"])[0]


def test_dated_rows_are_a_history_whose_doses_count_from_each_row(tmp_path):
    (request,) = read(
        tmp_path,
        "subject,scan,date,age,sex,ledd_1,ledd_2,ledd_3",
        "a,late.nii,2015-05-01,60.25,F,400,,600",
        "a,early.nii,2015-01-01,,,100,200,300",
    )
    assert {day: path.name for day, path in request.scans.items()} == {
        0: "early.nii",
        120: "late.nii",
    }
    np.testing.assert_array_equal(request.past_doses, [100, 200, 300, np.nan])
    np.testing.assert_array_equal(request.regimens[""][:4], [400, np.nan, 600, np.nan])
    assert request.covariates == {"age": pytest.approx(60.25 - 4 / 12), "sex": "F"}


def test_one_dose_holds_until_the_next_scan_and_none_is_unknown(tmp_path):
    (request,) = read(
        tmp_path, "subject,scan,date,ledd", "a,1.nii,01/2015,100", "a,2.nii,01/2016,300"
    )
    assert request.past_doses == (100,) * 12 and request.regimens[""][:60] == (300,) * 60
    (request,) = read(tmp_path, "subject,scan", "a,1.nii")
    assert np.isnan(request.regimens[""]).all()


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (
            ["a,1.nii,2015-01-01,F", "a,2.nii,2015-01-01,F"],
            "row 3: has the subject and date of row 2",
        ),
        (["a,1.nii,2015-01-01,F", "a,2.nii,,F"], "row 3, column date: is empty"),
        (["a,1.nii,2015-01-01,F", "a,2.nii,2016-01-01,M"], "row 3, column sex: differs"),
        (["a,1.nii,1995-01-01,F", "a,2.nii,2016-01-01,F"], "within 180 months"),
        (["a,1.nii,2015-01-01,F", "a,2.nii,soon,F"], "row 3, column date"),
    ],
)
def test_a_bad_history_costs_that_patient_alone(tmp_path, rows, reason):
    bad, good = read(tmp_path, "subject,scan,date,sex", *rows, "b,3.nii,2015-01-01,M")
    assert reason in bad.reason and good.covariates == {"sex": "M"}
