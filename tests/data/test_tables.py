import csv
import io
import itertools
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feal.data.tables import numbers
from feal.data.tables.reader import header_key, read_chunks, read_table
from feal.errors import InputError

CLEAN = "id,label,weight\n007,NA,1.5\n008,café,2\n"
COLUMNS = {"id": ["007", "008"], "label": ["NA", "café"], "weight": ["1.5", "2"]}
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Study export\n\n" + CLEAN,
    "padded title": "Study export,,\nSaved by,the registry,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "header spelling": CLEAN.replace("id,label,weight", " ID , Label,WEIGHT"),
    "saved index": ",id,label,weight\n0,007,NA,1.5\n1,008,café,2\n",
    "index saved twice": ",Unnamed: 0,id,label,weight\n0,0,007,NA,1.5\n1,1,008,café,2\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "quoted": '"id","label","weight"\n"007", "NA","1.5"\n"008","café","2"',
    "header repeated": CLEAN.replace("008", "id,label,weight\n008"),
}


def columns_of(table):
    return {header_key(name): list(table.column(name)) for name in table.header}


@pytest.mark.parametrize("form", FORMS)
def test_each_saved_form_gives_the_clean_cells(save, form):
    assert columns_of(read_table(save("t.csv", FORMS[form]))) == COLUMNS


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_workbook_shows_what_excel_shows(tmp_path):
    rows = [["Export"], [], ["id", "label", "weight"], [7, "NA", 1.5], [8, "café", 2.0]]
    book = workbook(tmp_path / "t.xlsx", [["A note"]], rows)
    for cell in ("A4", "A5"):
        book.worksheets[-1][cell].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert columns_of(table) == COLUMNS
    assert list(table.rows) == [4, 5]


def test_a_workbook_with_two_tables_is_ambiguous(tmp_path):
    workbook(tmp_path / "t.xlsx", *[[["id", "label"], [1, "a"]]] * 2)
    with pytest.raises(InputError, match="several sheets"):
        read_table(tmp_path / "t.xlsx")


def test_rows_keep_the_numbers_that_an_editor_shows(save):
    table = read_table(save("t.csv", 'Title\n\nid,note\na,"two\nlines"\n\nb,x\n'))
    assert list(table.rows) == [4, 7]
    assert table.where(1).endswith("t.csv, row 7")


def test_a_queue_with_no_answers_yet_keeps_its_header(save):
    table = read_table(save("t.csv", "Queue for,Monday\nid,label\na,\nb\n"), expect=["id", "label"])
    assert columns_of(table) == {"id": ["a", "b"], "label": ["", ""]}


def test_one_column_may_hold_other_separators(save):
    assert columns_of(read_table(save("t.csv", "path\na;b.png\nc.png\nd.png\n")))["path"][0] == "a;b.png"


def test_chunks_add_up_to_the_table(save):
    path = save("t.csv", "a,b\n" + "".join(f"{i},x\n" for i in range(170)))
    chunks = list(read_chunks(path, cells=100))
    assert len(chunks) == 4
    assert [cell for chunk in chunks for cell in chunk.column("a")] == list(map(str, range(170)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("1,2,3\n4,5,6\n", "row 1 holds numbers where the header should be"),
        ("id,Label,label\n1,a,b\n", "names 'Label' twice"),
        ("id,label\n1,a\n2,b\n3,c,d\n4,e\n5,f\n", "row 4 has 3 cells under a header of 2"),
        ('id,label\n1,"a\n2,b\n', "row 2.*quotation marks"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "not a text table"),
        (b"\xd0\xcf\x11\xe0", "old or encrypted Excel"),
        (b"PK\x03\x04 cut short", "not a readable .xlsx"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save("t.csv", content))


def test_a_workbook_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("feal.data.tables.rows.MAX_XLSX_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 1001)
    with pytest.raises(InputError, match="unpacks to over"):
        read_table(tmp_path / "t.xlsx")


def test_a_key_is_its_own_key():
    for letters in itertools.product("A1 -_+", repeat=5):
        assert header_key(key := header_key("".join(letters))) == key


def test_header_keys_keep_different_columns_apart():
    assert len({header_key(name) for name in ("Patient ID", "patient_id", "PatientId", "patient-id")}) == 1
    assert len({header_key(name) for name in ("x_1_11", "x_11_1", "CD4+", "CD4-", "CD4")}) == 5


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("1,5", ",", 1.5),
        ("1.234,5", ",", 1234.5),
        ("1.234", ",", 1234),
        ("1,234.5", ".", 1234.5),
        ("1\u202f234,5", ",", 1234.5),
        ("1'234.5", ".", 1234.5),
        ("−2e-3", ".", -0.002),
        ("(2.5)", ".", -2.5),
        ("€ 12", ".", 12),
        (".7", ".", 0.7),
    ],
)
def test_numbers_as_countries_write_them(cell, mark, value):
    values, wrong = numbers.parse([cell, "?"], mark)
    np.testing.assert_array_equal(values, [value, np.nan])
    assert wrong == []


@pytest.mark.parametrize("cell", ["1_000", "1 2", "1,5", "<5", "12 mg", "1.2.3"])
def test_other_text_is_not_taken_for_a_number(cell):
    assert numbers.parse(["1", cell], ".")[1] == [1]


CELLS = st.text(st.sampled_from("ab1 é,;\t|\"'\n=."), max_size=6).map(str.strip)


@given(
    rows=st.lists(st.tuples(CELLS.filter(bool), CELLS, CELLS), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "label", "note"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert list(zip(*read_table(path).cells, strict=True)) == rows


@given(st.binary(max_size=60) | st.text(st.sampled_from('a1,;"\n\r\t\0 ')).map(str.encode))
def test_any_bytes_give_a_rectangle_or_a_refusal(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_bytes(content)
    try:
        table = read_table(path)
    except InputError:
        return
    assert [len(column) for column in table.cells] == [len(table)] * len(table.header)
