import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch

from easyloader import DFDataLoader, DFDataset
from tests.support import assert_same

DAY = 86_400 * 10**9


@pytest.fixture
def frame():
    return pd.DataFrame(
        {"a": np.float32([1, 2]), "b": np.float32([3, 4]), "y": [0, 1], "id": ["p", "q"]}
    )


def test_the_shape_of_columns_is_the_shape_of_samples(frame):
    def first(columns, **options):
        return DFDataset(frame, columns, **options)[0]

    assert_same(first("a"), np.float32(1))
    assert_same(first(["a"]), np.float32([1]))
    assert_same(first(frame.columns[:2]), np.float32([1, 3]))
    assert_same(first([["b", "a"], "y"]), (np.float32([3, 1]), np.int64(0)))
    assert_same(first({"x": ["a", "b"], "name": "id"}), {"x": np.float32([1, 3]), "name": "p"})
    assert_same(first(None, ids="id"), np.float64([1, 3, 0]))


def test_labels_may_be_tuples_or_numbers():
    frame = pd.DataFrame(
        [[1, 2, 3]], columns=pd.MultiIndex.from_tuples([("a", 0), ("a", 1), ("b", 0)])
    )
    assert_same(DFDataset(frame, ("a", 1))[0], np.int64(2))
    assert_same(DFDataset(frame, [("b", 0), ("a", 0)])[0], np.int64([3, 1]))
    assert_same(DFDataset(pd.DataFrame([[5, 6]], columns=[1, 0]), ids=0)[0], np.int64([5]))


@pytest.mark.parametrize(
    "index",
    [range(100, 120), [f"r{row}" for row in range(20)], [7] * 20, pd.date_range("2020", periods=20),
     pd.MultiIndex.from_product([range(4), list("abcde")])],
)  # fmt: skip
def test_each_id_lies_beside_its_own_row(index):
    frame = pd.DataFrame({"x": range(20), "id": range(20)}, index=index).sample(
        frac=1, random_state=0
    )
    labels = pd.DataFrame(index=index).index
    for x, ids in DFDataLoader(frame, "x", batch_size=6, shuffle=True, return_ids=True):
        assert list(ids) == list(labels[x.numpy()])
    for ids in ("id", frame["id"]):
        loader = DFDataLoader(frame, "x", ids, batch_size=6, shuffle=True)
        assert torch.cat(list(loader)).tolist() == loader.ids.tolist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Categorical(["b", None, "a"]), np.int64([1, -1, 0])),
        (pd.array([1, 2**60], "Int64"), np.int64([1, 2**60])),
        (pd.array([1, None], "Int64"), np.float64([1, np.nan])),
        (pd.array([1, None], "Float32"), np.float32([1, np.nan])),
        (pd.array([True, False], "boolean"), np.array([True, False])),
        (pd.array([True, None], "boolean"), np.float64([1, np.nan])),
        (pd.array([3, None], "int32[pyarrow]"), np.float64([3, np.nan])),
        (pd.arrays.SparseArray([0, 2]), np.int64([0, 2])),
        (np.array(["1970-01-02"], "M8[s]"), np.int64([DAY])),
        (pd.to_datetime(["1970-01-02T01:00+01:00"]), np.int64([DAY])),
        (pd.array([datetime.datetime(1970, 1, 2)], "timestamp[ms][pyarrow]"), np.int64([DAY])),
        ([datetime.date(1970, 1, 2)], np.int64([DAY])),
        (pd.period_range("1970-01-02", periods=1), np.int64([DAY])),
        (pd.to_timedelta(["1D"]), np.int64([DAY])),
        (["é", None, np.nan], np.array(["é", "", ""], object)),
        (pd.array(["é", None], "string[pyarrow]"), np.array(["é", ""], object)),
        (np.array([1, None, 2.5], object), np.float64([1, np.nan, 2.5])),
        (np.array([1, 2], object), np.int64([1, 2])),
        ([Decimal("1.5")], np.float64([1.5])),
        (np.array([1, 2], ">i4"), np.int32([1, 2])),
    ],
)
def test_each_kind_of_column(values, expected):
    assert_same(DFDataset(pd.DataFrame({"c": values}), "c")[:], expected)


def test_nullable_ids_and_groups_are_not_rounded():
    frame = pd.DataFrame({"g": pd.array([2**53, 2**53 + 1, None], "Int64"), "x": range(3)})
    for ids in ("g", frame["g"]):
        assert DFDataset(frame, "x", ids).ids[:2].tolist() == [2**53, 2**53 + 1]
    with pytest.raises(ValueError, match="no windows"):
        DFDataset(frame, "x").windows(2, groups="g")


def test_lists_are_ragged_rows():
    (batch,) = DFDataLoader(pd.DataFrame({"tokens": [[1, 2, 3], [4, 5]]}), "tokens", batch_size=2)
    assert_same(batch, [torch.tensor([1, 2, 3]), torch.tensor([4, 5])])


def test_splits_share_category_codes():
    frame = pd.DataFrame({"kind": pd.Categorical(list("aabbcc"))})
    for part in DFDataset(frame, "kind").split([0.5, 0.5], shuffle=False):
        assert list(part.categories["kind"][part[:]]) == list(frame["kind"][part.index])


def test_a_group_promotes_and_must_hold_each_value():
    frame = pd.DataFrame({"f": np.float32([0.5]), "flag": [True], "big": [2**53 + 1]})
    assert_same(DFDataset(frame, ["f", "flag"])[0], np.float32([0.5, 1]))
    with pytest.raises(ValueError, match="column 'big' holds 9007199254740993"):
        DFDataset(frame, ["f", "big"])
    assert_same(DFDataset(frame, ["f", "big"], dtype="float32")[0], np.float32([0.5, 2**53]))


