import gzip

import h5py
import numpy as np
import pandas as pd
import pytest

from easyloader.convert import csv_files
from easyloader.storage.hdf5 import marks
from tests.support import real_files

DAY = 86_400 * 10**9
CLEAN = "name,size,price\nä b,1,2.5\nc,2,1000.25\nd,3,-0.5\n"
TABLE = {"name": ["ä b", "c", "d"], "size": [1, 2, 3], "price": [2.5, 1000.25, -0.5]}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_files, "LONGEST_ROW", 4096)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *[CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")],
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000"),
        CLEAN.replace("2.5", '"2,5"').replace("1000.25", '"1000,25"').replace("-0.5", '"-0,5"'),
        CLEAN.replace("1000.25", '"1,000.25"').replace("-", "\u2212").replace(",2,", ",+2,"),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("5\n", "5,\n"),
        "Prices, as of May\n\n" + CLEAN,
        "Prices,,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("name,size", '" name ","size"'),
        '"' + CLEAN.replace(",", '", "').replace("\n", '"\n  \n"')[:-1],
        '""\n' + CLEAN,
    ],
)
def test_as_spreadsheets_save_it(convert, text):
    assert convert(text) == TABLE
    assert convert.types == {"name": "str", "size": "int64", "price": "float64"}


def test_quotes_may_follow_the_space_after_a_delimiter(convert):
    text = 'n, who, said\n1, "Lee, A", "a ""b""\nc"\n2, Kim, ""\n'
    assert convert(text) == {"n": [1, 2], "who": ["Lee, A", "Kim"], "said": ['a "b"\nc', ""]}
    assert convert('n, size\n1, "5" wide\n')["size"] == ['"5" wide']
    assert convert('n, t\n1, x\n2, "\n3, "\n') == {"n": [1, 2, 3], "t": ["x", '"', '"']}
    assert convert('"a,b", c\n1, x\n') == {"a,b": [1], "c": ["x"]}
    assert convert('n, "p,q"\n1, "x,y"\n2, "z"\n') == {"n": [1, 2], "p,q": ["x,y", "z"]}
    assert convert('n,t\n1, "a, b"\n2, "c, d"\n')["t"] == ["a, b", "c, d"]
    assert convert('1, "a, b"\n', no_header=True)["column_1"] == ["a, b"]
    assert convert('""\n"a, ""x"""\n', no_header=True)["column_0"] == ["", 'a, "x"']


def test_a_comma_that_may_have_split_a_number_is_not_taken_for_a_row_name(convert):
    with pytest.raises(ValueError, match="decimal comma"):
        convert("name,score\nann,1,5\nbo,2,5\n")
    assert convert("name,score\nr1,ann,1\nr2,bo,2\n")["score"] == [1, 2]
    assert "'column_0'" in convert.result["notes"][0]


def test_a_date_that_may_start_with_its_year_is_not_guessed(convert):
    with pytest.raises(ValueError, match="%y-%m-%d"):
        convert("d,v\n24-01-15,1\n24-02-20,2\n")
    assert convert("d,v\n70-01-02,1\n")["d"] == [DAY]


def test_a_header_may_span_lines_or_stand_alone(convert):
    assert convert('"in\r\nkg",b\r\n1,2\r\n') == {"in\r\nkg": [1], "b": [2]}
    assert convert("Title\n\na,b") == {"a": [], "b": []}


def test_blank_rows_are_counted(convert):
    assert convert("a,b\n1,1\n,\n3,3\n")["a"] == [1, 3]
    assert convert.result["notes"] == ["rows in which every cell is blank were skipped: 1"]


def test_a_million_rows_are_typed_by_their_last(convert):
    found = convert("a,b\n" + "16777217,1\n" * 999_999 + "2.5,\n")
    assert found["a"] == [16777217] * 999_999 + [2.5]
    assert found["b"] == [1] * 999_999 + [None]


def test_points_between_semicolons_are_settled_by_any_clear_number(convert):
    assert convert("x;y\n1.234;0.5")["x"] == [1.234]
    assert convert("x;y\n1,234;0,5")["x"] == [1.234]
    assert convert("x;y\n1.234;1\n1.234.567,5;1")["x"] == [1234, 1234567.5]
    assert convert("x;y\n" + "1.234;1\n" * 999 + "1.234;0.5")["x"] == [1.234] * 1000
    assert convert("x;y\n" + "1.234;1\n" * 999 + "0.5;1")["x"] == [1.234] * 999 + [0.5]
    assert convert("x;y\n1.234;1", decimal=".")["x"] == [1.234]


