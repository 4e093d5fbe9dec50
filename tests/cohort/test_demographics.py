from datetime import date

from tcd_fast.cohort.demographics import Demographics


def test_age_and_sex_come_from_either_table_and_a_bad_cell_is_left_unknown(tmp_path):
    paths = tmp_path / "Demographics.csv", tmp_path / "Participant_Status.csv"
    paths[0].write_text("PATNO,SEX,BIRTHDT\n1,0,01/1950\n2,1,Jan-50\n3,7,")
    paths[1].write_text("PATNO,ENROLL_AGE\n1,61.9\n3,55.5")
    people = Demographics(paths)
    found = [people.of(subject, date(2012, 7, 1)) for subject in "1234"]
    assert found == [{"age": 62.5, "sex": "F"}, {"age": 62.5, "sex": "M"}, {"age": 55.5}, {}]
    assert "row 4, column sex: '7' is not F or M" in people.notes()[0]
