"""Windows over consecutive rows, and their splits."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from easyloader import ArrayDataset, DataLoader, H5Dataset
from tests.dataset.volumes import quiet
from tests.support import BACKENDS, assert_same, build, features, write_h5

pytestmark = quiet


def numbered(length, **options):
    return ArrayDataset(np.arange(length), **options)


@given(
    st.lists(st.booleans(), max_size=60), st.integers(1, 6), st.integers(1, 4), st.integers(3, 60)
)
def test_windows_cross_no_gap_and_no_group(kept, size, stride, group_size):
    dataset = numbered(len(kept)).subset(np.flatnonzero(kept)[::-1])
    expected, run = [], 0
    for row, keep in enumerate(kept):
        if row % group_size == 0:
            run = 0
        run = run + 1 if keep else 0
        if run >= size and (run - size) % stride == 0:
            expected.append(list(range(row - size + 1, row + 1)))
    if not expected:
        with pytest.raises(ValueError, match=f"no windows: each needs {size} consecutive"):
            dataset.windows(size, stride, groups=dataset[:] // group_size)
        return
    windows = dataset.windows(size, stride, groups=dataset[:] // group_size)
    assert windows[:].tolist() == expected
    assert windows.ids.tolist() == [window[0] for window in expected]


@pytest.mark.parametrize("grain_size", [1, 8])
def test_splits_of_windows_share_no_source_row(grain_size):
    windows = numbered(1000, grain_size=grain_size).windows(50)
    with pytest.raises(ValueError, match="overlap"):
        windows.split([0.8, 0.2])
    for options in ({"shuffle": False}, {"groups": windows.index // 200}):
        train, test = windows.split([0.8, 0.2], **options)
        assert not set(train[:].ravel()) & set(test[:].ravel())
        assert len(train) + len(test) >= len(windows) - 2 * 49
    train, test = numbered(1000).windows(50, 50).split([0.8, 0.2])
    assert (len(train), len(test)) == (16, 4)


OFFSETS = st.one_of(
    st.builds(range, st.integers(-4, 0), st.integers(1, 4), st.integers(1, 2)),
    st.lists(st.integers(-4, 4), min_size=1, max_size=3),
)


@pytest.mark.parametrize("backend", [one for one in BACKENDS if one != "aligned"])
@given(OFFSETS, OFFSETS | st.integers(-4, 4), st.integers(1, 3), st.integers(0, 39))
def test_each_field_comes_at_its_offsets(tmp_path, backend, x, y, stride, gap):
    reached = [0, *x, *np.ravel(y)]
    bounds = sorted({-1, gap, 40})
    runs = [range(low + 1, high) for low, high in pairwise(bounds)]
    rows = [row for run in runs for row in run[-min(reached) : len(run) - max(reached) : stride]
            if row + max(reached) in run]  # fmt: skip
    with build(backend, tmp_path, 40) as dataset:
        kept = dataset.subset(np.arange(40) != gap)
        windows = kept.windows({"x": x, "y": y}, stride, across_files=True)
        assert windows.ids.tolist() == rows
        expected = {"x": features(np.add.outer(rows, x)), "y": np.add.outer(rows, y)}
        assert_same(windows[:], expected)
        assert_same(next(iter(DataLoader(windows, 99, output="numpy"))), expected)


def test_windows_cross_files_only_when_asked(tmp_path):
    paths = [write_h5(tmp_path / f"{year}.h5", x=np.arange(3) + 3 * year) for year in range(2)]
    dataset = H5Dataset(paths, "x")
    assert dataset.windows([-1, 1])[:].tolist() == [[0, 2], [3, 5]]
    assert dataset.windows([range(-1, 2)], across_files=True).ids.tolist() == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="needs 4 consecutive rows, but the longest run has 3"):
        dataset.windows(4)


@pytest.mark.parametrize(
    ("size", "message"),
    [([1, 2], "at least one field a sequence"), ([[0, 1]], "1 values for 2"), ([[], 1], "'x'"),
     ({"x": [0, 1]}, "array 'y' an offset"), ({"z": [0]}, "names 'z'"), ([[0.5], 1], "0.5"),
     (0, "size must be an integer")],
)  # fmt: skip
def test_bad_offsets_are_named(size, message):
    with pytest.raises(ValueError, match=message):
        ArrayDataset({"x": np.arange(9), "y": np.arange(9)}).windows(size)
