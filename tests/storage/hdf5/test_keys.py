import pickle

import h5py
import numpy as np
import pytest
import scipy.sparse
import torch

from easyloader import DataLoader, H5DataLoader, H5Dataset
from tests.support import assert_same, ragged, write_csr, write_h5


@pytest.fixture
def table(path):
    text = np.array(["é", "b"], h5py.string_dtype())
    return write_h5(
        path,
        a=np.float32([1, 2]),
        m=np.int8([[3, 4], [5, 6]]),
        name=text,
        fixed=np.array(["é".encode(), b""]),
    )


def test_the_shape_of_keys_is_the_shape_of_samples(table):
    assert_same(H5Dataset(table, "a")[0], np.float32(1))
    assert_same(H5Dataset(table, ["a", "name"])[0], (np.float32(1), "é"))
    assert_same(H5Dataset(table, [["m", "a"], "fixed"])[0], (np.float32([3, 4, 1]), "é"))
    assert_same(H5Dataset(table, {"x": ["a"]})[1], {"x": np.float32([2])})
    dataset = H5Dataset(table, ids="name")
    assert list(dataset[0]) == ["a", "fixed", "m"]
    assert dataset.ids.tolist() == ["é", "b"]


def test_compounds_are_dicts_and_variable_rows_are_ragged(path):
    dtype = np.dtype(
        [("n", ">i2"), ("text", h5py.string_dtype()), ("tokens", h5py.vlen_dtype("i4"))]
    )
    write_h5(path, x=np.array([(1, "é", np.int32([1, 2, 3])), (2, "", np.int32([4, 5]))], dtype))
    loader = H5DataLoader(path, "x", batch_size=2, dtype={"n": "f4"})
    for _ in range(2):
        (batch,) = loader
        tokens = [torch.tensor([1, 2, 3]).int(), torch.tensor([4, 5]).int()]
        assert_same(batch, {"n": torch.tensor([1.0, 2]), "text": ["é", ""], "tokens": tokens})
        batch["tokens"][0].zero_()


@pytest.fixture
def records(path):
    with h5py.File(path, "w") as file:
        file["version"] = 3
        for number in (10, 2, 1):
            record = file.create_group(f"r{number}")
            record["length"] = number if number > 1 else 1.5
            record["label"], record["code"] = f"é{number}", np.bytes_(b"c" * number)
            record.create_dataset(
                "signal", data=np.arange(number), compression="gzip" if number == 2 else None
            )
    return path


@pytest.mark.parametrize("memory_budget", [1, 10**6])
def test_one_group_per_record(records, memory_budget):
    dataset = H5Dataset(
        records, ["*/length", "*/label", "r*/code", "*/signal"], memory_budget=memory_budget
    )
    texts = [np.array(["é1", "é2", "é10"], object), np.array(["c", "cc", "c" * 10], object)]
    expected = (np.array([1.5, 2, 10]), *texts, ragged(*map(np.arange, (1, 2, 10))))
    assert_same(pickle.loads(pickle.dumps(dataset))[:], expected)
    assert dataset.ids.tolist() == ["r1", "r2", "r10"]
    assert H5Dataset([records] * 2, "*/length", "*/label").ids.tolist() == ["é1", "é2", "é10"] * 2


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("label", r"use '\*/label'"),
        (None, "single value"),
        ("*/nope", "missing from '/r1'.*'label'"),
        ("*", r"such as '\*/code'"),
        ("z*/label", "matches no dataset"),
        ("r1", "is a group.*'r1/label'"),
        (["*/label", "r1*/label"], "differ in members: 'r2'"),
    ],
)
def test_keys_that_miss_the_records_are_explained(records, keys, cause):
    with pytest.raises(ValueError, match=cause):
        H5Dataset(records, keys)


