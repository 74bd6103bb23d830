"""What each stage does between an epoch's rows and the batch, against torch and SciPy."""

import multiprocessing
import os
from collections import namedtuple

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.utils import data

from easyloader import ArrayDataset, Column, DataLoader, H5Dataset, aligned
from tests.support import assert_same, build, ragged, rows_of, write_csr

Pair = namedtuple("Pair", ["x", "y"])


def jittered(sample):
    x, y = sample
    assert (type(sample), type(x), type(y)) == (tuple, torch.Tensor, torch.Tensor)
    return Pair(x.mul_(2) + torch.rand(1), {"y": y, "odd": bool(y % 2)})


class Jittered(data.TensorDataset):
    def __getitem__(self, index):
        return jittered(tuple(tensor[index].clone() for tensor in self.tensors))


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("kind", ["arrays", "tensors", "list"])
def test_sample_transform_is_a_getitem_under_torch(kind, num_workers):
    x, y = np.arange(42, dtype="f4").reshape(21, 2), np.arange(21)
    tensors = torch.tensor(x), torch.tensor(y)
    dataset = {
        "arrays": ArrayDataset([x, y]),
        "tensors": data.TensorDataset(*tensors),
        "list": list(zip(x.copy(), y, strict=True)),
    }[kind]
    options = {"batch_size": 4, "shuffle": True, "num_workers": num_workers}
    torch.manual_seed(0)
    ours = list(DataLoader(dataset, sample_transform=jittered, **options))
    torch.manual_seed(0)
    assert_same(ours, list(data.DataLoader(Jittered(*tensors), **options)))
    assert x[1, 0] == 2


def test_a_batch_goes_through_sample_transform_collation_and_transform_in_turn():
    dataset = ArrayDataset({"tokens": ragged([1], [2, 3], [4]), "text": np.array(["a", "b", "c"])})
    options = {"sample_transform": lambda sample: (sample["tokens"].sum(), sample["text"])}
    (batch,) = DataLoader(dataset, 3, **options, transform=tuple)
    assert_same(batch, (torch.tensor([1, 5, 4]), ("a", "b", "c")))
    (batch,) = DataLoader(dataset, 3, **options, collate_fn=list, transform=len)
    assert batch == 3
    seen = []
    loader = DataLoader(dataset, 3, output="numpy", sample_transform=lambda s: seen.append(s) or 1)
    assert_same(list(loader), [np.ones(3, "i8")])
    assert type(seen[0]["tokens"]) is np.ndarray


@pytest.fixture(scope="module")
def matrix():
    """With repeated cells, unsorted indices and empty rows."""
    rng = np.random.default_rng(0)
    indptr = np.append(0, np.cumsum(rng.integers(0, 9, 200) * (np.arange(200) % 5 > 0)))
    cells = rng.integers(1, 9, indptr[-1]).astype("i2"), rng.integers(0, 30, indptr[-1])
    return scipy.sparse.csr_matrix((*cells, indptr), (200, 30))


