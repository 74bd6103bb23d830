"""``cache_dir``: each chunk decoded once, and never a wrong row."""

import io
import os
import shutil
import stat
import subprocess
import sys
import textwrap

import h5py
import numpy as np
import pytest
import torch
import zarr

from easyloader import ArrayDataset, DataLoader, H5DataLoader, H5Dataset, system
from easyloader.columns.base import Access
from easyloader.storage import disk_cache
from tests.support import ROOT, assert_same, features, ragged, run_python, write_h5

ROWS, CHUNKS, BUDGET = 20_000, 200, 60_000
GZIP = {"chunks": (100, 3), "compression": "gzip"}
X = features(range(ROWS))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def epoch(source, **options):
    """The order of a checked, uniformly shuffled epoch."""
    options = {"memory_budget": BUDGET, "shuffle_seed": 0} | options
    with H5Dataset(source, "x", **options) as dataset:
        batches, ids = map(
            torch.cat, zip(*DataLoader(dataset, 500, True, return_ids=True), strict=True)
        )
    np.testing.assert_array_equal(batches, X[ids])
    assert len(ids) == ROWS
    return ids.tolist()


@pytest.mark.parametrize("chunks", [(100, 3), (300, 1)])
def test_each_chunk_is_decoded_once_for_all_runs_and_budgets(path, cache, decodes, chunks):
    write_h5(path, GZIP | {"chunks": chunks}, x=X)
    for budget in (BUDGET, 10**8, 5000):
        epoch(path, cache_dir=cache, memory_budget=budget)
    with h5py.File(path) as file:
        assert len(decodes) == file["x"].id.get_num_chunks()
    (column,) = H5Dataset(path, "x", cache_dir=cache)._resources.ledger.fit.cached
    assert column.access is Access.MAPPED


@pytest.mark.parametrize("grain_size", [1, 7, "auto"])
def test_it_changes_no_order(path, cache, grain_size, recwarn):
    write_h5(path, GZIP, x=X)
    orders = [epoch(path, grain_size=grain_size, cache_dir=one) for one in (None, cache, cache)]
    assert orders[0] == orders[1] == orders[2]
    assert ["cache_dir" in str(one.message) for one in recwarn] == (
        [] if grain_size == "auto" else [True]
    )


def test_nothing_is_written_unless_there_is_something_to_keep(path, cache, monkeypatch):
    monkeypatch.chdir(path.parent)
    epoch(write_h5(path, GZIP, x=X), grain_size="auto")
    epoch(write_h5(path, x=X), cache_dir=cache)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("layout", [GZIP, {}], ids=["gzip", "contiguous"])
def test_a_second_run_fetches_no_rows(server, path, cache, layout):
    url = server.url(write_h5(path, layout, x=X).name)
    epoch(url, cache_dir=cache)
    dataset = H5Dataset(url, "x", cache_dir=cache)
    server.sent.clear()
    np.testing.assert_array_equal(dataset[:], X)
    assert not server.sent


def test_text_ragged_rows_compounds_and_members_are_kept(path, cache, monkeypatch):
    text = np.array([f"é{row}\n" * (row % 3) for row in range(300)], h5py.string_dtype())
    mixed = np.zeros(300, [("name", h5py.string_dtype()), ("pair", "f4", 2)])
    mixed["name"], mixed["pair"] = text, X[:300, :2]
    with h5py.File(path, "w") as file:
        file["text"], file["mixed"] = text, mixed
        file.create_dataset("rows", (300,), h5py.vlen_dtype("i2"))[:] = ragged(
            *map(range, range(300))
        )
        for row in range(300):
            file[f"r/{row}"] = np.full((row % 4, 2), row)
    keys = {"text": "text", "mixed": "mixed", "rows": "rows", "members": "r/*"}
    expected = H5Dataset(path, keys)[:]
    assert_same(H5Dataset(path, keys, cache_dir=cache)[:], expected)
    again = H5Dataset(path, keys, cache_dir=cache, memory_budget=20_000)
    with monkeypatch.context() as patch:
        patch.delattr("easyloader.storage.hdf5.sliced.Stored.read")
        patch.delattr("easyloader.storage.hdf5.members.Members.read")
        assert_same(again[:], expected)
    again.close()
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-9] + b"\xff" * 9)
    assert_same(H5Dataset(path, keys, cache_dir=cache)[:], expected)


def test_a_source_that_changes_gets_new_rows_even_if_its_times_are_kept(path, cache):
    layout = {"chunks": (100, 3), "fletcher32": True}
    epoch(write_h5(path, layout, x=X), cache_dir=cache)
    before = path.stat()
    shutil.copyfile(write_h5(path.with_name("new.h5"), layout, x=-X), path)
    if os.name == "posix":  # Windows does not record when a file's times were set.
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(H5Dataset(path, "x", cache_dir=cache)[:], -X)


