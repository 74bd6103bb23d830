"""Rows that are not along a key's first axis, and keys that are stacked or are fields."""

import pickle

import h5py
import numpy as np
import pytest
import torch

from easyloader import DataLoader, H5DataLoader, H5Dataset
from easyloader.storage.hdf5.chunked import DirectChunks
from tests.support import assert_same, write_h5

VALUES = np.arange(9 * 10 * 11, dtype=np.int16).reshape(9, 10, 11)
TILES = {"chunks": (2, 3, 4), "compression": "gzip"}
LAYOUTS = [{}, {"dtype": ">i2"}, TILES, {"chunks": (2, 10, 11)}, {"scaleoffset": 0}]


def assert_boxes(dataset, expected, size):
    rng = np.random.default_rng(0)
    rows = rng.integers(0, len(expected), 12)
    corners = np.array([rng.integers(np.subtract(expected[row].shape, size) + 1) for row in rows])
    boxes = dataset.patches(size, at=np.column_stack([rows, corners]))[:]
    for box, row, corner in zip(boxes, rows, corners, strict=True):
        assert_same(box, expected[row][tuple(map(slice, corner, corner + size))])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("memory_budget", [500, 10**6])
def test_rows_along_another_axis(path, layout, axis, memory_budget):
    write_h5(path, layout, x=VALUES)
    expected = np.concatenate([np.moveaxis(VALUES, axis, 0)] * 2)
    loader = H5DataLoader(
        [path, path], "x", axis=axis, batch_size=4, shuffle=True, grain_size="auto",
        memory_budget=memory_budget,
    )  # fmt: skip
    assert_boxes(loader.dataset, expected, (3, 4))
    assert_same(torch.cat(list(loader)).numpy(), expected[loader.index])


def test_axis_goes_field_by_field(path):
    write_h5(path, x=VALUES, y=np.ones((11, 2)), name=np.arange(11))
    for keys, axis in (["x", "y"], [-1, 0]), ({0: "x", 1: "y"}, {0: 2}):
        sample = H5Dataset(path, keys, "name", axis=axis)[3]
        assert_same((sample[0], sample[1]), (VALUES[..., 3], np.ones(2)))
    with pytest.raises(ValueError, match="same number of rows"):
        H5Dataset(path, ["x", "x"], axis=[0, 1])
    with pytest.raises(TypeError, match="axis must be an integer"):
        H5Dataset(path, ["x", "y"], axis=[0, "last"])
    for axis, cause in (
        (3, r"shape \(9, 10, 11\)"),
        ([0], "1 values for 2"),
        ({"x": 0}, "not named"),
    ):
        with pytest.raises(ValueError, match=cause):
            H5Dataset(path, ["x", "y"], axis=axis)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.parametrize("count", [2, 10])
@pytest.mark.parametrize("dtype", [None, "f4"])
def test_one_row_per_file(tmp_path, layout, is_ragged, count, dtype):
    volumes = [VALUES[: 9 - number % 4 * is_ragged] + number for number in range(count)]
    for number, volume in enumerate(volumes):
        write_h5(tmp_path / f"scan{number}.h5", layout, x=volume)
    dataset = H5Dataset(tmp_path / "*.h5", "x", one_row_per_file=True, dtype=dtype)
    volumes = [volume.astype(dtype or volume.dtype) for volume in volumes]
    assert dataset.ids.tolist() == [f"scan{number}.h5" for number in range(count)]
    assert_boxes(dataset, volumes, (3, 4, 5))
    assert_same(dataset.explode()[:], np.concatenate(volumes))
    rows = pickle.loads(pickle.dumps(dataset))[[1, 0, 1]]
    assert (rows.dtype == object) == is_ragged
    assert_same(list(rows), [volumes[1], volumes[0], volumes[1]])