@pytest.mark.parametrize("dtype", [None, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("way", ["plain", "workers", "torch's loop"])
@pytest.mark.parametrize("source", ["scipy", "mapped", "gzip", "files", "aligned"])
def test_sparse_fields_arrive_as_csr_tensors(tmp_path, matrix, source, way, dtype):
    keys, dense = {"central": "X", "0/y": "y"}, torch.tensor(matrix.toarray())
    options = {"dtype": {"central": dtype}}
    if source == "scipy":
        dataset = ArrayDataset({"central": matrix.copy(), "0/y": np.arange(200)}, **options)
    elif source == "aligned":
        with aligned.File(tmp_path / "a.h5", "w") as file:
            file.register(matrix, "central", mode="csr")
            file.register(np.arange(200), 0, name="y")
        dataset = aligned.Dataset(tmp_path / "a.h5", **options)
    else:
        layout = {"compression": "gzip"} if source == "gzip" else {}
        parts = [matrix[:70], matrix[70:]] if source == "files" else [matrix]
        paths = [write_csr(tmp_path / f"{at}.h5", one, **layout) for at, one in enumerate(parts)]
        dataset = H5Dataset(paths, keys, **options)
    workers = {"num_workers": 1, "transform": dict} if way == "workers" else {}
    loader = DataLoader(dataset, 16, True, sparse=True, return_ids=True, **workers)
    if way == "torch's loop":
        loader = data.DataLoader(
            dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn
        )
    with torch.sparse.check_sparse_tensor_invariants(False):
        batches = list(loader)
    for batch, ids in batches:
        csr = batch["central"]
        assert (csr.layout, batch["0/y"].layout) == (torch.sparse_csr, torch.strided)
        parts = csr.crow_indices(), csr.col_indices(), csr.values()
        torch.sparse_csr_tensor(*parts, csr.shape, check_invariants=True)
        assert_same(csr.to_dense(), dense[ids].to(dtype))
    assert sum(len(ids) for _, ids in batches) == 200


class Squares(Column):
    """A source as a user would add one."""

    def __init__(self, length):
        super().__init__(length, "f4", (2,), name="the squares")

    def read(self, rows, out):
        assert (rows.dtype, out.shape, out.flags.c_contiguous) == ("i8", (len(rows), 2), True)
        if 77 in rows:
            raise OSError("row 77 is lost")
        out[:, 0], out[:, 1] = rows, rows**2


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "transform": list}])
def test_a_column_of_the_users_is_a_source_and_fails_only_its_own_batch(workers):
    dataset = ArrayDataset([Squares(200), np.arange(200)], dtype=["f8", None])
    assert dataset[3][0].tolist() == [3, 9]
    assert dataset.windows(2)[4][0].tolist() == [[4, 16], [5, 25]]
    batches = iter(DataLoader(dataset, 5, **workers))
    before = [next(batches) for _ in range(15)]
    with pytest.raises(OSError, match="row 77 is lost"):
        next(batches)
    x, y = map(torch.cat, zip(*before, *batches, strict=True))
    assert y.tolist() == [*range(75), *range(80, 200)]
    assert x[:, 1].tolist() == (y**2).tolist()


class Watched(Column):
    def __init__(self):
        super().__init__(50, "i8")
        self.owner = os.getpid()

    def read(self, rows, out):
        assert os.getpid() == self.owner
        out[...] = rows


@pytest.mark.parametrize("context", multiprocessing.get_all_start_methods()[:2])
def test_workers_never_read(context):
    options = {"num_workers": 1, "multiprocessing_context": context, "transform": torch.neg}
    batches = list(DataLoader(ArrayDataset(Watched()), 8, **options))
    assert torch.cat(batches).tolist() == list(range(0, -50, -1))


def widened(batch):
    return batch.repeat(1, 40), batch.numpy() + 1


def test_batches_of_any_size_travel_to_workers_and_back():
    x = np.random.default_rng(0).random((100, 3000), "f4")
    for options in ({"batch_size": 9}, {"batch_sampler": [[1], list(range(99)), [5, 2]]}):
        loaders = [
            DataLoader(ArrayDataset(x), transform=widened, num_workers=count, **options)
            for count in (0, 2)
        ]
        assert_same(*map(list, loaders))


def test_a_column_is_the_same_after_loops_as_before(tmp_path):
    dataset = build("tight", tmp_path, 300, grain_size="auto")
    parts = [part for column in dataset._table.columns for part in column.walk()]
    before = [dict(vars(part)) for part in parts]
    assert sorted(rows_of(DataLoader(dataset, 7, True))) == list(range(300))
    for part, attributes in zip(parts, before, strict=True):
        assert all(vars(part)[name] is attributes.get(name) for name in vars(part))


def test_a_loader_says_how_it_reads(tmp_path):
    loader = DataLoader(build("gzip", tmp_path, 50), 5, sample_transform=dict)
    assert loader.is_sliced
    assert "key 'x': float32 of shape 3, read ahead" in loader.explain()
    assert "row by row for sample_transform" in loader.explain()
    loader = DataLoader(data.TensorDataset(torch.ones(3, requires_grad=True)))
    assert not loader.is_sliced
    assert "requires gradients" in loader.explain()


def test_each_backends_loader_has_its_module():
    from easyloader.loader import array, df, h5

    names = [
        array.ArrayDataLoader.__module__,
        df.DFDataLoader.__module__,
        h5.H5DataLoader.__module__,
    ]
    assert names == [array.__name__, df.__name__, h5.__name__]
