"""One contract, which every column keeps against NumPy."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from easyloader.columns.arrays import ArrayColumn, Counting
from easyloader.columns.axes import AlongAxis, Cells
from easyloader.columns.casts import checked_cast
from easyloader.columns.composed import Concatenated, Lookup, Stacked
from easyloader.columns.converted import cast, decoded
from easyloader.columns.spans import Spans, Windows
from easyloader.columns.sparse import ScipyRows, SparseRows
from easyloader.storage.hdf5.source import Source
from tests.support import assert_same, ragged

VALUES = np.random.default_rng(0).integers(0, 4, (40, 6)).astype(np.int16)
LAYOUTS = {
    "mapped": {},
    "extents": {"chunks": (7, 6)},
    "chunked": {"chunks": (7, 4), "compression": "gzip"},
    "sliced": {"chunks": (7, 4), "scaleoffset": 0},
}
COMPOSITIONS = {
    "itself": lambda c: (c, VALUES),
    "cast": lambda c: (cast(c, np.dtype("f4")), VALUES.astype("f4")),
    "concatenated": lambda c: (Concatenated([c, c]), np.concatenate([VALUES] * 2)),
    "stacked": lambda c: (Stacked([c, Counting(range(40))]), np.c_[VALUES, np.arange(40)]),
    "lookup": lambda c: (Lookup(c, Counting(range(39, -1, -2))), VALUES[::-2]),
    "windows": lambda c: (Windows(c, 3), sliding_window_view(VALUES, (3, 6))[:, 0]),
    "spans": lambda c: (
        Spans(c, np.array([3, 0]), np.array([20, 1])),
        ragged(VALUES[3:20], VALUES[:1]),
    ),
    "axis": lambda c: (AlongAxis(c, 1), VALUES.T),
    "cells": lambda c: (Cells(c), VALUES.ravel()),
}


@pytest.fixture(scope="module", params=["array", "sparse", *LAYOUTS, "chunked in little room"])
def stored(request, tmp_path_factory):
    if request.param == "array":
        return ArrayColumn("x", VALUES)
    if request.param == "sparse":
        return ScipyRows("x", scipy.sparse.csr_matrix(VALUES))
    path = tmp_path_factory.mktemp("columns") / "x.h5"
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(
            "x", VALUES.shape, VALUES.dtype, **LAYOUTS[request.param.split()[0]]
        )
        dataset[20:], dataset[:20] = VALUES[20:], VALUES[:20]  # Chunks out of order in the file.
    return Source(path, None, 300 if "little" in request.param else 10**6).field("x")


@pytest.mark.parametrize("compose", COMPOSITIONS.values(), ids=COMPOSITIONS)
def test_take_is_numpys(stored, compose):
    column, expected = compose(stored)
    rng = np.random.default_rng(1)
    takes = [rng.integers(0, len(expected), count) for count in (0, 1, 2, 9, 90) * 3]
    takes.append(np.arange(len(expected)))
    for one in (column, pickle.loads(pickle.dumps(column))):
        with ThreadPoolExecutor(3) as pool:
            for rows, block in zip(takes, pool.map(one.take, takes), strict=True):
                assert_same(block, expected[rows])
                block[...] = 0
        for start, stop in (0, len(expected)), (1, 2), (2, 2), (len(expected) // 2, len(expected)):
            assert_same(block := one.take(np.arange(start, stop)), expected[start:stop])
            block[...] = 0
        assert_same(one.row(1), expected[1])
        one.advise(np.array([0]), np.array([2]))


TYPES = st.sampled_from(["?", "i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8"])
EDGES = [
    sign * 2**power + off
    for sign in (1, -1)
    for power in (0, 7, 11, 24, 31, 53, 63, 64)
    for off in (-1, 0, 1)
]


@given(TYPES, TYPES)
def test_an_exact_cast_succeeds_just_when_python_finds_the_value_unchanged(source, target):
    for edge in [*EDGES, 0.5, float("inf")]:
        with np.errstate(all="ignore"):
            values = np.array([edge if -(2**63) <= edge < 2**64 else float(edge)]).astype(source)
            naive = (values if target == "c8" else values.real).astype(target)
        if naive.item() == values.item():
            assert_same(checked_cast(values, np.dtype(target), "x", exact=True), naive)
        else:
            with pytest.raises(ValueError, match="cannot hold"):
                checked_cast(values, np.dtype(target), "x", exact=True)


@pytest.mark.parametrize("target", ["?", "i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("source", ["?", "u1", "i2", "u4", "i8", "Q", "f2", "f4", "f8", ">f4"])
def test_a_large_cast_is_numpys_or_is_refused_as_a_small_one_is(source, target):
    def outcome(values):
        try:
            return checked_cast(values, np.dtype(target), "x")[-len(edge) :].tobytes()
        except ValueError as error:
            return str(error)

    halfway = 1 + 2**-11 + 2**-30  # Rounding to float32 first would then round it down.
    for value in [*EDGES, halfway, 65504, 65519, 65520, 1e39, 1e-7, -0.0, np.inf, np.nan]:
        with np.errstate(all="ignore"):
            edge = np.array([value if -(2**63) <= value < 2**64 else float(value)]).astype(source)
            expected = edge.astype(target).tobytes()
        many = np.zeros(1 << 18, source)
        many[-1:] = edge
        assert outcome(many) == outcome(edge)
        assert isinstance(outcome(edge), str) or outcome(edge) == expected


VIEWS = {
    "less a column": lambda x: x.reshape(-1, 40)[:, :-1],
    "every other column": lambda x: x.reshape(-1, 40)[:, ::2],
    "every other row": lambda x: x[::2],
    "backwards": lambda x: x[::-1, :, ::-1],
    "transposed": lambda x: x.transpose(0, 2, 1),
    "fortran": lambda x: np.asfortranarray(x.reshape(-1, 40)),
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "overlapping": lambda x: sliding_window_view(x.ravel(), 50),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", ["?", "u2", "f2", "f4", ">f4", "u8", "c8", "S3"])
def test_many_strided_rows_keep_their_bytes(view, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    array = view(np.frombuffer(rng.bytes(60 * 30 * 40 * dtype.itemsize), dtype).reshape(60, 30, 40))
    rows = rng.integers(0, len(array), 300_000 // array[0].nbytes)
    column = ArrayColumn("x", array)
    with ThreadPoolExecutor(1) as pool:
        for block in (column.take(rows), pool.submit(column.take, rows).result()):
            assert (block.flags.c_contiguous, block.flags.writeable) == (True, True)
            assert (block.dtype, block.shape) == (dtype, array[rows].shape)
            assert block.tobytes() == array[rows].tobytes()


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "c8", "S4", "2i2", "S3"])
@pytest.mark.parametrize("count", [10_000, 1 << 17, (1 << 17) + 1])
@pytest.mark.parametrize("offset", [0, 1])
def test_many_narrow_rows_keep_their_bytes(dtype, count, offset):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    array = np.frombuffer(rng.bytes(1000 * dtype.itemsize + offset), dtype, offset=offset)
    rows = rng.integers(0, 1000, count)
    assert ArrayColumn("x", array).take(rows).tobytes() == array[rows].tobytes()


@pytest.mark.parametrize(
    "texts", [[], [b""], [b"a\0b", b"c"], [b"\xc3", b"\xa9", "é".encode()], [b"\xff" * 999, b""]]
)
def test_each_text_is_decoded_on_its_own(texts):
    column = decoded(ArrayColumn("x", np.array(texts, object)))
    expected = [text.decode("utf-8", "surrogateescape") for text in texts]
    assert column.take(np.arange(len(texts))).tolist() == expected


@pytest.mark.parametrize("dtype", ["f4", "i2", "c8", "U3", "O", *["T"] * (np.__version__ >= "2")])
@pytest.mark.parametrize("order", ["C", "F"])
def test_many_windows_are_numpys(dtype, order):
    rng = np.random.default_rng(0)
    array, rows = rng.integers(0, 999, (500, 3)).astype(dtype, order), rng.integers(0, 451, 1001)
    expected, column = array[rows[:, None] + np.arange(50)], Windows(ArrayColumn("x", array), 50)
    with ThreadPoolExecutor(1) as pool:
        for block in (column.take(rows), pool.submit(column.take, rows).result()):
            assert (block.dtype, block.tolist()) == (expected.dtype, expected.tolist())


def test_long_sparse_rows_are_scipys():
    rng = np.random.default_rng(0)
    indptr = np.append(0, np.cumsum(rng.integers(0, 900, 60) * (np.arange(60) % 7 > 0)))
    cells = rng.integers(1, 9, indptr[-1]).astype("f4"), rng.integers(0, 9000, indptr[-1])
    matrix, rows = scipy.sparse.csr_matrix((*cells, indptr), (60, 9000)), rng.integers(0, 60, 99)
    data, indices = (ArrayColumn("x", part) for part in cells)
    stored = SparseRows("x", data=data, indices=indices, indptr=indptr, width=9000)
    for column in (stored, ScipyRows("x", matrix)):
        assert_same(column.take(rows), matrix.toarray()[rows])
    matrix.indices[5] = 9000
    with pytest.raises(ValueError, match="index 9000"):
        ScipyRows("x", matrix).take(np.arange(60))


def test_long_rows_of_arrays_end_to_end():
    rng = np.random.default_rng(0)
    arrays, rows = [rng.random((count, 90, 100)) for count in (3, 1, 4)], rng.integers(0, 8, 20)
    column = Concatenated([ArrayColumn("x", array) for array in arrays])
    assert_same(column.take(rows), np.concatenate(arrays)[rows])
    assert_same(column.take(np.arange(2, 6)), np.concatenate(arrays)[2:6])
