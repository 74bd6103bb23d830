"""``balance`` and ``epoch_size``."""

import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from easyloader import ArrayDataset, DataLoader, DFDataset


def flat(loader):
    return [row for batch in loader for row in batch.tolist()]


@pytest.mark.parametrize("by_name", [False, True])
def test_balance_makes_every_class_of_the_current_rows_equally_likely(by_name):
    frame = pd.DataFrame({"row": range(9000), "kind": ["a"] * 8000 + ["b"] * 900 + [None] * 100})
    dataset = DFDataset(frame, "row")
    loader = DataLoader(dataset, 500, balance="kind" if by_name else frame["kind"], shuffle_seed=0)
    for fraction in (1, 0.5):
        dataset.sample(fraction)
        rows = flat(loader)
        assert len(rows) == len(dataset)
        shares = np.bincount(np.digitize(rows, [8000, 8900])) / len(rows)
        np.testing.assert_allclose(shares, 1 / 3, atol=0.03)


def test_weights_make_as_many_draws_as_the_epoch_has_rows():
    torch.manual_seed(0)
    loader = DataLoader(ArrayDataset(np.arange(4)), 64, weights=[0, 1, 3, 0], epoch_size=4000)
    counts = Counter(flat(loader))
    assert (len(loader), counts.total(), sorted(counts)) == (63, 4000, [1, 2])
    assert 2.6 < counts[2] / counts[1] < 3.4


@given(
    length=st.integers(1, 200),
    share=st.floats(0, 1),
    grain=st.integers(1, 9),
    window=st.none() | st.integers(1, 40),
    ranks=st.integers(1, 4),
    kind=st.sampled_from(["whole", "sampled", "shuffled", "list"]),
)
def test_an_epoch_is_that_many_distinct_rows_in_whole_grains(
    length, share, grain, window, ranks, kind
):
    dataset = ArrayDataset(np.arange(length), grain_size=grain)
    if kind == "list":
        dataset, grain = list(range(length)), 1
    elif kind != "whole":
        dataset.sample(0.7)
    if kind == "shuffled":
        dataset.shuffle()
    size, population = max(1, int(share * len(dataset))), list(dataset[:])
    options = {"epoch_size": size, "shuffle_window": window, "world_size": ranks}
    loaders = [
        DataLoader(dataset, 3, True, rank=rank, even_batches=False, **options)
        for rank in range(ranks)
    ]
    shares = [list(loader) for loader in loaders]
    assert list(map(len, shares)) == list(map(len, loaders))
    rows = [row for batches in shares for row in flat(batches)]
    assert len(rows) == len(set(rows) & set(population)) == size
    sizes, drawn = (Counter(row // grain for row in some) for some in (population, rows))
    cut = [cell for cell in drawn if drawn[cell] < sizes[cell]]
    assert len(cut) <= 1
    assert window or cut in ([], [rows[-1] // grain])


def test_each_epoch_is_drawn_anew_and_evenly():
    loader = DataLoader(ArrayDataset(np.arange(50)), 5, True, epoch_size=10, shuffle_seed=0)
    counts = np.bincount([row for _ in range(500) for row in flat(loader)])
    assert 60 < counts.min() < counts.max() < 140


@pytest.mark.parametrize("grain", [1, 64])
def test_a_small_epoch_of_a_huge_dataset_costs_little(grain):
    huge = ArrayDataset(np.broadcast_to(np.float32(1), 10**11), grain_size=grain)
    tracemalloc.start()
    try:
        loader = DataLoader(huge, 100, True, epoch_size=1000, return_ids=True, rank=0, world_size=2)
        ids = torch.cat([ids for _, ids in loader])
        loader.load_state_dict(loader.state_dict())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(ids.unique()) == 500
    assert ids.max() > 10**10
    assert peak < 10**6
