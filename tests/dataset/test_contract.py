"""What every backend promises."""

import inspect
import pickle
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader as TorchLoader
from torch.utils.data import Subset

import easyloader
from easyloader import ArrayDataset, DataLoader
from tests.support import BACKENDS, assert_same, build, features, rows_of, run_python

pytestmark = pytest.mark.filterwarnings("ignore:this data does not fit")


@pytest.fixture(params=BACKENDS)
def make(request, tmp_path):
    return lambda length=103, **options: build(request.param, tmp_path, length, **options)


def numbers(selected):
    """The row numbers in what indexing gave; with a sample processor, that is a list of samples."""
    if isinstance(selected, list):
        return np.array([numbers(sample) for sample in selected], np.int64)
    assert_same(selected["x"], features(selected["y"]))
    return selected["y"]


INDICES = [3, -1, np.int64(3), np.array(4), slice(0, 10, 2), slice(None, None, -1), slice(-3, None)]
INDICES += [slice(9, 2), [3, 1, 1], [], [-1, 0], np.arange(103) % 3 == 0, ..., np.uint8([7, 2])]


@pytest.mark.parametrize("grain_size", [1, 10, "auto"])
def test_indexing_is_numpys_over_the_current_order(make, grain_size):
    dataset = make(grain_size=grain_size, shuffle_seed=0)
    dataset.shuffle()
    assert sorted(dataset.index) == list(range(103))
    for index in INDICES:
        assert_same(numbers(dataset[index]), dataset.index[index])
    assert numbers(dataset[torch.tensor([5, 6])]).tolist() == dataset.ids[5:7].tolist()


@pytest.mark.parametrize(
    "index", [103, -104, [0, 103], [-104], 1.0, [1.5], "x", [True], (0, 1), True]
)
def test_a_bad_index_is_an_index_error(make, index):
    with pytest.raises(IndexError):
        make()[index]


def test_what_indexing_gives_is_the_callers(make):
    dataset = make()
    dataset[0]["x"][:] = -1
    for index in (slice(0, 5), [0, 1]):
        selected = dataset[index]
        (selected[0] if isinstance(selected, list) else selected)["x"][:] = -1
    assert numbers(dataset[:]).tolist() == list(range(103))
    for listed in (dataset.index, dataset.ids, dataset.grain_index):
        assert not listed.flags.writeable


def test_each_shuffle_is_new_and_keeps_grains_whole(make):
    dataset = make(grain_size=10, shuffle_seed=1)
    orders = set()
    for _ in range(5):
        dataset.shuffle()
        expected = [row for grain in dataset.grain_index for row in range(103)[grain * 10 :][:10]]
        assert dataset.index.tolist() == expected
        orders.add(tuple(expected))
    assert len(orders) == 5


def test_grains_and_batches_of_any_size_give_every_row_beside_its_id(make):
    dataset = make(grain_size=10)
    for seed in range(50):
        loader = DataLoader(dataset, 8, True, shuffle_seed=seed, return_ids=True)
        batches, ids = zip(*loader, strict=True)
        assert rows_of(batches) == torch.cat(ids).tolist() == loader.ids.tolist()
        assert sorted(loader.index) == list(range(103))
        assert [len(batch["y"]) for batch in batches] == [8] * 12 + [7]


def test_samples_are_in_source_order_and_drawn_from_all_rows_or_from_the_sample(make):
    dataset = make(100, sample_fraction=0.29, sample_seed=3)
    first = dataset.index
    assert len(first) == 29
    assert numbers(dataset[:]).tolist() == sorted(first)
    dataset.sample(0.5, subsample=True)
    assert len(dataset) == 14
    assert set(dataset.index) < set(first)
    dataset.sample(0.5)
    assert len(dataset) == 50
    dataset.sample(1)
    assert dataset.index.tolist() == list(range(100))


def test_subsets_and_splits_outlive_their_parent(make):
    dataset = make(grain_size=5)
    subset = dataset.subset([9, 2, 2])
    train, test = dataset.split([0.8, 0.2])
    dataset.close()
    test.close()
    assert numbers(subset[:]).tolist() == subset.ids.tolist() == [9, 2, 2]
    assert sorted([*numbers(train[:]), *test.ids]) == list(range(103))
    assert type(train) is type(dataset)


def test_pickling_after_a_read_keeps_rows_order_and_seeds(make):
    dataset = make(sample_fraction=0.5, shuffle_seed="s", grain_size=4)
    dataset.shuffle()
    dataset[0]
    copy = pickle.loads(pickle.dumps(dataset))
    assert_same(copy[:], dataset[:])
    copy.shuffle()
    dataset.shuffle()
    assert_same(copy.ids, dataset.ids)


