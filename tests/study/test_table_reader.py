import csv
import io
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.study.table_limits import MAX_COLUMNS, MAX_ROWS
from amsf_ray.study.table_reader import format_csv, read_table
from tests.study.workbooks import make_ods, make_xls

HEADER = ["patient", "image"]
IDS = ["007", "7", "1e5", "NA", "Zoë"]
ROWS = [[patient, "a.png"] for patient in IDS]
PLAIN_CSV = "".join(f"{patient},{image}\n" for patient, image in [HEADER, *ROWS])


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, **options):
        file = tmp_path / "table"
        if isinstance(content, openpyxl.Workbook):
            content.save(file)
        else:
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(file, expected_headers=HEADER, **options)

    return write_and_read


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_CSV,
        PLAIN_CSV.encode("utf-8-sig"),
        PLAIN_CSV.replace("\n", "\r\n"),
        PLAIN_CSV.replace("\n", "\r"),
        PLAIN_CSV.replace(",", ";"),
        "sep=;\n" + PLAIN_CSV.replace(",", ";"),
        PLAIN_CSV.replace(",", "\t"),
        PLAIN_CSV.replace(",", "\u00a0, "),
        "Gastric study, 2024; a, b, c\nPatient\n\n" + PLAIN_CSV.replace("\n", "\n,\n\n"),
        PLAIN_CSV.replace("NA,", "patient,image\nNA,"),
        make_workbook(notes=[["About the study"]], cases=[["Title"], [], HEADER, *ROWS]),
    ],
)
def test_read_table_gives_the_same_cells_for_every_format(read_content, content):
    table = read_content(content)
    assert (table.header, table.rows, table.problems) == (HEADER, ROWS, [])


@pytest.mark.parametrize("make_content", [make_ods, make_xls, lambda rows: make_workbook(S=rows)])
def test_read_table_reads_each_workbook_format_like_csv(read_content, make_content):
    rows = [["Title"], HEADER, *ROWS, [4471902123, "图.png"], [122242.921875, "#N/A"]]
    assert read_content(make_content(rows)) == read_content(format_csv(rows[0], rows[1:]))


def test_read_table_numbers_rows_like_a_spreadsheet(read_content):
    assert read_content('Title\n\npatient,image\n1,"a\nb"\n\n2,c\n').lines == [4, 6]
    assert read_content(make_workbook(s=[[], [], [None, *HEADER], [None, 1, "a"]])).lines == [4]


def test_read_table_applies_excel_number_formats(read_content):
    workbook = make_workbook(
        s=[HEADER, [7.0], [7], [7], [0.25], [123456789012], [1234567890123456789]]
    )
    workbook["s"]["A3"].number_format = "000"
    workbook["s"]["A4"].number_format = '"GC-"0000'
    expected_ids = ["7", "007", "GC-0007", "0.25", "123456789012", "1.23456789012346E+18"]
    assert [row[0] for row in read_content(workbook).rows] == expected_ids


def test_read_table_preserves_an_excel_error_value(read_content):
    rows = [["#N/A", "a"], ["#REF!", "#DIV/0!"], ["#VALUE!", "#NAME?"]]
    assert read_content(make_workbook(s=[HEADER, *rows])).rows == rows


def test_read_table_repeats_a_merged_cell_on_each_row(read_content):
    workbook = make_workbook(s=[HEADER, ["P1", "a"], [None, "b"]])
    workbook["s"].merge_cells("A2:A3")
    assert read_content(workbook).rows == [["P1", "a"], ["P1", "b"]]


def test_read_table_requires_a_sheet_name_if_two_sheets_match(read_content):
    workbook = make_workbook(old=[HEADER, ["1", "a"]], new=[HEADER, ["2", "b"]])
    assert read_content(workbook, sheet="New").rows == [["2", "b"]]
    for sheet in (None, "other"):
        with pytest.raises(InputError, match="old, new"):
            read_content(workbook, sheet=sheet)


def test_read_table_converts_parquet_numbers_and_nulls_to_text(read_content):
    stream = io.BytesIO()
    pq.write_table(pa.table({"patient": [7.0, float("nan"), None], "image": [2**60, 1, 2]}), stream)
    assert read_content(stream.getvalue()).rows == [["7", str(2**60)], ["", "1"], ["", "2"]]


@pytest.mark.parametrize(
    ("content", "expected_pattern"),
    [
        (b"", "empty"),
        (PLAIN_CSV.encode("cp1252"), r"not UTF-8 text \(line 6\).*CSV UTF-8"),
        (PLAIN_CSV.encode("utf-16"), "CSV UTF-8"),
        ("patient,image".encode("utf-16-le"), "CSV UTF-8"),
        (PLAIN_CSV.replace("1e5", '"1e5'), "row 4: A quotation mark"),
        (b"PK\x03\x04 truncated", "damaged"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "damaged"),
        (b"PAR1 truncated", "damaged"),
    ],
)
def test_read_table_refuses_an_unreadable_file_with_the_cause(
    read_content, content, expected_pattern
):
    with pytest.raises(InputError, match=expected_pattern):
        read_content(content)


def test_read_table_reports_a_row_with_too_many_cells(read_content):
    table = read_content("patient,image\n1,a,b.png\n2\n")
    assert ([problem.row for problem in table.problems], table.rows) == ([2], [["2", ""]])


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_read_table_refuses_too_many_rows(read_content, line_end):
    with pytest.raises(LimitError, match="2,000,000 rows"):
        read_content(f"1{line_end}" * (MAX_ROWS + 100))


