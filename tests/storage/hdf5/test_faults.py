import gc
import os
import pickle
import re
import threading
import zlib
from itertools import islice

import h5py
import hdf5plugin
import numpy as np
import psutil
import pytest
import torch

from easyloader import DataFileError, DataLoader, H5DataLoader, H5Dataset, aligned, system
from easyloader.storage.local import LocalFile
from tests.support import features, run_python, write_h5

LAYOUTS = [{}, {"chunks": (100, 3), "compression": "gzip"}, {"chunks": (100, 3), "scaleoffset": 2}]
each_layout = pytest.mark.parametrize("layout", LAYOUTS, ids=["mapped", "chunked", "h5py"])


def cut_short(path):
    os.truncate(path, 3000)


def replace(path):
    os.replace(write_h5(path.with_suffix(".new"), x=-features(range(30_000))), path)


def overwrite(path):
    with open(path, "r+b") as file:
        file.seek(3000)
        file.write(bytes(os.path.getsize(path) - 3000))


@each_layout
@pytest.mark.parametrize("harm", [cut_short, replace, overwrite, os.remove])
def test_a_file_that_changes_gives_the_original_rows_or_an_error(path, layout, harm):
    write_h5(path, layout, x=features(range(30_000)))
    os.utime(path, (0, 0))
    dataset = H5Dataset(path, "x", memory_budget=20_000)
    pickled, batches = pickle.dumps(dataset), iter(DataLoader(dataset, 100, return_ids=True))
    next(batches)
    try:
        harm(path)
    except PermissionError:
        pytest.skip("Windows lets nothing do this to an open file")
    try:
        for batch, ids in batches:
            np.testing.assert_array_equal(batch, features(ids))
    except DataFileError as error:
        message = str(error)
    else:
        message = str(path)
    assert str(path) in message
    with pytest.raises(OSError, match=path.name):
        pickle.loads(pickled)[[20_000, 5]]


def damage(path, chunk, change):
    with h5py.File(path, "r+") as file:
        _, data = file["x"].id.read_direct_chunk((chunk * 100, 0))
        file["x"].id.write_direct_chunk((chunk * 100, 0), change(data))