def test_single_values_are_rows_of_their_files(tmp_path):
    for number, name in enumerate(["a", "bé"]):
        (tmp_path / name).mkdir()
        write_h5(tmp_path / name / "scan.h5", label=number, name=name, x=np.ones(number + 1))
    loader = H5DataLoader(tmp_path / "*" / "*.h5", one_row_per_file=True, batch_size=2, pad_value=0)
    (batch,) = loader
    assert (batch["label"].tolist(), batch["name"]) == ([0, 1], ["a", "bé"])
    assert batch["x"].values.tolist() == [[1, 0], [1, 1]]
    assert loader.ids.tolist() == ["a/scan.h5", "bé/scan.h5"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_inner_list_of_images_is_channels(path, layout):
    write_h5(path, layout, u=VALUES, v=-VALUES, w=VALUES + 1)
    with h5py.File(path, "a") as file:
        file["half"], file["narrow"] = VALUES / 2, VALUES[..., :3]
    expected = np.stack([VALUES, -VALUES, VALUES / 2], axis=1)
    assert_same(H5Dataset(path, [["u", "v", "half"]])[:], (expected,))
    dataset = H5Dataset(path, {"x": ["u", "v", "half"]}, dtype="f4")
    assert_same(dataset[4], {"x": expected[4].astype("f4")})
    out = dataset.patches((2, 3, 4), at=[[5, 1, 2, 3], [0, 0, 7, 7]])[:]["x"]
    assert_same(out, np.float32([expected[5, 1:, 2:5, 3:7], expected[0, :2, 7:, 7:]]))
    with pytest.raises(ValueError, match=r"one shape.*'narrow'"):
        H5Dataset(path, [["u", "narrow"]])


def test_channels_may_differ_in_shape_from_file_to_file(tmp_path):
    for length in (5, 9):
        part = VALUES[:length]
        write_h5(tmp_path / f"{length}.h5", TILES, t1=part, t2=part / 2, other=VALUES[: length - 1])
    expected = [np.stack([VALUES[:length], VALUES[:length] / 2]).astype("f4") for length in (5, 9)]
    (batch,) = H5DataLoader(
        tmp_path / "*.h5", [["t1", "t2"]], one_row_per_file=True, dtype="f4", batch_size=2
    )
    assert_same([row.numpy() for row in batch[0]], expected)
    dataset = H5Dataset(tmp_path / "*.h5", [["t1", "t2"]], one_row_per_file=True, dtype="f4")
    assert_same(dataset.patches((3, 4, 5))[-1], (expected[1][:, -3:, -4:, -5:],))
    with pytest.raises(ValueError, match=r"in row 0 key 't1' has \[5, 10, 11\]"):
        H5Dataset(tmp_path / "*.h5", [["t1", "other"]], one_row_per_file=True)[0]


def test_a_files_texts_are_one_row(tmp_path):
    for words in ["a"], ["b", "é"]:
        write_h5(tmp_path / f"{len(words)}.h5", words=np.array(words, h5py.string_dtype()))
    (batch,) = H5DataLoader(tmp_path / "*.h5", "words", one_row_per_file=True, batch_size=2)
    assert list(map(list, batch)) == [["a"], ["b", "é"]]


@pytest.mark.parametrize(
    ("keys", "options", "size", "chunks"),
    [(["x"], {"axis": -1}, (2, 3), 1), ([["x", "x"]], {}, (2, 3, 4), 2),
     (["x"], {"one_row_per_file": True}, (2, 3, 5), 2),
     (["ragged"], {"one_row_per_file": True}, (2, 3, 5), 2)],
)  # fmt: skip
def test_a_box_decodes_only_the_chunks_under_it(tmp_path, monkeypatch, keys, options, size, chunks):
    for length in (8, 9):
        write_h5(tmp_path / f"{length}.h5", TILES, x=VALUES, ragged=VALUES[:length])
    decoded, read_chunks = [], DirectChunks.read_chunks

    def counting(self, numbers, buffers):
        decoded.extend(numbers)
        read_chunks(self, numbers, buffers)

    monkeypatch.setattr(DirectChunks, "read_chunks", counting)
    (box,) = H5Dataset(tmp_path / "*.h5", keys, **options).patches(size)[0]
    assert box.shape == size
    assert len(decoded) == chunks


@pytest.mark.parametrize("layout", [{}, {"compression": "gzip"}])
def test_fields_of_a_compound_are_keys(path, layout):
    table = np.array([(1, 0.5, b"b"), (2, 1.5, b"a"), (3, 2.5, b"")], "i4,f4,S1")
    write_h5(path, layout, obs=table)
    dataset = H5Dataset(
        [path, path], [["obs/f0", "obs/f1"], "obs/f2"], "obs/f0", categories={"obs/f2": True}
    )
    (numbers, codes), _ = DataLoader(dataset, 3)
    assert (numbers.tolist(), codes.tolist()) == ([[1, 0.5], [2, 1.5], [3, 2.5]], [1, 0, -1])
    assert (list(dataset.categories["obs/f2"]), dataset.ids[:3].tolist()) == (["a", "b"], [1, 2, 3])
    assert len(dataset._resources.ledger.fit.cached) == len(layout)
    with pytest.raises(ValueError, match="no field 'nope'; it has 'f0', 'f1', 'f2'"):
        H5Dataset(path, "obs/nope")