def test_options_settle_what_cannot_be_told(convert):
    assert convert(gzip.compress(CLEAN.encode("utf-16")), "a.CSV.gz", encoding="utf-16") == TABLE
    assert convert("a,b,c\n" + CLEAN.replace(",", ":"), skip_rows=1, delimiter=":") == TABLE
    assert convert("1,a\n2,b", no_header=True) == {"column_0": [1, 2], "column_1": ["a", "b"]}
    assert convert('x,y\n"1,234",a', decimal=",")["x"] == [1.234]
    assert convert('x,y\n"1,234",a', decimal=".")["x"] == [1234]
    assert convert("x;y\n1.234;1,5", decimal=",") == {"x": [1234], "y": [1.5]}
    assert convert('x,y\n1.234,"1,5"', decimal=".") == {"x": [1.234], "y": ["1,5"]}
    assert "'1,5' does not fit --decimal ." in convert.result["notes"][0]
    assert convert("1,a|b\n2,c|d", no_header=True)["column_1"] == ["a|b", "c|d"]
    assert convert("x\n01/02/1970", dtype={"x": "%d/%m/%Y"})["x"] == [31 * DAY]
    assert convert(
        "x,y,z\n007,1,9007199254740993\n1,NA,.5", dtype={"x": "int8", "y": str, "z": "f8"}
    ) == {
        "x": [7, 1],
        "y": ["1", "NA"],
        "z": [2**53, 0.5],
    }


@pytest.mark.parametrize(
    ("cells", "expected", "dtype"),
    [
        (["1", "", "NA", "n/a", "NaN", "null"], [1] + [None] * 5, "float64"),
        (["NA", "b", ""], ["NA", "b", ""], "str"),
        (["007", "12"], ["007", "12"], "str"),
        (["+07", "-1"], ["+07", "-1"], "str"),
        (["0x1F", "12"], ["0x1F", "12"], "str"),
        (["0", "-0.5", "1e300", "-inf"], [0, -0.5, 1e300, -float("inf")], "float64"),
        ([str(2**63 - 1), "-1"], [2**63 - 1, -1], "int64"),
        ([str(-(2**63)), "127"], [-(2**63), 127], "int64"),
        (["128", "-128"], [128, -128], "int64"),
        (["-129", "127"], [-129, 127], "int64"),
        ([str(2**64 - 1), "1"], [2**64 - 1, 1], "uint64"),
        (["TRUE", "false"], [True, False], "bool"),
        (["1", "two", "three"], ["1", "two", "three"], "str"),
        (['"a\n""b"""', "x" * 500, *"abcdef"], ['a\n"b"', "x" * 500, *"abcdef"], "str"),
        (["1970-01-02", "1970-01-02T01:00+01:00", "1970-01-02 00:00:00"], [DAY] * 3, "int64"),
        (["1970/01/02"], [DAY], "int64"),
        (["02.01.1970"], [DAY], "int64"),
        (["2 Jan 1970"], [DAY], "int64"),
        (["1/2/1970", "1/14/1970"], [DAY, 13 * DAY], "int64"),
        (["2/1/1970 12:00 AM", "14/1/1970 12:00 AM"], [DAY, 13 * DAY], "int64"),
        (["192.168.100.200"], ["192.168.100.200"], "str"),
        (['5" pipe', "b"], ['5" pipe', "b"], "str"),
        (["1.2.10", "1.2.11"], ["1.2.10", "1.2.11"], "str"),
    ],
)
def test_what_a_column_becomes(convert, cells, expected, dtype):
    assert convert("id,x\n" + "".join(f"r,{cell}\n" for cell in cells))["x"] == expected
    assert convert.types["x"] == dtype


@pytest.mark.parametrize(("last", "expected"), [("2.5", 2.5), ("", None)])
def test_the_last_row_widens_its_column(convert, small_blocks, last, expected):
    rows = "".join(f"r,{number}\n" for number in range(5000))
    assert convert(f"id,x\n{rows}r,{last}\n")["x"] == [*range(5000), expected]