@pytest.mark.parametrize(
    ("codec", "change"),
    [({"compression": "gzip"}, lambda data: data[:20] + bytes(9) + data[29:]),
     ({"compression": "gzip"}, lambda data: zlib.compress(b"short")),
     ({"compression": "gzip"}, lambda data: zlib.compress(bytes(10**6))),
     ({"compression": "gzip", "shuffle": True}, lambda data: zlib.compress(bytes(1201))),
     ({"fletcher32": True}, lambda data: b"\1" + data[1:]),
     *[(codec, lambda data: data[: len(data) // 2]) for codec in
       ({"compression": "lzf"}, hdf5plugin.Zstd(), hdf5plugin.Blosc(), hdf5plugin.LZ4())]],
)  # fmt: skip
def test_a_damaged_chunk_fails_its_own_batch_and_no_other(path, codec, change):
    write_h5(path, {"chunks": (100, 3), **codec}, x=features(np.arange(9000) // 20))
    damage(path, 70, change)
    batches = iter(H5DataLoader(path, "x", batch_size=100))
    assert [next(batches)[0, 0] for _ in range(70)] == [15 * batch for batch in range(70)]
    with pytest.raises(DataFileError, match=re.escape(f"rows 7000 to 7099 of key 'x' in {path}")):
        next(batches)
    assert len(list(batches)) == 19


def test_damage_that_h5py_finds_is_named_too(path):
    write_h5(
        path, {"chunks": (100, 3), "scaleoffset": 2, "compression": "gzip"}, x=features(range(300))
    )
    damage(path, 1, lambda data: data[:-9])
    with pytest.raises(DataFileError, match=re.escape(f"rows 100 to 199 of key 'x' in {path}")):
        H5Dataset(path, "x")[150]


def test_a_chunk_past_the_limit_is_refused(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (10,), "u1", chunks=(2**31,), maxshape=(None,), compression="gzip")
    with pytest.raises(DataFileError, match=r"key 'x'.*over the limit"):
        H5Dataset(path, "x")


def test_a_members_chunk_past_the_limit_is_refused(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("r/x", (10,), "u1", chunks=(2**31,), maxshape=(None,))
    with pytest.raises(DataFileError, match=r"'/r/x'.*over the limit"):
        H5Dataset(path, "*/x")


@pytest.mark.parametrize(
    "build",
    [
        lambda path: aligned.Dataset(path, sampling=1),
        lambda path: aligned.Dataset(path, sampling="coo", subset=np.arange(9999)),
        lambda path: aligned.SliceDataset(path, window_size=50),
        lambda path: aligned.SliceDataset(path, window_indices=np.array([[0, 200], [1, 250]] * 2)),
    ],
)
def test_without_a_lease_no_thread_reads_a_mapping_that_the_loop_could_truncate(
    path, build, monkeypatch
):
    with aligned.File(path, "w") as file:
        file.register(np.ones((250, 1 << 14), "f4"), "central")
    readers, with_mapping = {threading.current_thread()}, LocalFile.with_mapping

    def watched(file, copy, **options):
        def noted(memory):
            readers.add(threading.current_thread())
            return copy(memory)

        return with_mapping(file, noted, **options)

    monkeypatch.setattr(system, "take_lease", lambda descriptor: False)
    monkeypatch.setattr(system, "MAPPINGS_KEEP_THEIR_FILE", False)
    monkeypatch.setattr(LocalFile, "with_mapping", watched)
    assert len(list(islice(DataLoader(build(path), 1), 4))) == 4
    assert readers == {threading.current_thread()}


def test_a_filter_that_is_missing_is_named(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (4,), "u1", compression=60_000, allow_unknown_filter=True)
    with pytest.raises(DataFileError, match=r"60000.*hdf5plugin"):
        H5Dataset(path, "x")


@pytest.mark.parametrize("harm", [os.remove, lambda source: write_h5(source, other=[1])])
def test_a_virtual_source_that_is_gone_is_named(path, harm):
    source = write_h5(path.with_name("source.h5"), x=np.arange(5))
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout((5,), "i8")
        layout[:] = h5py.VirtualSource(source.name, "x", (5,))
        file.create_virtual_dataset("x", layout)
    opened_before = H5Dataset(path, "x")
    harm(source)
    with pytest.raises(OSError, match=r"source\.h5"):
        opened_before[0]
    opened_before.close()
    with pytest.raises(OSError, match=r"source\.h5"):
        H5Dataset(path, "x")


def test_external_storage_that_is_cut_short_is_named(path):
    raw = path.with_name("raw.bin")
    write_h5(path, {"external": [(str(raw), 0, 32)]}, x=np.arange(4))
    os.truncate(raw, 8)
    with pytest.raises(DataFileError, match=r"raw\.bin"):
        H5Dataset(path, "x")


@each_layout
def test_after_close_the_file_can_be_written_even_with_a_loop_under_way(path, layout):
    write_h5(path, layout, x=features(range(30_000)))
    threads = set(threading.enumerate())
    with H5Dataset(path, "x", memory_budget=20_000) as dataset:
        batches = iter(DataLoader(dataset, 10))
        next(batches)
    assert set(threading.enumerate()) <= threads
    write_h5(path, x=[1])
    assert H5Dataset(path, "x")[:].tolist() == [1]


@each_layout
def test_close_frees_the_file_from_workers_and_beside_an_idle_subset(path, layout):
    dataset = H5Dataset(write_h5(path, layout, x=features(range(3000))), "x", memory_budget=9000)
    workers = {"num_workers": 1, "persistent_workers": True}
    loaders = [DataLoader(dataset, 999, transform=torch.neg, **workers), DataLoader([1], **workers)]
    assert [len(list(loader)) for loader in loaders] == [4, 1]
    dataset.close()
    h5py.File(path, "r+").close()
    del loaders
    dataset = H5Dataset(path, "x", memory_budget=9000)
    subset, batches = dataset.subset([1]), iter(DataLoader(dataset, 10))
    next(batches)
    dataset.close()
    h5py.File(path, "a").close()
    assert len(subset) == 1


@each_layout
def test_abandoned_loops_and_datasets_leave_nothing_behind(path, layout):
    write_h5(path, layout, x=features(range(30_000)))
    gc.collect()
    threads, files = set(threading.enumerate()), set(psutil.Process().open_files())
    loader = H5DataLoader(
        path, "x", batch_size=10, shuffle=True, grain_size="auto", memory_budget=90_000
    )
    for _ in range(200):
        for _batch in loader:
            break
    assert set(threading.enumerate()) <= threads
    del loader
    assert {one.path for one in psutil.Process().open_files()} <= {one.path for one in files}


@pytest.mark.filterwarnings("ignore:this data does not fit")
def test_500_files_under_64_descriptors(tmp_path):
    pytest.importorskip("resource")
    for number in range(500):
        rows = np.arange(number * 4, number * 4 + 4)
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["plain"] = rows
            file.create_dataset("packed", data=rows, compression="gzip")
    code = """
        import resource, sys, torch, easyloader
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for budget in (10**8, 20_000):
            options = dict(batch_size=500, shuffle=True, memory_budget=budget)
            loader = easyloader.H5DataLoader(sys.argv[1] + "/*.h5", ["plain", "packed"], **options)
            plain, packed = map(torch.cat, zip(*loader))
            print(plain.tolist() == packed.tolist() == loader.ids.tolist(), len(plain))
    """
    assert run_python(code, tmp_path).split() == ["True", "2000"] * 2


def test_a_file_that_is_open_for_writing_reaches_spawned_workers(path):
    with h5py.File(path, "w") as file:
        file["x"] = np.arange(6)
        loader = DataLoader(
            H5Dataset(file, "x"),
            6,
            num_workers=1,
            transform=torch.neg,
            multiprocessing_context="spawn",
        )
        assert [batch.tolist() for batch in loader] == [[0, -1, -2, -3, -4, -5]]
