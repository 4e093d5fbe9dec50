import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tcd_fast
from tcd_fast.doses.log import LeddLog, Medication
from tcd_fast.doses.rules import Rule, known_doses
from tcd_fast.errors import InputError

CASES = Path(__file__).parents[1] / "cases"
REFUSALS = {
    "800008": "row 16: .*Neupro",
    "810013": "row 23: stops before it starts",
    "810014": "row 24: .*'Study drug' is not a known drug.*--drugs",
}


def monthly_ledd(rows, first, rule="default"):
    return known_doses(Rule(rule).explain(rows, first))


@pytest.mark.parametrize(
    ("log", "subject", "case"),
    [
        (log, *case)
        for log, answers in [("ledd_log", "ledd_expected"), ("ledd_names", "ledd_names_expected")]
        for case in json.loads((CASES / f"{answers}.json").read_text()).items()
    ],
)
def test_cases(log, subject, case):
    arguments = CASES / f"{log}.csv", subject, case["start"]
    if case["default"] is None:
        with pytest.raises(InputError, match=f"{log}.csv, {REFUSALS[subject]}"):
            tcd_fast.monthly_ledd(*arguments)
    else:
        assert tcd_fast.monthly_ledd(*arguments) == pytest.approx(case["default"])
    if "ppmi" in case:
        assert tcd_fast.monthly_ledd(*arguments, rule="ppmi") == pytest.approx(case["ppmi"])


def doses(tmp_path, *rows, header="REC_ID,PATNO,LEDTRT,STARTDT,STOPDT,LEDD", rule="default"):
    (tmp_path / "log.csv").write_text("\n".join([header, *rows]))
    return tcd_fast.monthly_ledd(tmp_path / "log.csv", 7, "2015-01", rule=rule)


@pytest.mark.parametrize("rule", ["default", "ppmi"])
def test_the_older_log_counts_its_marked_rows(tmp_path, rule):
    rows = ["7,Levothyroxine,01/2010,,50,0", "7,Aspirin,,,,", "7,SINEMET,03/2015,,300,1"]
    header = "PATNO,CMTRT,STARTDT,STOPDT,LEDD,PD_MOTOR_MED"
    assert doses(tmp_path, *rows, header=header, rule=rule) == (0, 0, *[300] * 10)


def test_a_bad_row_matters_in_its_own_months_alone(tmp_path):
    rows = ["a,7,Sinemet,01/2014,,300", "b,7,Neupro,01/2016,,lots", "c,7,Requip,,12/2014,-5"]
    assert doses(tmp_path, *rows, "d,8,Sinemet,never,,") == (300,) * 12


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,7,Neupro,12/2015,,lots", "2015-12 is unknown: .*row 3, column ledd: 'lots'"),
        ("b,7,Requip,,,60", "row 3, column startdt"),
        ("b,7,Requip,01/9999,,60", "row 3, column startdt"),
        ("b,7,Requip,01/2015,soon,60", "row 3, column stopdt"),
        ("b,7,Requip,01/2015,,-60", "row 3, column ledd: -60 is negative"),
        ("b,7,Requip,01/2015,,60000", "row 3, column ledd: 60300 is not a dose"),
        ("b,7,Comtan,01/2015,,LD x 33", "row 3, column ledd: the factor"),
        ("b,7,Carbidopa 25/100,01/2015,,", "row 3: .*cannot be worked out"),
        ("b,7,Sinemet, extended,01/2015,,300", "row 3: has more cells"),
        ("b,7.0E+00,Requip,01/2015,,60", "row 3, column patno"),
        ("b,,Requip,01/2015,,60", "row 3, column patno"),
        ("a,7,Sinemet,01/2014,,450", "row 3: has the REC_ID of row 2"),
    ],
)
def test_an_unknown_dose_is_never_zero(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        doses(tmp_path, "a,7,Sinemet,01/2014,,300", row)


def test_the_wrong_log_and_an_absent_patient(tmp_path):
    with pytest.raises(InputError, match="the right file is LEDD_Concomitant"):
        doses(tmp_path, "7,Aspirin,01/2015,", header="PATNO,CMTRT,STARTDT,STOPDT")
    with pytest.raises(InputError, match="subject 7: has no row"):
        doses(tmp_path, "a,8,Sinemet,01/2014,,300")


@given(
    st.lists(st.tuples(*[st.integers(-2, 13)] * 2, st.integers(0, 900)), max_size=5), st.randoms()
)
def test_both_rules_against_a_sum_by_month(spans, random):
    names = random.sample(["Sinemet", "Requip", "Mirapex", "Azilect", "Neupro"], len(spans))
    rows = [Medication(name, *span) for name, span in zip(names, spans, strict=True)]
    plain = [sum(dose for a, b, dose in spans if a <= month <= b) for month in range(12)]
    assert list(monthly_ledd(rows, 0, "ppmi")) == plain
    rows = [row for row in rows if row.start <= row.stop]
    mended = monthly_ledd(rows, 0)
    assert mended == monthly_ledd(random.sample(rows, len(rows)), 0)
    for month, (dose, total) in enumerate(zip(mended, plain, strict=True)):
        stops, starts = ([s[2] for s in spans if s[0] < s[1] and s[i] == month] for i in (1, 0))
        assert dose == total - (sum(stops + starts) / 2 if stops and starts else 0)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"()+x×*.,-e 09٣²", "LD", "150", "0.33", "nan"])).map("".join))
def test_any_ledd_cell_gives_a_dose_or_a_message(tmp_path_factory, cell):
    rows = ["a,7,Sinemet,01/2014,,300", f'b,7,Other,01/2014,,"{cell}"']
    with suppress(InputError):
        assert 300 <= doses(tmp_path_factory.getbasetemp(), *rows)[0] <= 10_000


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
        ([SINEMET, Medication("Sinemet", 0, 0, 100)], 400),
        ([SINEMET, Medication("Study drug", -1, ledd=100)], 400),
        ([SINEMET, Medication("Entacapone", -1)], 399),
        ([SINEMET, Medication("Ongentys 50 mg", -1)], 450),
        ([Medication("Stalevo", -1, ledd=798)], 798),
        ([Medication("Stalevo", -1, ledd=600, tablets=600)], 798),
        ([SINEMET, ENTACAPONE, Medication("Stalevo", -1, ledd=798, tablets=600)], 1197),
        ([Medication("Stalevo", -1, ledd=600), Medication("Stalevo", -1, factor=0.33)], 798),
        ([Medication("Some tablet", -1, factor=0.33, own_levodopa=600)], 798),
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
    ("others", "month"),
    [
        (["06/20/2014"], 1),
        (["20/06/2014"], 5),
        (["01/03/2014", "01/04/2014"], 5),
        (["03/01/2014", "04/01/2014", "05/01/2014", "06/01/2014"], 1),
        (["06/20/2014", "20/06/2014"], None),
        (["06/2014"], None),
    ],
)
def test_the_logs_other_dates_say_which_number_is_the_month(tmp_path, others, month):
    rows = ["a,7,Sinemet,01/05/2015,,300", *(f",8,Sinemet,{day},,300" for day in others)]
    if month is None:
        with pytest.raises(InputError, match=r"row 2, column startdt: .*which number is the month"):
            doses(tmp_path, *rows)
    else:
        assert doses(tmp_path, *rows).index(300) + 1 == month
