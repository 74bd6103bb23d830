"""Patches are NumPy's slices, cost only what lies under them, and load like any other rows."""

import itertools
import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from easyloader import ArrayDataset, DataLoader, H5Dataset, aligned
from easyloader.storage.local import LocalFile
from tests.dataset.volumes import DENSE, RAGGED, count_decoded, quiet, stored, volumes
from tests.support import assert_same, ragged, write_h5

pytestmark = quiet


def corners_along(extent, size, stride):
    return sorted({*range(0, extent - size + 1, stride), extent - size})


def sliced(rows, size, stride, axes):
    """Each patch as its row's number, its corner and its values."""
    for number, row in enumerate(rows):
        extents = [row.shape[axis] for axis in axes]
        for corner in itertools.product(*map(corners_along, extents, size, stride)):
            box = [slice(None)] * row.ndim
            for axis, start, length in zip(axes, corner, size, strict=True):
                box[axis] = slice(start, start + length)
            yield number, list(corner), row[tuple(box)]


@st.composite
def geometries(draw, is_ragged):
    shape = st.tuples(*[st.integers(1, 6)] * draw(st.integers(1, 3)))
    shapes = draw(st.lists(shape, min_size=1, max_size=4))
    shapes = shapes if is_ragged else [shapes[0]] * len(shapes)
    axes = draw(st.permutations(range(len(shapes[0]))))[: draw(st.integers(1, len(shapes[0])))]
    size = [draw(st.integers(1, min(shape[axis] for shape in shapes))) for axis in axes]
    return shapes, size, [draw(st.integers(1, 4)) for _ in axes], axes


@pytest.mark.parametrize("backend", DENSE + RAGGED)
@given(st.data(), st.integers(0, 99), st.sampled_from([200, 10**8]), st.sampled_from([None, "f8"]))
def test_patches_are_numpys_slices(tmp_path, backend, data, seed, budget, dtype):
    shapes, size, stride, axes = data.draw(geometries(backend in RAGGED))
    rows = volumes(shapes)
    options = {"memory_budget": budget, "dtype": {"x": dtype}}
    with stored(backend, tmp_path, rows, seed, **options) as dataset:
        patches = dataset.patches(size, stride, axes={"x": axes}, corners=True)
        numbers, corners, boxes = zip(*sliced(rows, size, stride, axes), strict=True)
        order = np.random.default_rng(seed).permutation(len(boxes))
        batch = patches[order]
        assert len(patches) == len(boxes)
        assert batch["y"].tolist() == patches.ids[order].tolist() == [numbers[at] for at in order]
        assert batch["corner"].tolist() == [corners[at] for at in order]
        assert_same(list(batch["x"]), [boxes[at].astype(dtype or "i4") for at in order])
        patches.close()


@pytest.mark.parametrize("backend", DENSE + RAGGED)
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_gives_patches_at_given_corners(tmp_path, backend, workers):
    rows = volumes([(2, 9, width if backend in RAGGED else 8) for width in range(8, 12)])
    dataset = stored(backend, tmp_path, rows).subset([3, 1, 2])
    at = [(0, 5, 0), (-1, 0, 5), (1, 2, 3), (0, 5, 0)]
    patches = pickle.loads(pickle.dumps(dataset.patches((4, 3), at=at)))
    ((batch, ids),) = DataLoader(patches, 4, return_ids=True, num_workers=workers)
    assert ids.tolist() == [3, 2, 1, 3]
    expected = [rows[row][:, y : y + 4, x : x + 3] for row, (_, y, x) in zip(ids, at, strict=True)]
    assert_same(batch["x"].numpy(), np.stack(expected))


def test_size_is_for_the_last_axes_and_other_fields_come_whole():
    image, mask = np.arange(240).reshape(2, 3, 5, 8), np.arange(80).reshape(2, 5, 8)
    dataset = ArrayDataset([image, mask, np.eye(2), np.array(["a", "b"], object)])
    expected = image[1, :, 3:, 4:], mask[1, 3:, 4:], np.eye(2)[1], "b", np.array([3, 4])
    assert_same(dataset.patches((2, 4), 4, corners=True)[-1], expected)
    last = ArrayDataset([np.moveaxis(image, 1, 3), mask, mask])
    patch = last.patches((2, 4), 4, axes=[(0, 1), (-2, -1), None])[-1]
    assert_same(patch, (np.moveaxis(expected[0], 0, 2), expected[1], mask[1]))
    assert_same(ArrayDataset(mask).patches(5, 9, corners=True)[1], (mask[0, :, 3:], np.array([3])))


