"""JSON and Parquet."""

import datetime
import gzip
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from easyloader import H5Dataset
from easyloader.convert import json_blocks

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


def test_anything_can_be_kept_as_json(convert):
    values = [{"k": [1]}, [[1], [2, 3]], 4, "five"]
    kept = as_list(convert, [{"x": value} for value in values], dtype={"x": "str"})
    assert kept == {"x": ['{"k": [1]}', "[[1], [2, 3]]", "4", "five"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps([{"x": 1}] * 30 + [{"x": "about 5"}]), "'x'.*record 31 has 'about 5'"),
        ('[{"x": 1}, {"x": -1e400}]', "record 2.*no float can hold -1e400"),
        (json.dumps([{"x": 2**53 + 1}] + [{"x": 0.5}] * 9), "9007199254740993"),
        (json.dumps([{"x": 2**70 + 1}]), str(2**70 + 1)),
        (json.dumps([{"x": 1}] * 9 + [{"x": [1]}]), "x=str"),
        (json.dumps([{"x": 1}] * 9 + [{"x": {"y": 1}}]), "x=str"),
        (json.dumps([{"x": [[1], [1, 2]]}]), "unequal lengths within record 1"),
        (json.dumps([{"x": "a\0"}]), "NUL"),
        (json.dumps({"data": [{"x": 1}]}), "--records.*'data'"),
        (json.dumps([{str(key): 1} for key in range(5000)]), "limit"),
        ('[{"x": 1, "x": 2}]', "'x' is there twice"),
        ("[" + '{"x": 1},' * 20 + '{"x": oops}]', "record 21"),
        ("[" + '{"x": 1},' * 20 + '{"x": 1} {"x": 1}]', "comma"),
        ("[" + '{"x": 1},' * 20, "ends in the middle"),
        ('[{"x": 1}] [{"x": 2}]', "follows the list"),
        ('[{"x": ' + "[" * 100_000, "deeper than the limit"),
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
        as_list(convert, [{"x": "a" * 2000}])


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