def test_bad_keys_and_files_are_named_and_leave_nothing_open(path, tmp_path):
    write_h5(path, x=np.arange(3), y=np.arange(4))
    with pytest.raises(ValueError, match=r"'nope'.*'x', 'y'") as missing:
        H5Dataset(path, ["x", "nope"])
    with pytest.raises(ValueError, match="'x' has 3, 'y' has 4") as unequal:
        H5Dataset(path)
    with pytest.raises(ValueError, match="'x' has 3, 'y' has 4"):
        H5Dataset(path, "x", ids="y")
    with h5py.File(path, "w") as file:
        file["link"] = h5py.ExternalLink("gone.h5", "x")
    # The file could be written although the errors' tracebacks were still alive.
    assert missing.traceback
    assert unequal.traceback
    with pytest.raises(OSError, match=r"gone\.h5"):
        H5Dataset(path, "link")
    with pytest.raises(FileNotFoundError, match="absent"):
        H5Dataset(tmp_path / "absent*.h5")
    path.write_text("a,b")
    for not_hdf5 in (path, tmp_path):
        with pytest.raises(ValueError, match=not_hdf5.name):
            H5Dataset(not_hdf5)


def test_many_files_come_in_natural_order_whatever_their_layouts(tmp_path):
    for number, options in {10: {}, 2: {"compression": "gzip"}, 1: {"dtype": ">i8"}}.items():
        write_h5(tmp_path / f"part{number}.h5", options, x=[number] * 3)
        with h5py.File(tmp_path / f"part{number}.h5", "a") as file:
            file["text"] = np.array([b"t" * number] * 3)
    dataset = H5Dataset(tmp_path / "part*.h5", ["x", "text"])
    assert dataset[::3][0].tolist() == [1, 2, 10]
    assert dataset[::3][1].tolist() == ["t", "tt", "t" * 10]
    assert dataset.windows(2).index.tolist() == [0, 1, 3, 4, 6, 7]


@pytest.mark.parametrize(
    "odd", [{"x": np.zeros((2, 4))}, {"x": np.zeros((2, 3), "f4")}, {"z": [1]}, {"y": [1]}]
)
def test_a_file_that_differs_is_named(tmp_path, odd):
    arrays = {"x": np.zeros((2, 3)), "y": [1, 2]}
    write_h5(tmp_path / "a.h5", **arrays)
    write_h5(tmp_path / "odd.h5", **odd if "z" in odd else arrays | odd)
    with pytest.raises(ValueError, match=r"odd\.h5"):
        H5Dataset(tmp_path / "*.h5", ["x", "y"])


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "chunks": (50,)}])
def test_csr_groups(path, options):
    matrix = scipy.sparse.random(300, 40, 0.2, "csr", np.float32, random_state=0)
    write_csr(path, matrix, **options)
    dataset = H5Dataset([path, path], "X", grain_size="auto", memory_budget=9000)
    loader = DataLoader(dataset, 32, shuffle=True)
    assert_same(torch.cat(list(loader)).numpy(), matrix.toarray()[loader.index % 300])


def test_a_csr_index_outside_the_matrix_never_lands_in_another_row(path):
    matrix = scipy.sparse.identity(3, format="csr")
    matrix.indices[0] = 4
    write_csr(path, matrix)
    with pytest.raises(ValueError, match="index 4"):
        H5Dataset(path, "X")[:]


@pytest.mark.parametrize("chunks", [True, (7, 333), (400, 1)])
@pytest.mark.parametrize("codec", [{"compression": "gzip", "shuffle": True}, {"scaleoffset": 0}])
def test_large_compressed_members_are_h5pys(path, chunks, codec):
    rng, other = np.random.default_rng(0), path.with_name("other.h5")
    rows = [rng.integers(1, 99, (400 + number, 333)).astype(">i4") for number in range(4)]
    with h5py.File(path, "w") as file, h5py.File(other, "w") as linked:
        for number, home in enumerate([file, file, linked]):
            home.create_dataset(f"r{number}/x", data=rows[number], chunks=chunks, **codec)
        file["r2"] = h5py.ExternalLink(other.name, "r2")
        file.create_dataset("r3/x", (403, 333), ">i4", chunks=chunks, **codec)[:, :200] = 5
    with h5py.File(path) as file:
        expected = [file[f"r{number}/x"][...].astype("i4") for number in range(4)]
    assert_same(H5Dataset(path, "*/x")[:].tolist(), expected)
