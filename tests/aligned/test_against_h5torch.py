"""h5torch is the oracle: each library reads the other's files and gives the same samples."""

import pickle

import h5torch
import numpy as np
import pytest
import scipy.sparse
import torch

from easyloader import DataLoader, aligned
from tests.support import assert_same

RNG = np.random.default_rng(0)
MATRIX = RNG.random((12, 5)) * (RNG.random((12, 5)) < 0.4)
TOKENS = [RNG.integers(0, 99, 1 + row % 4) for row in range(12)]
IMAGES = [RNG.random((1 + row % 3, 1 + row % 2)) for row in range(12)]
SPLITS = np.array(["train", "val", "test"] * 4)
CENTRALS = {
    "N-D": (MATRIX, [0, 1, "coo"]),
    "N-D cube": (RNG.random((12, 5, 3)), [0, 1, 2, "coo"]),
    "csr": (scipy.sparse.csr_matrix(MATRIX), [0]),
    "coo": (MATRIX, ["coo"]),
    "coo cube": (
        (np.array([[0, 9, 3, 3], [4, 0, 1, 2], [1, 1, 0, 0]]), np.arange(4.0), (12, 5, 2)),
        ["coo"],
    ),
    "vlen": (TOKENS, [0]),
    "separate": (IMAGES, [0]),
}
CASES = [(central, sampling) for central, (_, ways) in CENTRALS.items() for sampling in ways]
each_writer = pytest.mark.parametrize("writer", [h5torch, aligned], ids=["theirs", "ours"])


def write(library, path, central, sparse=True):
    with library.File(str(path), "w") as file:
        mode = central.split()[0]
        file.register(
            CENTRALS[central][0], "central", mode=mode, dtype_save="float32", dtype_load="float64"
        )
        file.register(np.arange(12), 0, name="y", dtype_save="int8")
        file.register(SPLITS, 0, name="split", dtype_save="bytes", dtype_load="str")
        file.register(SPLITS.astype(bytes), 0, name="raw")
        file.register(MATRIX, 0, name="dense", mode="csr", dtype_load="float32")
        file.register(TOKENS, 0, name="tokens", mode="vlen", dtype_save="int16", dtype_load="int64")
        file.register(IMAGES, 0, name="images", mode="separate")
        file.register(np.arange(7), "unstructured", name="other")
        if sparse:
            file.register(MATRIX, 0, name="sparse", mode="csr", csr_load_sparse=True)
        if mode not in ("vlen", "separate"):
            file.register(np.arange(10).reshape(5, 2) % 3 == 0, 1, name="flags")
    return str(path)


def samples(dataset):
    listed = [dataset[position] for position in range(len(dataset))]
    dataset.close()
    return listed


@each_writer
@pytest.mark.parametrize(("central", "sampling"), CASES)
@pytest.mark.parametrize("subset", [None, np.array([2, 0, 2])])
def test_samples(tmp_path, writer, central, sampling, subset):
    theirs = samples(
        h5torch.Dataset(write(h5torch, tmp_path / "theirs.h5t", central), sampling, subset)
    )
    path = write(writer, tmp_path / "file.h5t", central)
    assert_same(samples(h5torch.Dataset(path, sampling, subset)), theirs)
    for in_memory in (False, True):
        dataset = aligned.Dataset(path, sampling, subset, in_memory=in_memory)
        assert_same(dataset.__getitems__(range(len(dataset)))[:], theirs)
        assert_same(samples(pickle.loads(pickle.dumps(dataset))), theirs)


@each_writer
@pytest.mark.parametrize(("central", "sampling"), [case for case in CASES if case[1] != "coo"])
@pytest.mark.parametrize(
    "windows",
    [
        {"window_size": 2},
        {"window_size": 3, "overlap": 1},
        {"window_indices": np.array([[1, 3], [0, 3]])},
    ],
)
def test_windows(tmp_path, writer, central, sampling, windows):
    path = write(writer, tmp_path / "file.h5t", central, sparse=False)
    theirs = h5torch.SliceDataset(path, sampling, **windows)
    ours = aligned.SliceDataset(path, sampling, **windows)
    assert_same(ours.indices, theirs.indices)
    assert_same(samples(ours), samples(theirs))


@pytest.mark.parametrize(
    "subset", [("0/split", "train|val"), ("0/split", "t"), np.arange(12) % 5 == 0]
)
def test_subsets_and_processors(path, subset):
    def process(file, sample):
        return sample["central"] + file["unstructured/other"][3], sample["0/split"]

    with aligned.File(write(aligned, path, "N-D")) as file:
        theirs = h5torch.Dataset(str(path), subset=subset, sample_processor=process)
        expected = list(torch.utils.data.DataLoader(theirs, 3))
        for given in (path, file, file.to_dict(), h5torch.File(str(path)).to_dict()):
            ours = aligned.Dataset(given, subset=subset, sample_processor=process)
            assert_same(ours.indices, theirs.indices)
            assert_same(list(DataLoader(ours, 3)), expected)
            assert ours.f["0/y"].attrs["mode"] == "N-D"


@each_writer
@pytest.mark.parametrize("appender", [h5torch, aligned], ids=["theirs", "ours"])
def test_filling_in_batches(path, writer, appender):
    objects = {"N-D": MATRIX, "csr": MATRIX, "vlen": TOKENS, "separate": IMAGES}
    with writer.File(str(path), "w") as file:
        file.register(MATRIX[:5], "central", length=12)
        for mode, values in objects.items():
            file.register(values[:5], 0, length=12, name=mode, mode=mode)
    with appender.File(str(path), "a") as file:
        for rows in (slice(5, 9), slice(9, 12)):
            file.append(MATRIX[rows], "central")
            for mode, values in objects.items():
                file.append(values[rows], f"0/{mode}")
    expected = [
        {"central": MATRIX[row]} | {f"0/{mode}": objects[mode][row] for mode in sorted(objects)}
        for row in range(12)
    ]
    for reader in (h5torch, aligned):
        assert_same(samples(reader.Dataset(str(path))), expected)
