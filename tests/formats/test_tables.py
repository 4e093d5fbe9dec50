import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcd_fast.cohort.patients import read_patients
from tcd_fast.doses.course import column_names, row_doses
from tcd_fast.errors import InputError
from tcd_fast.formats.subjects import row_subject
from tcd_fast.formats.tables import read_table, write_table


def read(path, text=None):
    if text is not None:
        path.write_bytes(text.encode())
    return [(row_subject(r), r.path("scan"), row_doses(r)) for r in read_patients(path, ["scan"])]


@pytest.mark.parametrize(
    "text",
    [
        "subject,scan,ledd\n0042,a/b.nii,312.5\n",
        "\ufeffSubject;Scan;LEDD\r\n0042;a\\b.nii;312,5\r\n;;\r\n",
        "My patients\n\nscan\tledd_1\tsubject\n\n a/b.nii \t312.5\t0042.0",
    ],
)
def test_forms_of_one_table(text, tmp_path):
    assert read(tmp_path / "t.csv", text) == [("0042", tmp_path / "a/b.nii", (312.5,) * 60)]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.create_sheet("Doses")
    for row in [["Title"], ["subject", "scan", *column_names(12)], [3001.0, "a.nii", *range(12)]]:
        book["Doses"].append(row)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == [("3001", tmp_path / "a.nii", tuple(range(12)))]
    book["Doses"]["A3"], book["Doses"]["A3"].number_format = 42, "0000"
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx")[0][0] == "0042"
    book.copy_worksheet(book["Doses"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="more than one sheet"):
        read(tmp_path / "t.xlsx")


def test_a_workbook_is_limited_by_its_unpacked_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/worksheets/sheet1.xml", bytes(65 * 2**20))
    with pytest.raises(InputError, match="unpacks to more than the 64 MB"):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject,ledd\n1,2", "no column scan"),
        ("subject,scan,ledd_1,ledd_3\n1,a,2,2", "no column ledd_2"),
        ("subject,scan,ledd_0,ledd_1\n1,a", "from ledd_1 on"),
        ("subject,scan,ledd,LEDD\n1,a,2,3", "more than one column ledd"),
        ("subject,scan,ledd\n", "no rows"),
        ("subject,scan,ledd\n1,a,-5", "row 2, column ledd: -5 is not a dose"),
        ("subject,scan,ledd\n1,a,1e9", "row 2, column ledd: .* is not a dose"),
        ("subject,scan,ledd\n1,a,much", "not a number"),
        ("subject,scan,ledd\n1,a,1,200", "more cells"),
        ('subject,scan,ledd\n1,a,"1,200"', "thousands"),
        ("subject;scan;ledd\n1;a;1.200", "thousands"),
        ("subject\tscan\tledd\n1\ta\t1.200", "thousands"),
        ('subject,ledd,scan\n1,2,"a\n3,4,b\n5,6,c', "row 2: a quotation mark is not closed"),
        ("subject,scan,ledd\n" + "1,a,1\n" * 200_001, "200,000 rows"),
        ("subject,scan,ledd\n" + "," * 5_000_001, "5,000,000 cells"),
    ],
    ids=lambda value: value[:40],
)
def test_mistakes_are_named(text, message, tmp_path):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        read(tmp_path / "t.csv", text)


def test_formulas_are_written_as_text_and_read_back(tmp_path):
    write_table(tmp_path / "t.csv", ["subject", "change"], [["=1+1", -0.5]])
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,-0.5"
    assert read_table(tmp_path / "t.csv", ["subject"])[0].text("subject") == "=1+1"


@settings(max_examples=300)
@given(
    st.text(st.characters(codec="cp1252", categories=["L", "S"]), min_size=1, max_size=8),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([1, 40]),
)
def test_every_text_encoding_of_excel(tmp_path_factory, name, encoding, rows):
    path = tmp_path_factory.getbasetemp() / "encoded.txt"
    path.write_bytes(
        ("subject\tscan\tledd\r\n" + f"p{name}\ta.nii\t300\r\n" * rows).encode(encoding)
    )
    assert [subject for subject, *_ in read(path)] == [f"p{name}"] * rows
