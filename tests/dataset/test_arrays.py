import os
import pickle
import tracemalloc
from operator import methodcaller

import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.lib.stride_tricks import sliding_window_view

from easyloader import ArrayDataLoader, ArrayDataset, DataLoader, Padded
from tests.support import assert_same, ragged


def only_batch(arrays, **options):
    (batch,) = ArrayDataLoader(arrays, batch_size=10**6, **options)
    return batch


@pytest.mark.parametrize(
    "values",
    [
        np.array([16_777_217]),
        np.array([1e300]),
        np.array([1 + 2j]),
        np.array([True]),
        np.float16([1.5]),
        np.array([2**64 - 1], np.ulonglong),
        np.uint16([65535]),
        np.zeros((3, 0)),
    ],
)
def test_types_and_values_are_kept(values):
    assert_same(only_batch(values).numpy(), values)


def misaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)
    view = np.ndarray(array.shape, array.dtype, memory, 1)
    view[...] = array
    return view


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("length", [5, 20_000])
@pytest.mark.parametrize(
    "odd",
    [
        lambda a: a.astype(">f8"),
        lambda a: a[::-1],
        lambda a: a[:, ::-2],
        np.asfortranarray,
        read_only,
        misaligned,
        lambda a: np.broadcast_to(a[0], a.shape),
        torch.from_numpy,
    ],
)
def test_any_memory_layout_gives_the_same_values(odd, length):
    array = odd(np.arange(length * 6.0).reshape(length, 6))
    loader = ArrayDataLoader(array, batch_size=4096, shuffle=True)
    delivered = torch.cat(list(loader))
    assert_same(delivered.numpy(), np.asarray(array)[loader.index].astype(np.float64))
    assert_same(
        pickle.loads(pickle.dumps(loader.dataset))[1], np.asarray(array)[1].astype(np.float64)
    )