@pytest.mark.parametrize("layout", [{}, {"shards": (2000, 3)}], ids=["direct", "through zarr"])
def test_a_local_zarr_array_is_decoded_once(tmp_path, cache, monkeypatch, layout):
    array = zarr.create_array(tmp_path / "x", data=X, chunks=(1000, 3), **layout)
    assert_same(ArrayDataset(array, cache_dir=cache, memory_budget=BUDGET)[:], X)
    again = ArrayDataset(zarr.open_array(tmp_path / "x"), cache_dir=cache, memory_budget=BUDGET)
    with monkeypatch.context() as patch:
        patch.delattr(zarr.Array, "__getitem__")
        patch.delattr("easyloader.storage.zarr.ZarrFiles._decode")
        loader = DataLoader(again, 500, shuffle=True)
        assert_same(torch.cat(list(loader)).numpy(), X[loader.index])
    array[5] = 0
    assert_same(ArrayDataset(array, cache_dir=cache)[:], array[:])
    with pytest.raises(ValueError, match="cache_dir cannot keep"):
        ArrayDataset(zarr.create_array({}, data=X), cache_dir=cache)


@pytest.mark.skipif(os.name != "posix", reason="Windows does not record when times were set")
def test_a_zarr_chunk_that_changes_gets_new_rows_even_if_its_times_are_kept(tmp_path, cache):
    array = zarr.create_array(tmp_path / "x", data=X, chunks=X.shape, compressors=None)
    assert_same(ArrayDataset(array, cache_dir=cache)[:], X)
    chunk = tmp_path / "x" / "c" / "0" / "0"
    before = chunk.stat()
    chunk.write_bytes((-X).tobytes())
    for _ in range(100_000):  # A file system's clock may tick only every few milliseconds.
        os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))
        if chunk.stat().st_ctime_ns != before.st_ctime_ns:
            break
    assert_same(ArrayDataset(array, cache_dir=cache)[:], -X)


def test_an_h5py_dataset_in_an_array_dataset_is_decoded_once(path, cache, decodes):
    with h5py.File(write_h5(path, GZIP, x=X)) as file:
        for _ in range(2):
            assert_same(ArrayDataset(file["x"], cache_dir=cache)[:], X)
    assert len(decodes) == CHUNKS


def test_urls_that_differ_only_in_their_query_do_not_share(server, path, cache):
    write_h5(path, GZIP, x=X)
    for query in ("?version=1", "?version=2"):
        H5Dataset(server.url(path.name) + query, "x", cache_dir=cache)[0]
    assert len(list(cache.iterdir())) == 2
    server.has_etag = False
    np.testing.assert_array_equal(H5Dataset(server.url(path.name), "x")[:], X)
    with pytest.raises(ValueError, match="cache_dir cannot keep key 'x'"):
        H5Dataset(server.url(path.name), "x", cache_dir=cache)


def test_what_cannot_be_cached_or_be_a_cache_is_refused(path, cache):
    write_h5(path, GZIP, x=X)
    with (
        h5py.File(io.BytesIO(path.read_bytes())) as file,
        pytest.raises(ValueError, match="key 'x'"),
    ):
        H5Dataset(file, "x", cache_dir=cache)
    for folder, kind in ((path, NotADirectoryError), ("s3://a/b", ValueError), (True, TypeError)):
        with pytest.raises(kind, match="cache_dir"):
            H5Dataset(path, "x", cache_dir=folder)


@pytest.mark.skipif(os.name != "posix", reason="Windows has no modes")
def test_it_is_private(path, cache):
    epoch(write_h5(path, GZIP, x=X), cache_dir=cache)
    (file,) = cache.iterdir()
    assert [stat.S_IMODE(one.stat().st_mode) for one in (cache, file)] == [0o700, 0o600]
    file.unlink()
    file.symlink_to(path)
    with pytest.raises(OSError, match=file.name):
        H5Dataset(path, "x", cache_dir=cache)


