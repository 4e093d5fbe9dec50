import pytest

from tcd_fast.cohort.covariates import CovariateTable
from tcd_fast.errors import InputError


def table(folder, text):
    (folder / "t.csv").write_text(text)
    return CovariateTable(folder / "t.csv")


def test_numbers_words_and_blanks(tmp_path):
    found = table(tmp_path, "PATNO;Sex;UPDRS III;Site;empty\n007;female;21,5;a;\n8;M;NA;B;")
    assert found.of("7") == {"sex": "F", "updrs_iii": 21.5, "site": "A"}
    assert found.of("8") == {"sex": "M", "site": "B"} and found.of("9") is None
    assert found.notes[0].endswith(": empty")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject,score\n1,3\n2,three", "row 3, column score: 'three' is not a number"),
        ("subject,score\n1,3\n1,4", "row 3: repeats subject '1' with other values"),
        ("subject,sex\n1,0", "row 2, column sex: '0' is not F or M"),
        ("subject,age\n1,1950", "row 2, column age: 1950 is not an age"),
        ("subject\n1", "has 0 covariates"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)