def test_numbers_that_turn_out_to_be_text_keep_their_spelling(convert, small_blocks):
    cells = [""] * 2000 + ["1.50", "NA"] * 2000 + ["word"] * 500
    assert convert("id,x\n" + "".join(f"r,{cell}\n" for cell in cells))["x"] == cells


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('a,x\n"q\nq",1\n\nr,2\nr,about 5\n', r"column 'x'.*line 6 has 'about 5'.*--dtype x=str"),
        ("a,x\n" + "r,?\n" * 250 + "r,1\n" * 4750, r"line 2 has '\?'"),
        (f"a,x\nr,{2**53 + 1}\n" + "r,1\n" * 3000 + "r,\n", "9007199254740993.*x=str"),
        (f"a,x\nr,{2**53 + 1}\nr,0.5\n", "9007199254740993.*x=str"),
        (f"a,x\nr,{2**53 + 1}.0\n", "9007199254740993.*x=str"),
        ("a;x\nr;1.234\nr;987\n", "'1.234' at line 2.*--decimal"),
        ("a,x\nr,1e999\n", "1e999"),
        ("a,x\nr,01/02/2020\n", "line 2.*day and month.*%d/%m/%Y"),
        ("x;y\n1.234;0,5\n", "'1.234' at line 2.*--decimal"),
        ('x,y\n"1,234",0.5\n', "'1,234' at line 2.*--decimal"),
        ("x,y\n1,a\n2,b\n120 200,c\n", "line 4 has '120 200'.*--decimal"),
        ("0,1,setosa\n3,4,setosa\n", "--no-header"),
        ("a,x\nr,2020-01-01\nr,2020-02-31\n", "line 3 has '2020-02-31'"),
        ('a,x\nr,"1,234"\n', "--decimal"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "--no-header"),
        ("x\n1,5\n2,5\n", "--delimiter"),
        ("1.5 2.5\n3.5 4.5\n", "--delimiter"),
        ('x,y\n1.234,"1,2"\n', "'x'.*'y'.*--decimal"),
        ("name\nSmith, John\nDoe, Jane\n", "line 1 may be a title or the header"),
        ('a,b\n1,"open\n2,b\n3,a 5" pipe\n4,x\n', "line 2 has a quote"),
        (f"a,x\nr,{10**23 + 1}\n", "x=str"),
        ("a,b\n1,2\n3,4\n5\n", "line 4 .* 1 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3 has a quote"),
        ("a,b\n1," + "x" * 20_000, "limit"),
        ("a\né\n".encode("cp1252"), "--encoding"),
        (b"a\n" + b"b\n" * 99_999 + b"\xe9\n", "--encoding"),
        ("a\né\n".encode("utf-16"), "--encoding"),
        ("", "no rows"),
    ],
    ids=lambda value: repr(value[:25]),
)
def test_nothing_is_misread_silently(convert, small_blocks, tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        convert(text)
    assert [path.name for path in tmp_path.iterdir()] == ["source.csv"]


def test_row_names_as_r_writes_them_and_quotes_as_text_in_tsv(convert):
    for text in ('"g1","g2"\n"a",1,2\n"b",3,4', "g1\tg2\na\t1\t2\nb\t3\t4"):
        assert convert(text) == {"column_0": ["a", "b"], "g1": [1, 3], "g2": [2, 4]}
    texts = ["plain"] * 999 + ['"Hi" he said', '"open']
    assert (
        convert("n\ttext\n" + "".join(f"1\t{text}\n" for text in texts), "a.tsv")["text"] == texts
    )


def test_awkward_names_lose_and_merge_nothing(convert):
    assert convert(",a/b,a_b,c,c,c_2,.\n1,2,3,4,5,6,7") == {
        "column_0": [1], "a_b_2": [2], "a_b": [3], "c": [4], "c_3": [5], "c_2": [6], "_": [7],
    }  # fmt: skip
    assert len(convert.result["notes"]) == 4
    assert convert("place,2019,2020\nx,1,2") == {"place": ["x"], "2019": [1], "2020": [2]}


def test_stack_and_compression_give_a_file_that_the_printed_line_loads(convert):
    columns = convert(
        CLEAN, stack={"x": ["size", "price"]}, dtype={"x": "float32"}, compression="zstd"
    )
    assert columns == {"name": TABLE["name"], "x": [[1, 2.5], [2, 1000.25], [3, -0.5]]}
    scope = {}
    exec(convert.result["load"], scope)
    assert scope["loader"].dataset[0][0].dtype == "float32"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stack": {"x": ["nope"]}}, "'nope'.*'price'"),
        ({"stack": {"x": ["name"]}}, "needs numbers"),
        ({"stack": {"x": "price:size"}}, "'size' comes first"),
        ({"stack": {"x": "q*"}}, r"no column 'q\*'"),
        ({"stack": {"x": "size"}, "dtype": {"size": "category"}}, "lose the labels"),
        ({"stack": {"size": ["price"]}}, "leaves out"),
        ({"dtype": {"nope": "str"}}, "'nope'"),
        ({"dtype": {"price": "int8"}}, "2.5"),
        ({"dtype": {"name": "int8"}}, "line 2"),
        ({"dtype": {"size": "O"}}, "must be"),
        ({"size": "8x8"}, "does not apply"),
        ({"compression": "zip"}, "'gzip'"),
        ({"encoding": "rot13"}, "rot13"),
    ],
)
def test_bad_options_are_named(convert, options, cause):
    with pytest.raises(ValueError, match=cause):
        convert(CLEAN, **options)