def test_patches_follow_the_order_of_the_rows_and_skip_those_left_out():
    dataset = ArrayDataset(ragged([1, 2, 3], [4], [5, 6]))
    patches = dataset.subset([2, 0]).patches(2)
    assert patches[:].tolist() == [[5, 6], [1, 2], [2, 3]]
    assert (patches.ids.tolist(), patches.grain_size) == ([2, 0, 0], 1)
    assert len(dataset.subset([]).patches(2)) == len(dataset.patches(1, at=[])) == 0


def test_types_that_numpy_lacks_are_cut_too():
    x = torch.arange(24.0).reshape(2, 3, 4).bfloat16()
    cast = ArrayDataset(ragged(*x.float().numpy()), dtype=torch.bfloat16)
    for dataset in (ArrayDataset(x), cast):
        assert_same(dataset.patches((2, 2), 2)[-1], x[1, 1:, 2:])


def test_patches_of_windows_of_patches_and_of_variable_length_rows(path):
    x = np.arange(600).reshape(10, 6, 10)
    dataset = H5Dataset(write_h5(path, {"chunks": (3, 4, 4), "compression": 1}, x=x), ["x", "x"])
    patches = dataset.windows([[-2, 0], 1]).patches((3, 5), (3, 5))
    assert_same(patches[7], (x[[1, 3], 3:, 5:], x[4, 3:, 5:]))
    assert_same(patches.patches((2, 2), 9)[31], (x[[1, 3], 4:, 8:], x[4, 4:, 8:]))
    with h5py.File(path.with_suffix(".vlen"), "w") as file:
        file.create_dataset("x", data=ragged([1, 2, 3], [4, 5]), dtype=h5py.vlen_dtype("i8"))
    patches = H5Dataset(path.with_suffix(".vlen"), "x").patches(2)
    assert patches[:].tolist() == [[1, 2], [2, 3], [4, 5]]


