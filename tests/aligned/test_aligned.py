import h5py
import numpy as np
import pytest
import torch

from easyloader import DataLoader, aligned
from tests.support import assert_same


@pytest.fixture
def file(path):
    with aligned.File(path, "w") as file:
        file.register(np.arange(20).reshape(10, 2), "central")
        file.register(np.array(["fold1", "fold10"] * 5), 0, name="split")
        file.register(np.arange(4), "unstructured", length=9, name="counts")
        file.register([[1]], "unstructured", length=9, name="images", mode="separate")
        yield file


def contents(file):
    found = {}
    file.visititems(
        lambda key, node: found.update(
            {key: (repr(dict(node.attrs)), isinstance(node, h5py.Dataset) and node[...].tolist())}
        )
    )
    return found


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f: f.register([300, 1], 1, name="a", dtype_save="int8"), "300"),
        (
            lambda f: f.register([[1], [300]], 1, name="a", mode="separate", dtype_save="int8"),
            "300",
        ),
        (lambda f: f.register(["long", "a"], 1, name="a", dtype_save="S2"), "4 bytes"),
        (lambda f: f.register([1, 2, 3], 1, name="a"), "3 rows, but axis 1"),
        (lambda f: f.register([1], 2, name="a"), "no axis 2"),
        (lambda f: f.register([1, 2], 1), "needs a name"),
        (lambda f: f.register([1], "central"), "already"),
        (lambda f: f.register([1, 2], 1, name="a", mode="dense"), "mode"),
        (lambda f: f.register([[1], [1, 2]], 1, name="a"), "vlen"),
        (lambda f: f.register([1, 2], 1, name="a", dtype_load="object"), "dtype_load"),
        (lambda f: f.register(([[5]], [1], (3,)), "unstructured", name="a", mode="coo"), "index 5"),
        (lambda f: f.register([0.5, 1], 1, name="a", dtype_load="int8"), "0.5"),
        (lambda f: f.append([2.7], "unstructured/counts"), "2.7"),
        (lambda f: f.append([[1], [2.7]], "unstructured/images"), "2.7"),
        (lambda f: f.append([1] * 6, "unstructured/counts"), "room for 5"),
        (lambda f: f.append([[1]], "unstructured/counts"), "shape"),
        (lambda f: f.append([1], "0/nope"), "'0/nope'.*'0/split'"),
    ],
)
def test_a_refusal_leaves_the_file_as_it_was(file, call, cause):
    before = contents(file)
    with pytest.raises(ValueError, match=cause):
        call(file)
    assert contents(file) == before


def test_a_write_that_fails_counts_no_rows(file, monkeypatch):
    before = contents(file)
    monkeypatch.setattr(h5py.Dataset, "__setitem__", lambda *_: 1 / 0)
    for write in (
        lambda: file.register([1, 2], 1, name="a"),
        lambda: file.append([1], "unstructured/counts"),
    ):
        with pytest.raises(ZeroDivisionError):
            write()
    assert contents(file) == before


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda f: aligned.Dataset(f, subset=("0/split", "fold1")), r"fold1\$.*fold1\.\*"),
        (lambda f: aligned.Dataset(f, subset=("0/nope", "a")), "'0/nope'"),
        (lambda f: aligned.Dataset(f, subset=np.array([True, False])), "mask of 2"),
        (lambda f: aligned.Dataset(f, sampling=2), "axis 2"),
        (lambda f: aligned.SliceDataset(f, window_size=3, overlap=3), "overlap"),
        (lambda f: aligned.SliceDataset(f, window_indices=[[8, 11]]), r"\[8, 11\]"),
        (lambda f: aligned.SliceDataset(f, window_size=3, overlap=1).split([0.5, 0.5]), "overlap"),
    ],
)
def test_bad_arguments_are_named(file, build, cause):
    with pytest.raises(ValueError, match=cause):
        build(file)


def test_unfilled_rows_are_never_read(file):
    file.register(np.arange(4), 0, length=10, name="y")
    with pytest.raises(ValueError, match="4 of the 10 rows reserved for '0/y'"):
        aligned.Dataset(file)