@pytest.mark.parametrize("path", real_files("tables"))
def test_real_tables_match_pandas(convert, path):
    frame = pd.read_json(path, precise_float=True) if path.suffix == ".json" else pd.read_csv(path)
    columns = convert(path)
    assert set(columns) == set(frame)
    for name, series in frame.items():
        if name == "date":
            series = pd.to_datetime(series).dt.as_unit("ns").astype("int64")
        gap = {".csv": "NA", ".json": ""}[path.suffix] if convert.types[name] == "str" else None
        assert columns[name] == [gap if pd.isna(value) else value for value in series]


def column(cells):
    return "id,x\n" + "".join(f'r,"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "decimal"),
    [
        (["120 200 340 410", "100 200 300 400"], "."),
        (["300,410,512", "200,100,100"], "."),
        (["192.168.100.200", "192.168.100.201"], ","),
        (["1'000", "2'000'000"], "."),
    ],
)
def test_marks_between_digits_are_removed_only_when_asked(convert, cells, decimal):
    assert convert(column(cells))["x"] == cells
    assert "--decimal" in convert.result["notes"][0]
    numbers = [int("".join(filter(str.isdigit, cell))) for cell in cells]
    assert convert(column(cells), decimal=decimal)["x"] == numbers
    assert "were removed" in convert.result["notes"][0]


@pytest.mark.parametrize("cells", [["$1.50", "$2"], ["5 %", "7 %"], ["007", "12"]])
def test_units_and_leading_zeros_are_text_with_a_note(convert, cells):
    assert convert(column(cells))["x"] == cells
    assert "'x' is left as text" in convert.result["notes"][0]


def test_a_decimal_part_shows_that_marks_part_thousands(convert):
    assert convert(column(["1,234", "1,234.50", "7"]))["x"] == [1234, 1234.5, 7]
    assert convert(column(["1 234", "1 234,5"]))["x"] == [1234, 1234.5]


def test_a_column_that_changes_its_decimal_mark_stays_text(convert, small_blocks):
    cells = ["1.5"] * 3000 + ["1"] * 3000 + ["1,5"] * 3000
    assert convert(column(cells))["x"] == cells


@pytest.mark.parametrize(("value", "stray"), [("1.5", "?"), ("7", "None"), ("2020-01-02", "soon")])
@pytest.mark.parametrize("repeats", [3, 1000])
def test_a_column_that_is_left_as_text_is_named_with_a_cell(convert, value, stray, repeats):
    cells = ([value] * 9 + [stray]) * repeats
    assert convert(column(cells))["x"] == cells
    (note,) = convert.result["notes"]
    assert "'x' is left as text" in note
    assert f"line 11 has {stray!r}" in note


@pytest.mark.parametrize("value", ["1.5", "2020-01-02"])
def test_strays_that_all_come_first_are_noted_too(convert, value):
    convert(column(["?"] * 10_000 + [value] * 30_000))
    assert "line 2 has '?'" in convert.result["notes"][0]


