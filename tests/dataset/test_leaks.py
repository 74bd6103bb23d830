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


@pytest.mark.parametrize("cut", [lambda rows: rows, lambda rows: rows.patches(2)])
def test_an_unseeded_split_is_the_same_on_every_rank_and_in_every_run(monkeypatch, cut):
    def test_rows(**options):
        return cut(ArrayDataset(np.zeros((99, 3)))).split([0.8, 0.2], **options)[1].ids.tolist()

    # Lightning's first rank runs the script before WORLD_SIZE is set, and the others after.
    first_rank, next_run = test_rows(seed=None), test_rows(seed=None)
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert first_rank == next_run == test_rows(seed=None) == test_rows(seed=0)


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


CUTS = {
    "patches": lambda dataset: dataset.patches((2, 2)),
    "listed": lambda dataset: dataset.patches(2, at=[(at % 20, at % 2) for at in range(50)]),
    "explode": lambda dataset: dataset.explode(),
    "steps": lambda dataset: dataset.explode().windows({"x": range(-1, 1), "patient": 0}),
    "slices": lambda dataset: dataset.explode().patches(2),
    "subset": lambda dataset: dataset.explode().subset(np.arange(120) * 3 % 80),
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"seed": 3}, {"groups": "patient"}])
def test_pieces_go_to_the_side_that_their_row_would(cut, options):
    dataset = ArrayDataset({"x": np.zeros((20, 4, 3)), "patient": np.arange(20) // 2})
    pieces = CUTS[cut](dataset)
    pieces.shuffle()
    parts = pieces.split([0.7, 0.3], **options)
    assert sorted(np.concatenate([part.index for part in parts])) == sorted(pieces.index)
    for part, rows in zip(parts, dataset.split([0.7, 0.3], **options), strict=True):
        assert set(part.ids) == set(rows.ids)


def test_groups_given_for_each_patch_stay_whole():
    patches = ArrayDataset(np.zeros((20, 5))).patches(2)
    train, test = patches.split([0.5, 0.5], groups=patches.ids // 4)
    assert not set(train.ids // 4) & set(test.ids // 4)
    with pytest.raises(ValueError, match="1 rows cannot be split into 2"):
        patches.subset([0, 1, 2]).split([0.5, 0.5])


@pytest.mark.parametrize("offsets", [[range(-5, 1), 3], [[-9, -4], -2], [[2, 6], 9]])
@pytest.mark.parametrize("options", [{"shuffle": False}, {"groups": "year"}])
@pytest.mark.parametrize("in_patches", [False, True])
def test_no_history_or_target_lies_on_both_sides(offsets, options, in_patches):
    days = np.broadcast_to(np.arange(400)[:, None], (400, 3))
    dataset = ArrayDataset({"x": days, "y": days, "year": np.arange(400) // 50})
    windows = dataset.windows([*offsets, 0])
    samples = windows.patches(2, axes={"year": None}) if in_patches else windows
    with pytest.raises(ValueError, match="overlap"):
        samples.split([0.5, 0.5])
    parts = [part[:] for part in samples.split([0.5, 0.5], **options)]
    train, test = (np.append(part["x"], part["y"]) for part in parts)
    unit = 50 if "groups" in options else 1
    assert not set(train // unit) & set(test // unit)
    assert min(len(set(train)), len(set(test))) > 150
