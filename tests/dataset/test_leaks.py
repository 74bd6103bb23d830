"""Nothing that a user would think harmless moves a row from one side of a split to the other."""

import h5py
import numpy as np
import pandas as pd
import pytest

from easyloader import ArrayDataset, DataLoader, DFDataset, H5Dataset

ROWS = 20_000


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    """The same rows under "auto", with other budgets, keys and layouts."""
    folder, x = tmp_path_factory.mktemp("variants"), np.ones((ROWS, 16), "f4")
    layouts = {"contiguous": None, "rows": (50, 16), "tiles": (4000, 2)}
    for name, chunks in layouts.items():
        with h5py.File(folder / name, "w") as file:
            file.create_dataset("x", data=x, chunks=chunks, compression=chunks and "gzip")
            file["y"] = np.arange(ROWS)
    return lambda: (
        [ArrayDataset(x, grain_size="auto")]
        + [
            H5Dataset(folder / name, keys, grain_size="auto", memory_budget=budget)
            for name in layouts
            for keys in (["x", "y"], "y")
            for budget in (10**5, 10**8)
        ]
    )


@pytest.mark.parametrize("shuffle", [False, True])
def test_auto_splits_as_single_rows_do(variants, shuffle):
    expected = ArrayDataset(np.arange(ROWS)).split([0.8, 0.2], shuffle=shuffle)[1].index
    assert len({dataset.grain_size for dataset in variants()}) > 3
    for dataset in variants():
        np.testing.assert_array_equal(dataset.split([0.8, 0.2], shuffle=shuffle)[1].index, expected)


def test_auto_samples_the_same_runs_from_any_storage_and_still_shuffles_chunks(variants):
    samples = []
    for dataset in variants():
        dataset.sample(0.1)
        dataset.sample(0.5, subsample=True)
        samples.append(dataset.index.tolist())
        assert len(set(dataset.grain_index)) == len(dataset.grain_index)
    assert all(sample == samples[0] for sample in samples)
    assert (np.diff(np.reshape(samples[0], (-1, 32))) == 1).all()


FRAME = pd.DataFrame({"x": np.arange(1000), "patient": np.arange(1000) // 10})
USES = {
    "groups": lambda dataset, given: dataset.split([0.5, 0.5], groups=given),
    "stratify": lambda dataset, given: dataset.sample(0.5, stratify=given),
    "weights": lambda dataset, given: DataLoader(dataset, weights=given),
    "balance": lambda dataset, given: DataLoader(dataset, balance=given),
}


@pytest.mark.parametrize("option", USES)
def test_after_shuffle_only_a_name_says_which_row_a_value_is_for(option):
    dataset = DFDataset(FRAME, "x")
    dataset.shuffle()
    for reordered in (dataset, dataset.subset(slice(None))):
        for values in (FRAME["patient"], FRAME["patient"].to_numpy()):
            with pytest.raises(ValueError, match=f"{option}.*name a column.*to the loader"):
                USES[option](reordered, values)
    train, test = dataset.split([0.5, 0.5], groups="patient")
    assert not set(train.index // 10) & set(test.index // 10)
    USES[option](train, FRAME["patient"][train.index])  # A split is in source order again.
    USES[option](dataset, "patient")


@pytest.mark.parametrize("stem", ["Jos\udce9 ", "a\0", b"a\0"])
@pytest.mark.parametrize("dtype", [object, None])
def test_names_that_pandas_cannot_tell_apart_are_different_groups(stem, dtype):
    numbers = (np.arange(500) // 10).astype(type(stem)).tolist()
    names = np.array([stem + number for number in numbers], dtype)
    train, test = ArrayDataset(np.arange(500)).split([0.8, 0.2], groups=names)
    assert (len(set(train[:] // 10)), len(set(test[:] // 10))) == (40, 10)
