import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from easyloader import ArrayDataset, DFDataset

FRACTIONS = st.sampled_from([[0.8, 0.2], [0.5, 0.5], [0.7, 0.2, 0.1], [1 / 3] * 3, [1.0]])


def numbered(length, **options):
    return ArrayDataset(np.arange(length), **options)


@given(st.integers(30, 200), st.integers(1, 9), FRACTIONS, st.integers(0, 9), st.booleans())
def test_splits_cover_the_rows_in_whole_grains_whatever_the_order(
    length, grain, fractions, seed, shuffle
):
    dataset = numbered(length, grain_size=grain)
    parts = [part.index.tolist() for part in dataset.split(fractions, seed=seed, shuffle=shuffle)]
    joined = [row for part in parts for row in part]
    assert (sorted(joined) if shuffle else joined) == list(range(length))
    grains = [{row // grain for row in part} for part in parts]
    count = -(-length // grain)
    assert sum(map(len, grains)) == count
    assert all(
        part and abs(len(part) - share * count) < 2
        for part, share in zip(grains, fractions, strict=True)
    )
    dataset.shuffle()
    for reordered in (dataset, dataset.subset(slice(None, None, -1))):
        again = reordered.split(fractions, seed=seed, shuffle=shuffle)
        assert [part.index.tolist() for part in again] == parts


@given(st.lists(st.integers(1, 60), min_size=3, max_size=6), FRACTIONS, st.booleans())
def test_stratified_splits_keep_each_class_in_proportion(counts, fractions, shuffle):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    dataset = ArrayDataset(labels, grain_size=4).subset(slice(None, None, -1))
    parts = dataset.split(fractions, stratify=dataset[:], shuffle=shuffle)
    assert sorted(row for part in parts for row in part.index) == list(range(len(labels)))
    for part in parts:
        expected = np.array(counts) * len(part) / len(labels)
        assert (abs(np.bincount(part[:], minlength=len(counts)) - expected) < 2).all()


@given(
    st.lists(st.integers(0, 12), min_size=5, max_size=99), FRACTIONS, st.booleans(), st.booleans()
)
def test_no_group_lies_on_two_sides(groups, fractions, shuffle, stratified):
    assume(len(set(groups)) >= len(fractions))
    dataset = ArrayDataset({"group": np.array(groups), "y": np.arange(len(groups)) % 2})
    parts = dataset.split(
        fractions, groups="group", shuffle=shuffle, stratify="y" if stratified else None
    )
    assert all(map(len, parts))
    assert sorted(row for part in parts for row in part.index) == list(range(len(groups)))
    assert sum(len(set(part[:]["group"])) for part in parts) == len(set(groups))


def test_grouped_splits_come_near_the_fractions_in_every_class():
    groups = np.repeat(np.arange(100), 10)
    _, test = ArrayDataset(groups < 20).split([0.8, 0.2], groups=groups, stratify=groups < 20)
    assert np.bincount(test[:]).tolist() == [160, 40]


def test_labels_go_by_position_and_may_be_missing_text():
    frame = pd.DataFrame({"x": range(40), "kind": ["a"] * 20 + [None] * 10 + ["b"] * 10})
    frame = frame.sample(frac=1, random_state=0)
    for stratify in ("kind", frame["kind"]):
        dataset = DFDataset(frame, "x")
        dataset.sample(0.2, stratify=stratify)
        assert np.bincount(np.digitize(dataset[:], [20, 30])).tolist() == [4, 2, 2]


def test_a_stratified_sample_keeps_a_rare_class():
    dataset = ArrayDataset(np.array([0] * 97 + [1] * 3))
    dataset.sample(0.1, stratify=dataset[:])
    assert np.bincount(dataset[:]).tolist() == [9, 1]
    with pytest.raises(ValueError, match="subsample=True"):
        dataset.sample(0.5, stratify=dataset[:])
    dataset.sample(0.5, stratify=np.arange(100) >= 50)
    assert (dataset.index >= 50).sum() == 25


def test_a_repeated_row_stays_on_one_side():
    for grain_size in (1, 3):
        left, right = numbered(30, grain_size=grain_size).subset([*range(30)] * 2).split([0.5, 0.5])
        assert len(left) + len(right) == 60
        assert not set(left.index) & set(right.index)


def test_numbers_of_rows_serve_as_fractions():
    assert [len(part) for part in numbered(10).split([7, 3])] == [7, 3]


@pytest.mark.parametrize("fractions", [[0.5, 0.4], [1.2, -0.2], [], 0.8, [0.5, "half"], [3, 3]])
def test_bad_fractions_are_named(fractions):
    with pytest.raises(ValueError, match="fractions"):
        numbered(10).split(fractions)


def test_too_few_units_and_wrong_lengths_are_errors():
    with pytest.raises(ValueError, match="1 grains into 2"):
        numbered(10, grain_size=10).split([0.5, 0.5])
    with pytest.raises(ValueError, match="groups has 3 values for 10 rows"):
        numbered(10).split([0.5, 0.5], groups=[1, 2, 3])