def test_torchs_own_loader_and_subset_read_it(make):
    dataset = make()
    dataset.shuffle()
    assert rows_of(TorchLoader(dataset, 10)) == dataset.ids.tolist()
    assert rows_of(TorchLoader(Subset(dataset, [5, -1]), 10)) == dataset.ids[[5, -1]].tolist()
    assert_same(dataset.__getitems__([4, 2])[:], [dataset[4], dataset[2]])


@pytest.mark.parametrize("grain_size", [1, 4, "auto"])
def test_no_rows_give_no_batches(make, grain_size):
    dataset = make(0, grain_size=grain_size, sample_fraction=0.5)
    dataset.shuffle()
    loader = DataLoader(dataset, 4, shuffle=True)
    assert (len(dataset), len(loader), list(loader), loader.ids.tolist()) == (0, 0, [], [])
    assert numbers(dataset[:]).tolist() == []


def test_windows_are_consecutive_rows(make):
    windows = make(30).subset(np.arange(30) != 5).windows(4, 2)
    assert windows.ids[:2].tolist() == [0, 6]
    for batch, ids in DataLoader(windows, 3, True, return_ids=True):
        assert_same(batch["y"], ids[:, None] + torch.arange(4))
        assert_same(batch["x"].numpy(), features(batch["y"].numpy()))
        assert 5 not in batch["y"]


@pytest.mark.parametrize(
    ("length", "grain_size", "fraction", "expected"),
    [(100, 1, 0.29, 29), (1000, 100, 0.05, 100), (300, 1, 1 / 3, 100), (100, 1, 1 - 0.9, 10),
     (100, 1, np.float32(0.29), 29), (10, 1, 1e-30, 1), (7, 1, 0.999, 6)],
)  # fmt: skip
def test_sample_sizes_round_down_without_float_error(length, grain_size, fraction, expected):
    options = {"grain_size": grain_size, "sample_fraction": fraction}
    assert len(ArrayDataset(np.arange(length), **options)) == expected


@pytest.mark.parametrize(
    ("option", "value"),
    [*[("sample_fraction", value) for value in (0, -0.1, 1.1, float("nan"), "half", True)],
     *[("grain_size", value) for value in (0, 2.5, "big", None)],
     ("memory_budget", 0), ("memory_budget", "1GB"), ("dtype", str)],
)  # fmt: skip
def test_a_bad_option_is_named(option, value):
    with pytest.raises(ValueError, match=option):
        ArrayDataset(np.arange(4), **{option: value})


def test_an_unknown_option_is_named(make):
    with pytest.raises(TypeError, match="grian_size"):
        make(grian_size=2)


@pytest.mark.parametrize("name", ["ArrayDataset", "DFDataset", "H5Dataset", "H5DataLoader"])
def test_signatures_list_the_shared_options(name):
    assert inspect.signature(getattr(easyloader, name)).parameters["grain_size"].default == 1


SEEDS = ["-3", "'train'", "('a', 1)", "random.Random(1)", "np.random.default_rng(1)"]


def test_seeds_mean_the_same_in_every_process():
    code = f"""
        import random, numpy as np, easyloader
        for seed in {", ".join(SEEDS)}, np.random.RandomState(1):
            dataset = easyloader.ArrayDataset(np.arange(99), sample_fraction=0.1, sample_seed=seed)
            print(dataset.index)
    """
    first, second = run_python(code), run_python(code)
    assert first == second
    assert len(set(first.splitlines())) == len(SEEDS) + 1


def test_the_two_seeds_are_independent():
    def sampled_and_shuffled(sample_seed, shuffle_seed):
        seeds = {"sample_seed": sample_seed, "shuffle_seed": shuffle_seed}
        dataset = ArrayDataset(np.arange(99), sample_fraction=0.3, **seeds)
        dataset.shuffle()
        return dataset.index.tolist()

    assert sampled_and_shuffled(1, random.Random(2)) == sampled_and_shuffled(1, random.Random(2))
    assert sampled_and_shuffled(1, 2) != sampled_and_shuffled(1, 3)
    assert set(sampled_and_shuffled(1, 2)) == set(sampled_and_shuffled(1, 3))
    with pytest.raises(TypeError, match="seed must be"):
        sampled_and_shuffled(1.5, 0)


def test_unseeded_samples_are_the_same_in_every_process_but_differ_from_call_to_call():
    def samples(torch_seed, **options):
        torch.manual_seed(torch_seed)
        dataset = ArrayDataset(np.arange(99), sample_fraction=0.2, **options)
        first = dataset.index.tolist()
        dataset.sample(0.2)
        return first, dataset.index.tolist()

    first, second = samples(0, sample_seed=0)
    assert samples(1) == samples(2, sample_seed=None) == (first, second)
    assert first != second