def test_memmaps_and_sliding_windows_are_never_copied_whole(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (200_000, 50))
    mapped[:, 0] = np.arange(200_000)
    for array in (mapped, mapped[::-1, ::2], sliding_window_view(np.arange(100_000.0)[::-1], 500)):
        tracemalloc.start()
        dataset = pickle.loads(pickle.dumps(ArrayDataset(array, dtype=np.float64)))
        batch, ids = next(iter(DataLoader(dataset, 8, shuffle=True, return_ids=True)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 5e6
        assert batch.tolist() == array[ids.numpy()].tolist()


@pytest.mark.skipif(os.name == "nt", reason="Windows lets nothing replace a mapped file")
def test_a_memmap_whose_file_is_replaced_never_gives_the_new_rows(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    dataset = ArrayDataset(np.load(tmp_path / "x.npy", mmap_mode="r"))
    pickled = pickle.dumps(dataset)
    np.save(tmp_path / "new.npy", -np.arange(3))
    (tmp_path / "new.npy").replace(tmp_path / "x.npy")
    assert pickle.loads(pickle.dumps(dataset))[:].tolist() == [0, 1, 2]
    with pytest.raises(OSError, match=r"x\.npy"):
        pickle.loads(pickled)


def test_structure_follows_the_arrays():
    x, text = np.arange(2), np.array(["é", "b"])
    assert_same(ArrayDataset([x])[1], (np.int64(1),))
    assert_same(only_batch((x, text)), [torch.tensor([0, 1]), ("é", "b")])
    assert_same(only_batch({"text": ["é", None]}), {"text": ["é", ""]})
    assert_same(only_batch({"x": [[1, 2], [3, 4]]}), {"x": torch.tensor([[1, 2], [3, 4]])})
    records = np.array([(1, 2.5)], [("a", ">i2"), ("b", "f4")])
    assert_same(ArrayDataset(records)[0], {"a": np.int16(1), "b": np.float32(2.5)})
    assert only_batch(np.array(["1970-01-02"], "M8[D]")).tolist() == [86_400 * 10**9]


def test_ragged_rows_are_lists_or_padded():
    tokens = ragged([1, 2, 3], [4, 5], [])
    assert_same(
        only_batch(tokens), [torch.tensor([1, 2, 3]), torch.tensor([4, 5]), torch.zeros(0).long()]
    )
    expected = Padded(torch.tensor([[1, 2, 3], [4, 5, -1], [-1] * 3]), torch.tensor([3, 2, 0]))
    assert_same(only_batch(tokens, pad_value=-1), expected)
    assert only_batch(tokens, pad_value=0, dtype=torch.bfloat16).values.dtype == torch.bfloat16
    only_batch(tokens)[0].zero_()
    ArrayDataset(tokens)[0][:] = 0
    assert tokens[0].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="pad_value"):
        only_batch(tokens, pad_value=-1, dtype=np.uint8)


def test_raggedness_is_the_columns_not_the_batchs():
    batches = list(ArrayDataLoader(ragged([1, 2], [3, 4], [5]), batch_size=2))
    assert [type(batch) for batch in batches] == [list, list]


def test_rows_that_vary_along_two_axes_are_padded_along_both():
    values, lengths = only_batch(ragged(np.ones((1, 2)), np.ones((2, 1))), pad_value=0)
    assert values.tolist() == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]
    assert lengths.tolist() == [[1, 2], [2, 1]]


def test_windows_of_ragged_rows_nest():
    windows = ArrayDataset(ragged([1], [2, 3], [4])).windows(2)
    (batch,) = DataLoader(windows, 2)
    assert [[row.tolist() for row in window] for window in batch] == [[[1], [2, 3]], [[2, 3], [4]]]
    (padded,) = DataLoader(windows, 2, pad_value=0)
    assert padded.values.tolist() == [[[1, 0], [2, 3]], [[2, 3], [4, 0]]]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok"])
def test_sparse_matrices_give_dense_rows(form):
    matrix = scipy.sparse.random(50, 9, 0.2, form, np.float32, random_state=0)
    loader = ArrayDataLoader(matrix, batch_size=7, shuffle=True)
    assert_same(torch.cat(list(loader)).numpy(), matrix.toarray()[loader.index])


def test_repeated_sparse_cells_add_up_and_sparse_tensors_work():
    matrix = scipy.sparse.csr_matrix(([1, 2], [0, 0], [0, 2]), (1, 2))
    assert ArrayDataset(matrix)[0].tolist() == [3, 0]
    assert_same(only_batch(torch.eye(3).to_sparse()), torch.eye(3))


def test_dtype_casts_all_numeric_fields_or_each():
    arrays = {"x": np.array([0.1]), "y": np.array([1]), "text": np.array(["a"])}

    def types(dtype):
        return [getattr(field, "dtype", str) for field in only_batch(arrays, dtype=dtype).values()]

    assert types(np.float32) == [torch.float32, torch.float32, str]
    assert types(torch.bfloat16) == [torch.bfloat16, torch.bfloat16, str]
    assert types({"y": torch.int8}) == [torch.float64, torch.int8, str]
    assert types(["float16", None, None]) == [torch.float16, torch.int64, str]
    for wrong, cause in [({"z": int}, "'z'"), ([int], "1 values for 3"), ({"text": int}, "'text'")]:
        with pytest.raises(ValueError, match=cause):
            types(wrong)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2.5, "int64"),
        (300, "int8"),
        (-1, "uint64"),
        (np.nan, "int32"),
        (2.0**63, "int64"),
        (2, bool),
        (1e300, "float32"),
        (70_000, "float16"),
        (1 + 2j, "float64"),
        (2**63, "int64"),
        (3.4e38, torch.bfloat16),
        (1000.0, torch.float8_e4m3fn),
    ],
)
def test_a_cast_that_changes_a_value_is_an_error(value, dtype):
    with pytest.raises(ValueError, match=r"array 'x' holds .* cannot hold"):
        only_batch({"x": np.array([value])}, dtype=dtype)


def test_types_that_only_torch_has():
    tensor = torch.arange(6.0).reshape(3, 2).bfloat16()
    assert_same(only_batch(tensor), tensor)
    assert_same(only_batch(tensor, dtype=torch.int8), tensor.to(torch.int8))
    assert_same(only_batch(tensor.float().requires_grad_()), tensor.float())


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [([np.arange(3), np.arange(4)], "array 0 has 3, array 1 has 4"), ([], "at least one"),
     (np.float64(1), "single value"), ({"a": ["x", 1]}, "'a' holds 'int', 'str'"),
     ([np.ma.masked_equal([1, 2], 1)], "masked"), ([[2**53 + 1, 0.5]], "cannot hold"),
     ([[[1], [[1]]]], "number of axes")],
)  # fmt: skip
def test_bad_arrays_are_named(arrays, cause):
    with pytest.raises(ValueError, match=cause):
        ArrayDataset(arrays)