def test_patches_of_aligned_slices(path):
    x = np.arange(80).reshape(20, 4)
    with aligned.File(path, "w") as file:
        file.register(x, "central")
    slices = aligned.SliceDataset(path, window_indices=[(0, 3), (5, 12)])
    assert_same(slices.patches((3, 2), 9)[-1], {"central": x[9:12, 2:]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": (3, 5)}, r"ID 'b' is too small for patches of \[3, 5\].*\[4, 4\]"),
        ({"size": (2, 2), "axes": [(0, 1), (1, 0)]}, r"ID 'a', array 0 has \[4, 6\]"),
        ({"size": (2, 2, 2)}, "no field is cut"),
        ({"size": (2, 0)}, "size must be"),
        ({"size": 2.5}, "size must be"),
        ({"size": (2, 2), "stride": (1, 1, 1)}, "stride has 3 values"),
        ({"size": (2, 2), "axes": [(0, 0), None]}, "2 different axes"),
        ({"size": (2, 2), "axes": [(0, 2), None]}, "2 different axes"),
        ({"size": (2, 2), "axes": [None]}, "1 values for 2 fields"),
        ({"size": (2, 2), "at": [(1, 0, 3)]}, r"at \[0, 3\] lies outside the row with the ID 'b'"),
        ({"size": (2, 2), "at": [(0, -1, 0)]}, "lies outside"),
        ({"size": (2, 2), "at": [(2, 0, 0)]}, "position 2"),
        ({"size": (2, 2), "at": [(0, 0)]}, "lines of 3 integers"),
        ({"size": (2, 2), "at": [(0, 0, 0)], "stride": 2}, "no stride"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    rows = ragged(*volumes([(4, 6), (4, 4)]))
    with pytest.raises(ValueError, match=message):
        ArrayDataset([rows, rows], ids=["a", "b"]).patches(**arguments)


@pytest.mark.parametrize("key", ["x", "members/*"])
def test_only_the_chunks_under_a_patch_are_decoded_and_only_once(path, monkeypatch, key):
    x = np.stack(volumes([(16, 16, 16)] * 3))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=x, chunks=(1, 4, 4, 4), compression=1)
        for number, row in enumerate(x):
            file.create_dataset(
                f"members/{number}", data=row[number:], chunks=(4, 4, 4), compression=1
            )
    decoded = count_decoded(monkeypatch)
    patches = H5Dataset(path, key).patches((4, 4, 4), at=[(0, 4, 4, 4), (2, 2, 4, 7), (0, 4, 4, 5)])
    assert not decoded
    for _ in range(2):
        assert len(list(DataLoader(patches, 2))) == 2
        assert len(decoded) == 1 + 4 + 1


@pytest.mark.parametrize("backend", ["contiguous", "rows", "members"])
@pytest.mark.parametrize("shape", [(40, 30, 30), (4, 6, 3000)])
def test_a_file_that_cannot_be_mapped_is_read_only_under_a_patch(
    tmp_path, monkeypatch, backend, shape
):
    rows, lengths, read_into = volumes([shape] * 2), [], LocalFile.read_into

    def counting(self, starts, buffers):
        lengths.extend(map(len, buffers))
        read_into(self, starts, buffers)

    patches = stored(backend, tmp_path, rows).patches((2, 3, 4), at=[(1, 1, 2, 3)])
    monkeypatch.setattr(LocalFile, "with_mapping", lambda *arguments, **options: None)
    monkeypatch.setattr(LocalFile, "read_into", counting)
    assert_same(patches[0]["x"], rows[1][1:3, 2:5, 3:7])
    assert 0 < sum(lengths) < rows[1].nbytes / 20


def corners_of(loader):
    return [(*ids, *corner) for (_, corners), all_ids in loader
            for *ids, corner in zip(all_ids.tolist(), corners.tolist(), strict=True)]  # fmt: skip


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.filterwarnings("error")
def test_a_hundred_billion_patches_cost_nothing(path, on_disk):
    shape = (120, 1000, 1000, 1000)
    dataset = ArrayDataset(np.broadcast_to(np.uint8(0), shape))
    if on_disk:
        with h5py.File(path, "w") as file:
            file.create_dataset("x", shape, "u1", chunks=(2, 50, 50, 50), compression=1)
        dataset = H5Dataset(path, "x", grain_size="auto", memory_budget=1 << 22)
    dataset.subset([]).split([0.5, 0.5], groups=[])  # Imports pandas.
    tracemalloc.start()
    try:
        patches = dataset.patches((4, 4, 4), corners=True)
        assert len(patches) > 10**11
        assert patches[-1][1].tolist() == [996] * 3
        train, test = patches.split([0.8, 0.2])
        assert (len(train), len(test)) == (96 * 997**3, 24 * 997**3)
        options = {"shuffle": True, "epoch_size": 40, "return_ids": True, "shuffle_seed": 0}
        loader, resumed = DataLoader(train, 8, **options), DataLoader(train, 8, **options)
        first = corners_of(itertools.islice(loader, 2))
        resumed.load_state_dict(loader.state_dict())
        loader.set_epoch(0)
        assert first + corners_of(resumed) == corners_of(loader) != corners_of(loader)
        assert set(loader.ids) <= set(dataset.split([0.8, 0.2])[0].ids)
        test.sample(1e-9)
        assert len(test) == 23
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def test_ranks_share_the_patches_and_names_stand_for_the_rows_values():
    dataset = ArrayDataset({"x": np.arange(60).reshape(6, 10), "weight": np.arange(6) % 2})
    patches = dataset.patches(3).split([0.5, 0.5], stratify="weight")[0]
    ranks = [DataLoader(patches, 4, True, rank=rank, world_size=2) for rank in range(2)]
    firsts = [first for loader in ranks for batch in loader for first in batch["x"][:, 0].tolist()]
    assert sorted(firsts) == patches[:]["x"][:, 0].tolist()
    assert all(batch["weight"].all() for batch in DataLoader(patches, 4, weights="weight"))
    patches.shuffle()
    assert_same(patches[:]["x"][:, 0] // 10, patches.ids)


def test_the_file_is_closed_with_the_last_dataset_over_it(path):
    dataset = H5Dataset(write_h5(path, x=np.ones((4, 6, 6))), "x")
    patches = (lines := dataset.explode()).patches(2)
    train, test = patches.split([0.5, 0.5])
    for one in (dataset, lines, patches, train):
        one.close()
        assert test[0].tolist() == [1, 1]
    test.close()
    h5py.File(path, "w").close()


@pytest.mark.filterwarnings("error")
def test_no_loader_advises_grains_for_patches(path):
    x = np.stack(volumes([(16, 16)] * 40))
    write_h5(path, {"chunks": (8, 4, 4), "compression": 1}, x=x)
    patches = H5Dataset(path, "x", memory_budget=4000).patches((4, 4), 4)
    for loader in (DataLoader, torch.utils.data.DataLoader):
        values = torch.cat(list(loader(patches, 16, shuffle=True)))
        assert sorted(values.ravel().tolist()) == x.ravel().tolist()