def test_read_table_numbers_a_decoding_error_by_cr_line_ends(read_content):
    with pytest.raises(InputError, match="line 6"):
        read_content(PLAIN_CSV.replace("\n", "\r").encode("cp1252"))


WIDE_HEADER = ",".join([*HEADER, *(f"Column{index}" for index in range(3, 16_385))])


@pytest.mark.parametrize(
    ("header", "width"),
    [(WIDE_HEADER, 16_384), ("patient,image" + "," * 16_382, 2)],
    ids=["named", "unnamed"],
)
def test_read_table_allocates_nothing_for_the_missing_cells_of_short_rows(
    read_content, header, width
):
    tracemalloc.start()
    try:
        table = read_content(header + "\n007,a.png" * 2000)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 16 * 2**20  # padded lists would take 250 MiB
    assert (len(table.header), len(table.rows)) == (width, 2000)
    expected_row = ["007", "a.png", *[""] * (width - 2)]
    row = table.rows[-1]
    assert row == expected_row
    assert [row[1], row[-1], row[1:3]] == [expected_row[1], expected_row[-1], expected_row[1:3]]


def test_read_table_keeps_a_filled_column_that_has_no_name(read_content):
    for content in ("patient,image,,\n1,a,x\n2\n", make_workbook(s=[HEADER, [1, "a", "x"], [2]])):
        table = read_content(content)
        assert (table.header, table.rows) == ([*HEADER, ""], [["1", "a", "x"], ["2", "", ""]])


def test_read_table_refuses_a_csv_with_too_many_cells_or_columns(read_content):
    with pytest.raises(LimitError, match="40,000,000 cells"):
        read_content(WIDE_HEADER + "\n007,a.png" * 90_000)
    with pytest.raises(LimitError, match="100,000 columns"):
        read_content(PLAIN_CSV + "," * MAX_COLUMNS)


def test_read_table_refuses_a_sparse_worksheet_and_names_its_extent(read_content):
    workbook = make_workbook(s=[HEADER])
    workbook["s"]["XFD2400"].number_format = "0.0"  # a formatted cell with no value is not content
    assert read_content(workbook).header == HEADER
    workbook["s"]["XFD2400"] = "x"
    with pytest.raises(LimitError, match="column XFD and row 2,400"):
        read_content(workbook)


def test_read_table_refuses_a_shared_string_that_expands_past_the_limit(read_content):
    stream = io.BytesIO()
    cells = "".join(f'<row><c r="A{row}" t="s"><v>0</v></c></row>' for row in range(1, 1100))
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 2**20}</t></si></sst>")
        archive.writestr("xl/worksheets/sheet1.xml", f"<sheetData>{cells}</sheetData>")
    with pytest.raises(LimitError, match="once unpacked"):
        read_content(stream.getvalue())


@pytest.mark.parametrize("is_nested", [False, True])
def test_read_table_refuses_a_parquet_dictionary_that_expands_past_the_limit(
    read_content, is_nested
):
    column = pa.DictionaryArray.from_arrays([0] * 1100, ["x" * 2**20])
    if is_nested:
        column = pa.ListArray.from_arrays([0, 1100], column)
    stream = io.BytesIO()
    pq.write_table(pa.table({"patient": column}), stream, store_schema=False)
    with pytest.raises(LimitError, match="once unpacked"):
        read_content(stream.getvalue())


def test_read_table_reads_parquet_columns_of_any_type_across_row_groups(read_content):
    columns = {
        "patient": pa.array(["007", None, "7"], pa.large_string()),
        "image": pa.array(["a", "b", "a"]).dictionary_encode(),
        "list": [["x"], [], None],
        "struct": [{"a": "x", "b": 1}, None, None],
        "map": pa.array([[("k", "v")], None, None], pa.map_(pa.string(), pa.string())),
        "dotted.name": pa.array([b"x", b"y", b"z"]),
    }
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream, row_group_size=2)
    assert read_content(stream.getvalue()).rows == [
        ["007", "a", "['x']", "{'a': 'x', 'b': 1}", "[('k', 'v')]", "x"],
        ["", "b", "[]", "", "", "y"],
        ["7", "a", "", "", "", "z"],
    ]


def test_read_table_refuses_a_value_in_the_last_cell_of_a_worksheet(read_content):
    workbook = make_workbook(s=[HEADER])
    workbook["s"]["XFD1048576"] = "x"
    with pytest.raises(LimitError, match="stray cells"):
        read_content(workbook)


def test_format_csv_escapes_formulas_but_not_negative_numbers():
    text = format_csv(["=a", "b"], [["=1+1", -0.5], ["@x", "-2"], ["-1+2", None], ["<b>../", "+1"]])
    assert text == "'=a,b\n'=1+1,-0.5\n'@x,-2\n'-1+2,\n<b>../,'+1\n"


@given(st.lists(st.text("=+-@'\",;|\t\n 07e.aé患", min_size=1).map(str.strip).filter(bool)))
@example(["'=1", "''", "'", "' =", 'a;b;c;"'])
def test_read_table_round_trips_any_id_from_format_csv(tmp_path_factory, ids):
    file = tmp_path_factory.mktemp("csv") / "ids.csv"
    text = format_csv(HEADER, [[patient, "x"] for patient in ids])
    file.write_bytes(text.encode())
    assert [row[0] for row in read_table(file).rows] == ids
    assert not any(row[0].startswith(("=", "+", "@")) for row in csv.reader(io.StringIO(text)))
