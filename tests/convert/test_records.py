"""JSON and Parquet."""

import datetime
import gzip
import json
from decimal import Decimal

import h5py
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from easyloader import H5Dataset
from easyloader.convert import json_blocks, json_files
from easyloader.storage.hdf5 import marks
from tests.support import run_python

DAY = 86_400 * 10**9


@pytest.fixture(autouse=True, params=[40, 1 << 16], ids=["small blocks", "one block"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(json_blocks, "_FIRST_BLOCK", request.param)
    monkeypatch.setattr(json_blocks, "_LARGEST_BLOCK", request.param)


def as_list(convert, records, **options):
    return convert(json.dumps(records), "a.json", **options)


TRICKY = st.text(st.sampled_from('[]{}",\\ \nNaé'), max_size=12)


@given(
    st.lists(st.tuples(TRICKY, st.lists(st.integers(-9, 9), max_size=2)), min_size=2, max_size=8),
    st.sampled_from([None, 1]),
)
def test_every_container_gives_the_records_whatever_their_text(convert, rows, indent):
    records = [{"text": f"{text}NaN", "box": {"tokens": [7, *tokens]}} for text, tokens in rows]
    expected = {
        "text": [one["text"] for one in records],
        "box/tokens": [one["box"]["tokens"] for one in records],
    }
    lines = "\n\n".join(json.dumps(record, indent=indent) for record in records)
    outer = {"info": [{"data": [1]}, "["], "a": {"data": records}, "after": [2]}
    assert convert("\ufeff " + json.dumps(records, indent=indent) + "\n", "a.json") == expected
    assert convert(gzip.compress(lines.encode()), "a.jsonl.gz") == expected
    assert convert(json.dumps(outer, indent=indent), "a.json", records="a.data") == expected


@pytest.mark.parametrize(
    ("values", "expected", "dtype"),
    [
        ([1] * 9 + [2.5], [1] * 9 + [2.5], "float64"),
        ([None] * 9 + [True], [None] * 9 + [1], "float64"),
        ([1.5, float("nan"), float("inf")], [1.5, None, float("inf")], "float64"),
        ([float("nan")] * 9 + ["a"], [""] * 9 + ["a"], "str"),
        ([2**63 - 1, 1], [2**63 - 1, 1], "int64"),
        ([1] * 9 + [2**64 - 1], [1] * 9 + [2**64 - 1], "uint64"),
        ([1.234, "2,5", "x"], ["1.234", "2,5", "x"], "str"),
        (["12", "13"], ["12", "13"], "str"),
        ([1] * 9 + ["NA"], [1] * 9 + [None], "float64"),
        ([1.5] * 9 + ["a", "b"], ["1.5"] * 9 + ["a", "b"], "str"),
        (["1970-01-02"] * 9, [DAY] * 9, "int64"),
        (["1970-01-02"] * 9 + ["a", "b"], ["1970-01-02"] * 9 + ["a", "b"], "str"),
        ([[[1, 2], [3, 4]]] * 9, [[[1, 2], [3, 4]]] * 9, "int64"),
        ([[]] * 9 + [None, [1.5]], [[]] * 10 + [[1.5]], "float64"),
        ([["a", "é"]] * 2, [["a", "é"]] * 2, "str"),
    ],
)
def test_what_a_field_becomes(convert, values, expected, dtype):
    assert as_list(convert, [{"x": value} for value in values]) == {"x": expected}
    assert convert.types["x"] == dtype


def test_long_records_and_lists_of_other_things(convert):
    records = [{"text": "a" * 2_000_000}] + [{"text": "b"}] * 9
    assert as_list(convert, records) == {"text": [record["text"] for record in records]}
    assert convert("[[1, 2] , [3, 4]]", "a.json") == {"value": [[1, 2], [3, 4]]}
    assert convert('[{"a": 1}, null, {"a": 2}, null]', "a.json") == {"a": [1, None, 2, None]}


def test_keys_that_come_and_go(convert):
    records = [{"a": 1, "box": None}] * 9 + [{}] * 30 + [{"box": {"b": "late"}}]
    assert as_list(convert, records) == {"a": [1] * 9 + [None] * 31, "box/b": [""] * 39 + ["late"]}


def test_deeper_ragged_rows_load_as_they_were(convert):
    records = [
        {"points": [[1, 2]] * count, "tags": [{"name": "é" * count}] * count}
        for count in (2, 0, 11)
    ]
    as_list(convert, records)
    with H5Dataset(convert.result["path"], convert.result["keys"]) as dataset:
        points, names = dataset[:]
    assert [row.tolist() for row in points] == [record["points"] for record in records]
    assert [row.tolist() for row in names] == [["éé"] * 2, [], ["é" * 11] * 11]


def test_what_is_kept_as_text_keeps_its_spelling(convert):
    text = '[{"x": {"a": 1.50}}, {"x": {"b": 1e400}}, {"x": {"a": 2}}]'
    kept = ['{"a": 1.50}', '{"b": 1e400}', '{"a": 2}']
    assert convert(text, "a.json", dtype={"x": "str"}) == {"x": kept}
    mixed = '{"x": 1.0}\n' * 9 + '{"x": "a"}\n' * 9
    assert convert(mixed, "a.jsonl") == {"x": ["1.0"] * 9 + ["a"] * 9}


def test_anything_can_be_kept_as_json(convert):
    values = [{"k": [1]}, [[1], [2, 3]], 4, "five"]
    kept = as_list(convert, [{"x": value} for value in values], dtype={"x": "str"})
    assert kept == {"x": ['{"k": [1]}', "[[1], [2, 3]]", "4", "five"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps([{"x": 1}] * 30 + [{"x": "about 5"}]), "'x'.*record 31 has 'about 5'"),
        ('[{"x": 1}, {"x": -1e400}]', "'x' has -1e400"),
        (json.dumps([{"x": 2**53 + 1}] + [{"x": 0.5}] * 9), "9007199254740993"),
        (json.dumps([{"x": 2**70 + 1}]), str(2**70 + 1)),
        (json.dumps([{"x": 1}] * 9 + [{"x": [1]}]), "x=str"),
        (json.dumps([{"x": 1}] * 9 + [{"x": {"y": 1}}]), "x=str"),
        (json.dumps([{"x": [[1], [1, 2]]}]), "unequal lengths within record 1"),
        (json.dumps([{"x": "a\0"}]), "NUL"),
        (json.dumps({"data": [{"x": 1}], "more": [2]}), "'data', 'more'.*--records"),
        (json.dumps({"ann": {"x": 1, "y": "a"}, "bo": {"x": 2, "y": "b"}}), "rows or columns"),
        (json.dumps({"a": {"0": 1}, "b": {"1": 2}}), "'b' lacks the rows"),
        (json.dumps([{str(key): 1} for key in range(5000)]), "limit"),
        ('[{"x": 1, "x": 2}]', "'x' is there twice"),
        ("[" + '{"x": 1},' * 20 + '{"x": oops}]', "record 21"),
        ("[" + '{"x": 1},' * 20 + '{"x": 1} {"x": 1}]', "comma"),
        ("[" + '{"x": 1},' * 20, "ends in the middle"),
        ('[{"x": 1}] [{"x": 2}]', "not valid JSON.*trailing"),
        ('[{"x": ' + "[" * 100_000, "deeper than the limit"),
        ('{"a": {"0": ' + '{"b": ' * 50 + "1" + "}" * 52, "deeper than the limit"),
        ('[{"x": "\\ud83d"}]', "surrogate"),
        (b'[{"x": "\xe9"}]', "--encoding"),
    ],
    ids=lambda value: repr(value[:25]),
)
def test_nothing_is_misread_silently(convert, text, cause):
    with pytest.raises(ValueError, match=cause):
        convert(text, "a.json")


def test_records_that_are_absent_cut_short_or_too_long(convert, monkeypatch):
    with pytest.raises(ValueError, match=r"no list under 'nope'.*'data'"):
        convert('{"data": [{"x": 1}]}', "a.json", records="nope")
    with pytest.raises(ValueError, match="not valid JSON"):
        convert('{"data": [{"x": 1}], "more', "a.json", records="data")
    monkeypatch.setattr(json_blocks, "LONGEST_RECORD", 1000)
    with pytest.raises(ValueError, match="longer than the limit"):
        as_list(convert, [{"x": "a" * 200_000}])


def test_parquet_keeps_its_types(convert, tmp_path):
    table = {
        "small": pa.array([1, 2], pa.int8()),
        "gappy": pa.array([1, None], pa.int8()),
        "single": pa.array([0.5, None], pa.float32()),
        "kind": pa.array(["a", None]).dictionary_encode(),
        "blank": pa.array([None, None], pa.string()),
        "when": pa.array([86_400, 0], pa.timestamp("s", "Asia/Tokyo")),
        "day": pa.array([datetime.date(1970, 1, 2)] * 2),
        "price": pa.array([Decimal("1.10"), Decimal("-2")]),
        "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "blob": pa.array([b"\0\1", b"\2"]),
        "pairs": pa.array([[("k", 1)], [("l", 2)]], pa.map_(pa.string(), pa.int16())),
    }
    pyarrow.parquet.write_table(pa.table(table), tmp_path / "a.parquet", row_group_size=1)
    assert convert(tmp_path / "a.parquet") == {
        "small": [1, 2],
        "gappy": [1, None],
        "single": [0.5, None],
        "kind": ["a", ""],
        "blank": ["", ""],
        "when": [DAY, 0],
        "day": [DAY] * 2,
        "price": [1.1, -2],
        "vector": [[1, 2], [3, 4]],
        "blob": [[0, 1], [2]],
        "pairs/key": [["k"], ["l"]],
        "pairs/value": [[1], [2]],
    }
    assert [convert.types[key] for key in ("small", "single", "vector")] == [
        "int8",
        "float32",
        "float32",
    ]
    with pytest.raises(ValueError, match=r"b\.parquet"):
        convert("not parquet", "b.parquet")


@pytest.mark.parametrize("is_old_arrow", [json_files._DROPS_NULLS, True])
@given(st.lists(st.lists(st.none() | st.integers(0, 9), max_size=3), max_size=5))
def test_nulls_in_lists_shift_nothing(convert, monkeypatch, is_old_arrow, rows):
    monkeypatch.setattr(json_files, "_DROPS_NULLS", is_old_arrow)
    rows = [*rows, [None, 1], [2], [3, 4, 5]]
    assert as_list(convert, [{"x": row} for row in rows]) == {"x": rows}


def test_numbers_in_quotes_are_text_until_they_are_given_a_type(convert):
    assert as_list(convert, [{"x": "1.5"}]) == {"x": ["1.5"]}
    assert "--dtype x=float64" in convert.result["notes"][0]
    assert as_list(convert, [{"x": "1.5"}], dtype={"x": "float64"}) == {"x": [1.5]}


def test_one_list_is_found_wherever_it_is(convert):
    records, expected = [{"x": 1}, {"x": 2}], {"x": [1, 2]}
    assert convert(json.dumps(records, indent=1), "a.jsonl") == expected
    assert convert(json.dumps({"meta": {"n": 2}, "data": records}), "a.json") == expected
    assert "'data'" in convert.result["notes"][0]
    assert convert('{"x": 1}\n{"x": 2}', "a.json") == expected
    assert convert('{"x": 1}', "a.json") == {"x": [1]}
    assert convert('[{"x": 1}]\n[{"x": 2}]', "a.jsonl") == {"value/x": [[1], [2]]}


def test_pandas_default_json(convert):
    frame = pd.DataFrame({"n": range(5000), "t": "é", "v": [[1, 2]] * 5000, "f": 0.5})
    assert convert(frame.to_json(), "a.json") == frame.to_dict("list")
    some = frame.iloc[[7, 3]]
    assert convert(some.to_json(), "a.json") == {**some.to_dict("list"), "index": [7, 3]}
    named = pd.DataFrame({"n": [1, 2], "t": ["a", None]}, ["ann", "bo"]).to_json()
    assert convert(named, "a.json") == {"n": [1, 2], "t": ["a", ""], "index": ["ann", "bo"]}
    assert "the keys are the columns: 'n', 't'" in convert.result["notes"][0]


def test_records_under_their_names_are_not_taken_for_columns(convert):
    for second in "2", '"text"':
        text = f'{{"ann": {{"x": 1, "y": {second}}}, "bo": {{"x": 3, "y": {second}}}}}'
        with pytest.raises(ValueError, match="may be rows or columns"):
            convert(text, "a.json")


def test_categories_keep_the_type_of_their_values(convert):
    records = [{"n": n, "t": t} for n, t in [(10, "10"), (None, None), (2, "2")]]
    assert as_list(convert, records, dtype={"n": "category", "t": "category"}) == {
        "n": [1, -1, 0],
        "t": [0, -1, 1],
    }
    with h5py.File(convert.result["path"]) as file:
        assert [marks.categories(file[key]) for key in "nt"] == [[2, 10], ["10", "2"]]


@pytest.fixture
def parquet(tmp_path):
    def write(columns, name="a.parquet", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pa.table(columns), tmp_path / name, **options)
        return tmp_path / name

    return write


def test_int96_times_keep_their_nanoseconds_and_never_wrap(convert, parquet):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    assert convert(parquet({"t": pa.array([1], pa.timestamp("ns"))}, **options)) == {"t": [1]}
    for far in (datetime.datetime(9999, 12, 31), [datetime.datetime(9999, 12, 31)]):
        with pytest.raises(ValueError, match=r"'t'.*1678 to 2261"):
            convert(parquet({"t": [far]}, **options))


def test_a_date_format_reads_whole_numbers(convert, parquet):
    assert convert(parquet({"d": [19700102]}), dtype={"d": "%Y%m%d"}) == {"d": [DAY]}
    assert as_list(convert, [{"d": 19700102}], dtype={"d": "%Y%m%d"}) == {"d": [DAY]}


def test_a_wrong_page_checksum_is_an_error(convert, parquet):
    path = parquet({"t": ["intact"]}, write_page_checksum=True, compression="none")
    path.write_bytes(path.read_bytes().replace(b"intact", b"broken", 1))
    with pytest.raises(ValueError, match=r"a\.parquet.*(?i:checksum)"):
        convert(path)


def test_periods_are_the_times_at_which_they_start(convert, tmp_path):
    source = tmp_path / "a.parquet"
    pd.DataFrame({"p": pd.PeriodIndex(["1970-02", None], freq="M")}).to_parquet(source)
    assert convert(source) == {"p": [31 * DAY, marks.MISSING_TIME]}
    # Until pandas has touched Parquet, Arrow does not know the type.
    code = "import sys, easyloader; easyloader.convert_to_h5(*sys.argv[1:])"
    run_python(code, source, tmp_path / "fresh.h5")
    with h5py.File(tmp_path / "fresh.h5") as file:
        assert file["p"][0] == 31 * DAY


@pytest.mark.parametrize(
    "text", ["1234567890.123456789", "9007199254740993", "1.000000000000000001E-9"]
)
def test_a_decimal_is_rounded_only_when_asked(convert, parquet, text):
    path = parquet({"d": [Decimal(text), Decimal("0.1")]})
    with pytest.raises(ValueError, match="d=float64"):
        convert(path)
    assert convert(path, dtype={"d": "float64"}) == {"d": [float(text), 0.1]}
    assert convert(parquet({"d": pa.array([Decimal("0.1")], pa.decimal128(38, 18))})) == {
        "d": [0.1]
    }


def test_view_types(convert, parquet):
    try:
        path = parquet(
            {
                "s": pa.array(["é", None], pa.string_view()),
                "b": pa.array([b"\1", b"\2\3"], pa.binary_view()),
                "l": pa.array([[1], [2, 3]], pa.list_view(pa.int8())),
                "w": pa.array([["a"], ["b"]], pa.large_list_view(pa.string_view())),
            }
        )
    except pa.ArrowNotImplementedError:
        pytest.skip("this version of Arrow cannot write them")
    ragged = [[1], [2, 3]]
    assert convert(path) == {"s": ["é", ""], "b": ragged, "l": ragged, "w": [["a"], ["b"]]}


def test_a_folder_of_parquet_files_is_one_table(convert, parquet, tmp_path):
    parquet({"x": [1], "t": ["a"]}, "set/year=9/part-2.parquet")
    parquet({"t": pa.array(["b"]).dictionary_encode(), "x": [2.5]}, "set/year=9/part-10.parquet")
    parquet({"x": [3], "t": [None]}, "set/year=10/part-0.parquet")
    (tmp_path / "set/_SUCCESS").touch()
    assert convert(tmp_path / "set") == {"x": [1, 2.5, 3], "t": ["a", "b", ""], "year": [9, 9, 10]}
    for columns, cause in [({"x": [1]}, "differ in columns: 't'"), ({"x": ["a"], "t": ["a"]}, "x")]:
        parquet(columns, "set/year=11/odd.parquet")
        with pytest.raises(ValueError, match=rf"odd\.parquet.*{cause}"):
            convert(tmp_path / "set")


def test_parquet_text_that_only_resembles_dates_stays_text(convert, parquet):
    versions = ["10.11.12", "13.10.11"]
    found = convert(parquet({"version": versions, "day": ["1970-01-01", "1970-01-02"]}))
    assert found == {"version": versions, "day": [0, DAY]}
    assert "column 'day' was read as times, in the form ISO8601" in convert.result["notes"]


def test_a_named_range_index_is_a_column(convert, tmp_path, monkeypatch):
    monkeypatch.setattr("easyloader.convert.parquet_files._MOST_ROWS", 2)
    frame = pd.DataFrame({"v": [5, 6, 7]}, pd.RangeIndex(2010, 2025, 5, name="year"))
    frame.to_parquet(tmp_path / "a.parquet")
    assert convert(tmp_path / "a.parquet") == frame.reset_index().to_dict("list")