def test_a_cache_that_is_cut_short_cleared_or_unmappable_gives_the_right_rows(
    path, cache, monkeypatch
):
    epoch(write_h5(path, GZIP, x=X), cache_dir=cache)
    os.truncate(next(cache.iterdir()), X.nbytes // 2)
    epoch(path, cache_dir=cache)
    dataset = H5Dataset(path, "x", cache_dir=cache)
    dataset.close()
    shutil.rmtree(cache)
    np.testing.assert_array_equal(dataset[::-1], X[::-1])
    monkeypatch.setattr(system, "map_file", lambda *_: None)
    epoch(path, cache_dir=cache)


def test_a_band_larger_than_the_room_is_stored_in_parts(path, cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "_GROUP_BYTES", 1000)
    epoch(write_h5(path, GZIP | {"chunks": (7000, 1)}, x=X), cache_dir=cache, memory_budget=30_000)


@pytest.mark.filterwarnings("ignore:this data does not fit")
@pytest.mark.parametrize("writes", [0, 1, 150, 300])
def test_a_full_disk_is_a_warning(path, cache, monkeypatch, writes):
    write_at, turns = system.write_at, iter(range(writes))

    def until_full(descriptor, data, address):
        if next(turns, None) is None:
            write_at(descriptor, data[: len(data) // 2], address)
            raise OSError(28, "No space left on device")
        write_at(descriptor, data, address)

    write_h5(path, GZIP, x=X)
    with monkeypatch.context() as patch:
        patch.setattr(system, "write_at", until_full)
        with pytest.warns(UserWarning, match="No space left"):
            epoch(path, cache_dir=cache)
    epoch(path, cache_dir=cache)


FILLER = """
    import faulthandler
    faulthandler.dump_traceback_later(100, exit=True)  # So no wait for this process can hang.
    import os, sys, imagecodecs, numpy as np
    from easyloader import H5Dataset, system
    decode, write_at, calls, writes = imagecodecs.deflate_decode, system.write_at, [], []
    imagecodecs.deflate_decode = lambda *given, **named: calls.append(1) or decode(*given, **named)

    def until_killed(descriptor, data, address):
        writes.append(1)
        if len(writes) == int(sys.argv[3]):
            write_at(descriptor, data[: len(data) // 2], address)
            os._exit(0)
        write_at(descriptor, data, address)

    system.write_at = until_killed
    dataset = H5Dataset(sys.argv[1], "x", cache_dir=sys.argv[2])
    print("ready", flush=True)
    sys.stdin.read()
    for rows in np.random.default_rng().permutation(len(dataset)).reshape(-1, 20):
        assert (dataset[rows][:, 0] == 3 * rows).all()
    print(len(calls))
"""


def test_a_process_that_dies_in_mid_write_leaves_no_wrong_row_or_lock(path, cache, decodes):
    run_python(FILLER, write_h5(path, GZIP, x=X), cache, 50, input="")
    epoch(path, cache_dir=cache)
    assert 0 < len(decodes) < CHUNKS


def test_two_processes_share_the_work(path, cache):
    command = [sys.executable, "-c", textwrap.dedent(FILLER), write_h5(path, GZIP, x=X), cache, "0"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as other:
        assert [child.stdout.readline() for child in (one, other)] == ["ready\n"] * 2
        for child in (one, other):
            child.stdin.close()
        assert [child.wait(120) for child in (one, other)] == [0, 0]
        assert int(one.stdout.read()) + int(other.stdout.read()) == CHUNKS


def test_workers_of_torchs_loader_fill_it(path, cache, decodes):
    dataset = H5Dataset(write_h5(path, GZIP, x=X), "x", cache_dir=cache, memory_budget=BUDGET)
    batches = torch.utils.data.DataLoader(dataset, 2000, num_workers=2)
    np.testing.assert_array_equal(torch.cat(list(batches)), X)
    assert len(list(H5DataLoader(path, "x", batch_size=5000, cache_dir=cache))) == 4
    assert not decodes


def test_boxes_come_from_it(path, cache, decodes):
    volumes = np.random.default_rng(0).random((4, 16, 16), np.float32)
    write_h5(path, {"chunks": (1, 8, 8), "compression": "gzip"}, x=volumes)
    for _ in range(2):
        (column,) = H5Dataset(path, "x", cache_dir=cache)._resources.ledger.fit.cached
        boxes = np.empty((1, 5, 5), np.float32)
        column.read_boxes(np.array([2]), np.array([[6, 1]]), boxes)
        np.testing.assert_array_equal(boxes[0], volumes[2, 6:11, 1:6])
    assert len(decodes) == 4


@pytest.mark.parametrize(
    "layout", [{"chunks": (4, 4), "compression": "gzip"}, {}], ids=["gzip", "contiguous"]
)
@pytest.mark.parametrize("view", ["patches", "explode"])
def test_parts_of_remote_members_are_fetched_once(server, path, cache, layout, view):
    volumes = [np.random.default_rng(size).random((size, 12)) for size in (8, 20, 16)]
    write_h5(path, layout, **{str(at): volume for at, volume in enumerate(volumes)})
    if view == "patches":
        expected = [one[top : top + 4] for one in volumes for top in range(0, len(one), 4)]
    else:
        expected = np.concatenate(volumes)
    for _ in range(2):
        dataset = H5Dataset(server.url(path.name), "*", cache_dir=cache)
        parts = dataset.patches((4, 12), 4) if view == "patches" else dataset.explode()
        parts[0]
        server.sent.clear()
        np.testing.assert_array_equal(parts[:], expected)
    assert not server.sent