@pytest.mark.parametrize("dtype", [{}, {"x": "%d/%m/%Y"}, {"x": "%d/%m/%Y %H:%M"}])
def test_dates_may_leave_out_midnight_and_seconds(convert, dtype):
    cells = ["14/01/1970", "14/01/1970 06:00", "02/01/1970 00:00:01"]
    assert convert(column(cells), dtype=dtype)["x"] == [13 * DAY, 53 * DAY // 4, DAY + 10**9]


def test_a_missing_date_is_marked_or_nan(convert):
    text = column(["1970-01-02", "", "NA"])
    assert convert(text)["x"] == [DAY, -(2**63), -(2**63)]
    assert "missing times" in convert.result["notes"][0]
    with h5py.File(convert.result["path"]) as file:
        assert marks.has_missing_times(file["x"])
    assert convert(text, dtype={"x": "float64"})["x"] == [DAY, None, None]
    assert convert(text, stack={"m": "x"}, dtype={"m": "float64"})["m"] == [[DAY], [None], [None]]
    with pytest.raises(ValueError, match="m=float64"):
        convert(text, stack={"m": "x"})


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("before", [1, 5000])
def test_blank_lines_in_one_column_are_missing_values(convert, small_blocks, ending, before):
    text = "x\n" + "1\n" * before + '\n2\n \n\n3\n""\n\n\n'
    assert convert(text.replace("\n", ending))["x"] == [1] * before + [None, 2, None, None, 3, None]
    assert convert.result["notes"] == ["blank lines in the one column are missing values: 4"]
    assert convert("x\n1\n2\n\n")["x"] == [1, 2]
    assert convert('x\r\r\n1\r\r\n""\r\r\n2\r\r\n')["x"] == [1, None, 2]


def test_stray_quotes_in_tsv_join_no_rows(convert):
    texts = ['"Well, he said', "no", 'and left"', "end"]
    assert convert("n\tt\n" + "".join(f"1\t{text}\n" for text in texts), "a.tsv")["t"] == texts
    assert "line 2" in convert.result["notes"][0]
    with pytest.raises(ValueError, match="line 2 opens a quote"):
        convert("t\n" + "\n".join(texts), "a.tsv")
    frame = pd.DataFrame({"n": [1, 2], "t": ["two\nlines", 'a "b"\tc']})
    assert convert(frame.to_csv(sep="\t", index=False), "a.tsv") == frame.to_dict("list")


@pytest.mark.parametrize(("width", "index"), [(1, True), (2, False), (3, False), (3, True)])
def test_a_header_that_counts_its_columns(convert, width, index):
    frame = pd.DataFrame(np.arange(4 * width).reshape(4, width) + 5)
    columns = convert(frame.to_csv(index=index))
    assert [columns[str(name)] for name in frame] == frame.T.to_numpy().tolist()


@pytest.mark.parametrize(
    ("cells", "labels", "codes"),
    [
        (["b", "a", "", "b", "NA"], ["NA", "a", "b"], [2, 1, -1, 2, 0]),
        (["10", "2", "NA", "-1"], [-1, 2, 10], [2, 1, -1, 0]),
        (["1.10", "1.1", "007"], ["007", "1.1", "1.10"], [2, 1, 0]),
        (["", ""], [], [-1, -1]),
    ],
)
def test_categories_are_codes_with_sorted_labels(convert, small_blocks, cells, labels, codes):
    assert convert(column(cells * 500), dtype={"x": "category"})["x"] == codes * 500
    assert convert.types["x"] == "int64"
    with h5py.File(convert.result["path"]) as file:
        assert marks.categories(file["x"]) == labels


@pytest.mark.parametrize(
    ("given", "expected"),
    [("p0:p10", [1, 2, 3]), ("p*", [1, 2, 3]), (["y", "p2:p10"], [0, 2, 3]), ("a:b, y", [4, 0])],
)
def test_stack_takes_ranges_and_globs(convert, given, expected):
    assert convert("y,p0,p2,p10,a:b\n0,1,2,3,4\n", stack={"x": given})["x"] == [expected]


def test_a_rare_remark_after_the_last_column_shifts_no_name(convert):
    with pytest.raises(ValueError, match="2 names for 3 cells, and either the first or the last"):
        convert("name,qty\n" + "apple,1,\n" * 3 + "kiwi,4,ripe\n")
    found = convert("name,qty\n" + "apple,1,\n" * 999 + "kiwi,4,ripe\n")
    assert (found["qty"][-2:], found["column_2"][-2:]) == ([1, 4], ["", "ripe"])
    assert convert.result["notes"] == ["a column has no name, and is called 'column_2'"]
    assert convert("x,y\n1,2,\n3,4,\n") == {"x": [1, 3], "y": [2, 4]}
    assert "no values, and was left out" in convert.result["notes"][0]


def test_a_table_without_a_header_gets_no_note_about_one(convert):
    assert convert("1,,\n2,3,4\n", no_header=True)["column_2"] == [None, 4]
    assert convert.result["notes"] == []


def test_the_form_of_dates_is_named_and_so_is_their_range(convert):
    assert convert("day\n01.02.1970\n") == {"day": [31 * 86_400 * 10**9]}
    assert convert.result["notes"] == ["column 'day' was read as times, in the form %d.%m.%Y"]
    with pytest.raises(ValueError, match="'9999-12-31', and only the years 1678 to 2261"):
        convert("day\n2020-01-01\n9999-12-31\n")


def test_the_printed_line_loads_missing_dates(convert):
    convert("a,b\n1,1970-01-02\n2,\n")
    exec(convert.result["load"], scope := {})
    ((a, b),) = scope["loader"]
    np.testing.assert_array_equal(b[a.argsort()], [86_400e9, np.nan])


def test_a_last_row_of_totals_is_pointed_out(convert):
    assert convert("name,qty\na,1\nb,2\nTotal:,3\n,\n")["qty"] == [1, 2, 3]
    assert "the last row starts with 'Total:', and is stored as data" in convert.result["notes"]