@pytest.mark.parametrize(
    "values",
    [pd.to_datetime(["2020", None]), np.array(["3000-01-01"], "M8[s]"), ["a", 1], [{"a": 1}],
     pd.array([2**53 + 1, None], "Int64"), [[1], None]],
)  # fmt: skip
def test_what_no_array_can_hold_names_the_column(values):
    with pytest.raises(ValueError, match="column 'c'"):
        DFDataset(pd.DataFrame({"c": values}), "c")


def test_text_beside_numbers_is_for_the_dataset_only(frame):
    assert DFDataset(frame, ["y", "id"])[1].tolist() == [1, "q"]
    with pytest.raises(ValueError, match="column 'id'"):
        DFDataLoader(frame, ["y", "id"])


def test_missing_and_repeated_columns_are_named(frame):
    for arguments in ({"columns": ["a", "nope"]}, {"ids": "nope"}):
        with pytest.raises(ValueError, match=r"'nope'.*'a', 'b', 'y', 'id'"):
            DFDataset(frame, **arguments)
    twice = pd.DataFrame([[1, 2]], columns=["a", "a"])
    assert DFDataset(twice)[0].tolist() == [1, 2]
    with pytest.raises(ValueError, match="2 columns are named 'a'"):
        DFDataset(twice, "a")


def test_batches_and_the_frame_do_not_share_memory(frame):
    loader = DFDataLoader(frame, [["a", "b"], "a"], batch_size=2)
    for batch in next(iter(loader)):
        batch *= 2
    assert frame["a"].tolist() == [1, 2]
    frame.loc[0, "a"] = 9
    assert [batch.tolist() for batch in next(iter(loader))] == [[[1, 3], [2, 4]], [1, 2]]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("columns", [[0, 1, 2, 3], [1, 2], [2, 1], [0, 2], [3, 4]])
def test_columns_that_pandas_holds_as_one_block_are_copied(order, columns):
    values = np.arange(40, dtype="f4").reshape(10, 4).copy(order)
    frame = pd.DataFrame(values, copy=False)
    frame[4] = np.arange(10)
    expected = frame[columns].to_numpy(copy=True)
    dataset = DFDataset(frame, columns)
    values[:] = -1
    np.testing.assert_array_equal(dataset[:], expected, strict=True)


def test_ids_are_left_out_of_the_matrix_whatever_the_columns_labels():
    frame = pd.DataFrame({"k": [7, 7, 8], "v": [1.0, 2, 3]})
    dataset = DFDataset(frame.groupby("k").agg({"v": ["min", "max"]}).reset_index(), ids="k")
    assert (dataset.ids.tolist(), dataset[:].tolist()) == ([7, 8], [[1, 2], [3, 3]])


def test_categories_need_no_hash():
    frame = pd.DataFrame(
        {"a": pd.Categorical.from_codes([0, 1], pd.Index(["\udc80", "a"], object)), "b": [5, 6]}
    )
    assert DFDataset(frame)[:].tolist() == [[0, 5], [1, 6]]


@pytest.mark.parametrize("stride", [1, 3, 4, 7])
@pytest.mark.parametrize("shuffle", [False, True])
def test_no_window_carries_a_group_to_another_side(stride, shuffle):
    windows = DFDataset(pd.DataFrame({"g": np.arange(200) // 10}), "g").windows(4, stride)
    train, test = windows.split([0.5, 0.5], groups="g", shuffle=shuffle)
    assert not set(train[:].ravel()) & set(test[:].ravel())
    assert len(train) + len(test) > 0.7 * len(windows)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_cast_of_one_block_names_the_column_at_fault(order):
    values = np.arange(40.0).reshape(10, 4).copy(order)
    frame = pd.DataFrame(values, columns=list("abcd"), copy=False)
    assert_same(DFDataset(frame, dtype="int8")[:], values.astype("i1"))
    frame = pd.DataFrame(np.where(values == 22, 300, values), columns=list("abcd"), copy=False)
    with pytest.raises(ValueError, match="column 'c' holds 300"):
        DFDataset(frame, iter("abcd"), dtype="int8")


def test_ragged_rows_are_exact_or_name_the_column():
    def rows(*cells):
        return DFDataset(pd.DataFrame({"c": list(cells)}), "c")[:].tolist()

    assert_same(rows([2**63 + 1, 1], [2]), [np.uint64([2**63 + 1, 1]), np.uint64([2])])
    assert_same(rows([1, None], [2]), [np.array([1, np.nan]), np.array([2.0])])
    for cell in [2**53 + 1, None], [2**53 + 1, 0.5], ["a", 1], [2**63, -1], [[1], [2, 3]]:
        with pytest.raises(ValueError, match="column 'c'"):
            rows(cell, cell)


@pytest.mark.parametrize("dtype", ["float64", torch.bfloat16])
def test_a_missing_time_is_nan_as_a_float(dtype):
    frame = pd.DataFrame({"t": pd.to_datetime(["1970-01-01", None], utc=True), "n": [1, 2]})
    ((matrix, times),) = DFDataLoader(frame, [["t", "n"], "t"], dtype=dtype, batch_size=2)
    assert matrix.isnan().tolist() == [[False, False], [True, False]]
    assert times.isnan().tolist() == [False, True]