@pytest.mark.parametrize("ids", [["a", "é"], [("a", 1), ("b", 2)], [1, "1"], [2**70, -1]])
def test_ids_come_back_as_they_were_given(ids):
    assert only_batch(np.arange(2), ids=ids, return_ids=True)[1] == ids
    with pytest.raises(ValueError, match="ids has 2 values for 3 rows"):
        ArrayDataset(np.arange(3), ids)


@pytest.mark.parametrize("source", ["?", "u1", "i2", "u2", "i8", "f2", "f4"])
def test_large_casts_to_bfloat16_are_torchs(source):
    values = (np.random.default_rng(0).random((600, 1000)) * 250).astype(source)
    batch = next(iter(ArrayDataLoader(values, batch_size=600, dtype=torch.bfloat16)))
    assert torch.equal(batch, torch.from_numpy(values.astype("f4")).bfloat16())


@pytest.mark.parametrize(("source", "stray"), [("i2", -32768), ("f4", 449)])
def test_one_value_of_many_that_overflows_a_narrow_float_is_refused(source, stray):
    values = np.zeros(1 << 20, source)
    values[12345] = stray
    with pytest.raises(ValueError, match=f"holds {stray}"):
        ArrayDataset(values, dtype=torch.float8_e4m3fn)[:]


@pytest.mark.parametrize("lengths", [[3, 0, 5], [900, 0, 41], [900, 900], [0, 0], [7]])
@pytest.mark.parametrize("inner", [(), (2,)])
@pytest.mark.parametrize("dtype", ["i8", ">i8"])
def test_padded_rows_are_torchs_and_the_callers(lengths, inner, dtype):
    rows = [2**60 + np.arange(length * 2).reshape(length, *inner or (2,)) for length in lengths]
    rows = [row if inner else row[:, 0] for row in rows]
    expected = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True).where(
        torch.arange(max(lengths)).reshape(-1, *[1] * len(inner))
        < torch.tensor(lengths).reshape(-1, 1, *[1] * len(inner)),
        -1,
    )
    source = ragged(*[row.astype(dtype) if len(row) or not any(lengths) else [] for row in rows])
    loader = ArrayDataLoader(source, batch_size=len(rows), pad_value=-1)
    for _ in range(2):
        batch = next(iter(loader))
        assert_same(tuple(batch), (expected, torch.tensor(lengths)))
        batch.values.zero_()


@pytest.mark.parametrize("value", [10**20, 0j, 0.5])
def test_any_number_that_the_type_holds_can_pad(value):
    rows = ragged(np.ones(500, "f4"), np.ones(1, "f4"))
    assert only_batch(rows, pad_value=value).values[1, -1] == np.float32(value.real)


def test_datasets_cast_to_bfloat16_can_be_concatenated():
    values = np.arange(6.0).reshape(3, 2)
    dataset = ArrayDataset(values, dtype=torch.bfloat16)
    expected = torch.from_numpy(np.concatenate([values, values])).bfloat16()
    assert_same(next(iter(DataLoader(dataset + dataset, 6))), expected)
    assert_same(next(iter(DataLoader(dataset + dataset, 2, sampler=[4, 0]))), expected[[4, 0]])


def doubled(matrix):
    matrix.data = matrix.data * 2


def thresholded(matrix):
    matrix.data = np.where(matrix.data > 2, matrix.data, 0)
    matrix.eliminate_zeros()


@pytest.mark.parametrize(
    "change", [methodcaller("sum"), methodcaller("eliminate_zeros"), doubled, thresholded]
)
def test_a_sparse_matrix_gives_its_own_rows_however_its_arrays_are_rewritten(change):
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 4, 3000).astype("f4"), rng.integers(0, 9, 3000)
    matrix = scipy.sparse.csr_matrix((*cells, np.arange(301) * 10), (300, 9))
    dataset = ArrayDataset(matrix)
    change(matrix)
    for count in (1, 300):
        assert_same(dataset[:count], matrix.toarray()[:count])
