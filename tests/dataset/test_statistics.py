import warnings

import numpy as np
import pytest
import torch

from easyloader import ArrayDataset
from easyloader.dataset import statistics
from tests.support import BACKENDS, build, features, ragged


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(statistics, "_STEP_BYTES", 500)


def assert_numpys(found, values, axis):
    values = np.asarray(values, np.float64)
    with warnings.catch_warnings(action="ignore"):
        expected = [one(values, axis) for one in (np.nanmean, np.nanstd, np.nanmin, np.nanmax)]
    count = (~np.isnan(values)).sum(axis, np.float64)
    for pair in zip(found, [count, *expected], strict=True):
        assert np.shape(pair[0]) == np.shape(pair[1])
        assert np.asarray(pair[0]).dtype == np.float64
        np.testing.assert_allclose(*pair, rtol=1e-6)


@pytest.mark.parametrize("axis", [0, (0, 2), (-1, 0, 1), None])
def test_stats_are_numpys_far_from_zero_and_with_gaps(axis):
    rng = np.random.default_rng(0)
    values = rng.normal(1e8, 1, (90, 3, 4))
    values[rng.random(values.shape) < 0.2] = values[:, 0] = np.nan
    values[:40, 1, 0], values[5, 2, 2] = np.nan, np.inf
    rows = [*range(80), 5, 5]
    assert_numpys(ArrayDataset(values).subset(rows).stats(axis=axis), values[rows], axis)


@pytest.mark.parametrize("backend", BACKENDS[:-1])
def test_stats_cover_only_the_datasets_own_rows(backend, tmp_path):
    train, _ = build(backend, tmp_path, 50).split([0.6, 0.4])
    for field in ("x", 0):
        assert_numpys(train.stats(field), features(train.index), 0)
    assert_numpys(train.stats("x"), train[:]["x"], 0)


def test_other_kinds_of_rows():
    assert_numpys(ArrayDataset(torch.arange(9).bfloat16()).stats(), np.arange(9), 0)
    assert_numpys(ArrayDataset(np.array([1, "NaT"], "m8[ns]")).stats(), [1], 0)
    rows = ragged(np.ones((3, 2)), np.zeros((0, 2)), np.arange(4).reshape(2, 2))
    assert_numpys(ArrayDataset(rows).stats(axis=(0, 1)), np.concatenate(rows), 0)
    count, *others = ArrayDataset(np.ones(0)).stats()
    assert (count, np.isnan(others).all()) == (0, True)


@pytest.mark.parametrize(
    ("field", "axis", "cause"),
    [(None, 0, "one of the fields"), ("z", 0, "no field 'z'"), ("text", 0, "real numbers"),
     ("x", 1, r"include \(0,\)"), ("x", (0, 2), "2 axes"), ("ragged", 0, r"include \(0, 1\)")],
)  # fmt: skip
def test_bad_arguments_are_named(field, axis, cause):
    dataset = ArrayDataset({"x": np.ones((2, 2)), "text": ["a", "b"], "ragged": [[1], [2, 3]]})
    with pytest.raises(ValueError, match=cause):
        dataset.stats(field, axis)