def test_types_in_attributes_are_never_evaluated(file, tmp_path):
    file["central"].attrs["dtypes"] = ["int64", f"open({str(tmp_path / 'ran')!r}, 'w')"]
    with pytest.raises(ValueError, match="type of numbers or text"):
        aligned.Dataset(file)
    assert not (tmp_path / "ran").exists()


def test_text_of_any_length_and_empty_sparse_rows_can_be_appended(path):
    with aligned.File(path, "w") as file:
        file.register(np.zeros((1, 3)), "central", length=3, mode="csr")
        file.register(["a"], 0, length=3, name="text", dtype_save="bytes")
        file.append(np.zeros((1, 3)), "central")
        file.append(np.array([[0, 2, 0]]), "central")
        file.append(np.array(["café", "a longer one"], object), "0/text")
    (batch,) = DataLoader(aligned.Dataset(path), 3)
    assert batch["0/text"] == ["a", "café", "a longer one"]
    assert batch["central"].tolist() == [[0, 0, 0], [0, 0, 0], [0, 2, 0]]


def test_sparse_and_ragged_batches(path):
    matrix = np.float32([[0, 1, 2], [0, 0, 0], [3, 0, 0]])
    with aligned.File(path, "w") as file:
        file.register(matrix, "central", mode="csr", csr_load_sparse=True)
        file.register([[1, 2], [3, 4], [5, 6]], 0, name="tokens", mode="vlen")
    with h5py.File(path, "a") as file:
        file["central/indices"][:2], file["central/data"][:2] = [2, 1], [2, 1]
    for index in ([2, 1, 2], [1], [0, 2]):
        (batch,) = DataLoader(aligned.Dataset(path), batch_sampler=[index], pad_value=0)
        assert batch["central"].layout is torch.sparse_csr
        assert_same(batch["central"].to_dense().numpy(), matrix[index])
        assert batch["0/tokens"].lengths.tolist() == [2] * len(index)


def test_cells_are_selected_and_grouped_by_what_is_aligned_to_them(file):
    cells = aligned.Dataset(file, "coo", ("0/split", "fold1$"))
    assert cells[:]["central"].tolist() == [0, 1, 4, 5, 8, 9, 12, 13, 16, 17]
    parts = aligned.Dataset(file, "coo").split([0.5, 0.5], groups="0/split")
    assert [len(set(part[:]["0/split"])) for part in parts] == [1, 1]


def test_windows_shuffle_shard_and_split_beside_their_ids(file):
    windows = aligned.SliceDataset(file, window_size=3, overlap=2)
    for batch, ids in DataLoader(windows, 3, True, return_ids=True, rank=1, world_size=2):
        assert_same(batch["central"][:, 0, 0], ids * 2)
    left, right = windows.split([0.5, 0.5], shuffle=False)
    assert left.indices.max() <= right.indices.min()


def test_the_processor_and_the_indices_can_be_set(file):
    dataset = aligned.Dataset(file)
    dataset.sample_processor, dataset.indices = lambda _, sample: sample["central"][0], [4, 1]
    assert [batch.tolist() for batch in DataLoader(dataset, 2)] == [[8, 2]]


def test_close_lets_the_file_be_written(file, path):
    file.close()
    with aligned.Dataset(path, sample_processor=lambda f, sample: f["central"][0]) as dataset:
        assert dataset[1].tolist() == [0, 1]
    with aligned.File(path, "w") as file:
        assert not list(file)


def test_slices_carry_no_group_to_another_side_and_may_hold_bytes(path):
    with aligned.File(path, "w") as file:
        file.register(np.arange(200) // 10, "central")
        file.register(np.array([b"a", b"bb"] * 100), 0, name="b")
    train, test = aligned.SliceDataset(path, window_size=4).split([0.5, 0.5], groups="central")
    assert not set(train[:]["central"].ravel()) & set(test[:]["central"].ravel())
    uneven = aligned.SliceDataset(path, window_indices=[[0, 3], [5, 7]])
    assert next(iter(DataLoader(uneven, 2)))["0/b"] == [[b"a", b"bb", b"a"], [b"bb", b"a"]]
