import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcd_fast.data.ledd import monthly_ledd
from tcd_fast.data.ledd_log import LeddLog, Medication
from tcd_fast.data.months import parse_month
from tcd_fast.errors import InputError

CASES = Path(__file__).parents[1] / "cases"


@pytest.mark.parametrize(
    ("subject", "case"), json.loads((CASES / "ledd_expected.json").read_text()).items()
)
def test_cases(subject, case):
    arguments = LeddLog(CASES / "ledd_log.csv").medications(subject), parse_month(case["start"])
    if case["default"] is None:
        with pytest.raises(InputError, match=r"ledd_log.csv, row 16: .*Neupro"):
            monthly_ledd(*arguments)
    else:
        assert monthly_ledd(*arguments) == pytest.approx(case["default"])


@pytest.mark.parametrize("patno", ["3000", "03000", "3000.0", "3,000", "3.000", "3\u00a0000"])
def test_a_patient_number_as_a_spreadsheet_shows_it(patno, tmp_path):
    text = f"PATNO;CMTRT;STARTDT;STOPDT;LEDD\n{patno};Sinemet;01/2015;;1\u00a0200,5"
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    assert [row.ledd for row in LeddLog(tmp_path / "log.csv").medications("3000")] == [1200.5]


SINEMET = Medication("Sinemet", -5, ledd=300, record="a")
ENTACAPONE = Medication("Entacapone", -5, factor=0.33)


@pytest.mark.parametrize(
    ("rows", "dose"),
    [
        ([SINEMET, SINEMET], 300),
        ([SINEMET, ENTACAPONE, Medication("Comtan", -1, factor=0.33)], 399),
        ([SINEMET, ENTACAPONE, Medication("Carbidopa 25 mg", -1)], 399),
        ([Medication("Duopa", -1, ledd=1000), ENTACAPONE], 1330),
        ([SINEMET, Medication("Ropinirole", 0, 0, 60)], 360),
        ([SINEMET, Medication("Ropinirole", -3, 0, 60)], 360),
        ([SINEMET, Medication("Ropinirole", 0, -1, 60)], 300),
        ([SINEMET, Medication("Artane", -1, ledd=50)], 300),
        ([SINEMET, Medication("Unknown", 12)], 300),
    ],
)
def test_first_month(rows, dose):
    assert monthly_ledd(rows, 0)[0] == pytest.approx(dose)


@given(st.integers(-3, 14), st.integers(0, 2000))
def test_writing_one_regimen_as_two_rows_changes_nothing(month, dose):
    rows = [Medication("Levodopa", -9, month, dose), Medication("Levodopa", month, None, dose)]
    assert monthly_ledd([*rows, ENTACAPONE], 0) == pytest.approx([1.33 * dose] * 12)


@pytest.mark.parametrize(
    "text",
    ["04/2015", "4/2015", "2015-04", "Apr-15", "4/1/2015", "01.04.2015", "2015-04-01 00:00:00"],
)
def test_months(text):
    assert parse_month(text) == 2015 * 12 + 3


@pytest.mark.parametrize("text", ["", "13/2015", "04/05/2015", "2015", "0/0/2015", "15-Apr"])
def test_unclear_months_are_refused(text):
    with pytest.raises(InputError, match="month"):
        parse_month(text)
