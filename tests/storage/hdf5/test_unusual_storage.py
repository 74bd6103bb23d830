"""Disks, calls and files that behave unlike the usual ones."""

import errno
import io
import mmap
import os
import subprocess
import sys
import threading

import h5py
import hdf5plugin
import numpy as np
import pytest
import torch

from easyloader import DataFileError, DataLoader, H5DataLoader, H5Dataset, system
from tests.support import features, run_python, write_h5

X = features(range(30_000))


def assert_epoch(source, **options):
    loader = H5DataLoader(source, "x", batch_size=999, shuffle=True, **options)
    np.testing.assert_array_equal(torch.cat(list(loader)), X[loader.ids])


@pytest.mark.parametrize("layout", [{}, {"chunks": (70, 3)}])
def test_a_file_that_cannot_be_mapped_is_read_by_position(path, layout, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENODEV, "No such device")

    monkeypatch.setattr(mmap, "mmap", refuse)
    assert_epoch(write_h5(path, layout, x=X))
    windows = H5Dataset(path, "x").windows(3)
    np.testing.assert_array_equal(windows[np.arange(99) * 7][:, 2], X[np.arange(99) * 7 + 2])


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a limit on addresses")
def test_a_file_larger_than_the_address_space(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (1 << 33,), "i8", fill_time="never")[-1] = 7
    code = """
        import resource, sys, easyloader, psutil
        dataset = easyloader.H5Dataset(sys.argv[1], "x")
        limit = psutil.Process().memory_info().vms + (16 << 30)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        print(dataset[[-1, *range(0, 10**9, 10**7)]].sum())
    """
    assert run_python(code, path) == "7"


@pytest.mark.parametrize("layout", [{}, {"chunks": (1, 1 << 16), "compression": "gzip"}])
def test_a_network_disk_has_many_reads_in_flight(path, layout, monkeypatch):
    x = np.random.default_rng(0).integers(0, 256, (40, 1 << 16), np.uint8)
    monkeypatch.setattr(system, "is_on_network", lambda path: True)
    dataset, read_at = H5Dataset(write_h5(path, layout, x=x), "x"), system.read_at
    barrier, turns = threading.Barrier(8, timeout=20), iter(range(8))

    def together(descriptor, buffer, address):
        if len(buffer) > 1 and next(turns, None) is not None:
            barrier.wait()
        return read_at(descriptor, buffer, address)

    monkeypatch.setattr(system, "read_at", together)
    np.testing.assert_array_equal(dataset[::-2], x[::-2])


@pytest.mark.parametrize("layout", [{}, {"compression": "gzip"}])
def test_short_reads_are_continued_and_long_ones_divided(path, layout, monkeypatch):
    read_some = system._read_some

    def grudging(descriptor, buffer, address):
        if len(buffer) > 5000:
            raise OSError(errno.EINVAL, "Invalid argument")
        return read_some(descriptor, buffer[:777], address)

    monkeypatch.setattr(system, "_LONGEST_TRANSFER", 5000)
    monkeypatch.setattr(system, "_read_some", grudging)
    np.testing.assert_array_equal(H5Dataset(write_h5(path, layout, x=X), "x")[:], X)


def test_a_writer_waits_for_a_copy_from_the_mapping_and_then_the_loop_fails(path):
    dataset = H5Dataset(write_h5(path, x=X), "x")
    with path.open("rb") as probe:
        if not system.take_lease(probe.fileno()):
            pytest.skip("there are no leases here")
    batches = iter(DataLoader(dataset, 100, True))
    next(batches)

    def copy_while_it_is_overwritten(values):
        with pytest.raises(BlockingIOError):
            os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK)
        return values.copy()

    np.testing.assert_array_equal(dataset._table.fields.select(copy_while_it_is_overwritten), X)
    subprocess.run(
        ["cp", write_h5(path.with_name("new.h5"), x=X[:9]), path], check=True, timeout=20
    )
    with pytest.raises(DataFileError, match="changed"):
        list(batches)


@pytest.mark.parametrize("base", [io.BytesIO, io.FileIO])
def test_a_file_object_that_is_open_for_reading_is_read_once(path, base):
    class Counting(base):
        count = 0

        def readinto(self, buffer):
            self.count += len(buffer)
            return super().readinto(buffer)

    write_h5(path, {"chunks": (100, 3), "compression": "gzip"}, x=X)
    with (
        Counting(path.read_bytes() if base is io.BytesIO else path) as stream,
        h5py.File(stream, rdcc_nbytes=0) as file,
    ):
        assert_epoch(file)
        assert stream.count < 1.2 * path.stat().st_size


def write_virtual(path, sources, key="x"):
    """Rows 0 to 3 of each (file, key), end to end."""
    with h5py.File(path, "a") as file:
        layout = h5py.VirtualLayout((4 * len(sources),), "i8")
        for at, source in enumerate(sources):
            layout[4 * at : 4 * at + 4] = h5py.VirtualSource(*source, (4,))
        file.create_virtual_dataset(key, layout)
    return path


def test_more_virtual_sources_than_descriptors(path):
    pytest.importorskip("resource")
    with h5py.File(path, "w") as file:
        across, interleaved = h5py.VirtualLayout((4, 150), "i8"), h5py.VirtualLayout((600,), "i8")
        for at in range(150):
            source = write_h5(path.with_name(f"{at}.h5"), x=np.arange(4) + 4 * at + 1)
            across[:, at] = interleaved[at::150] = h5py.VirtualSource(source.name, "x", (4,))
        file.create_virtual_dataset("across", across)
        file.create_virtual_dataset("interleaved", interleaved)
    write_virtual(path, [(f"{at}.h5", "x") for at in range(150)])
    write_virtual(path, [(".", "x")], "nested")
    code = """
        import resource, sys, numpy as np, easyloader
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        values = np.arange(1, 601)
        expected = {"x": values, "across": values.reshape(150, 4).T}
        expected |= {"interleaved": expected["across"].ravel(), "nested": values[:4]}
        for key in expected:
            try:
                print(np.array_equal(easyloader.H5Dataset(sys.argv[1], key)[:], expected[key]))
            except easyloader.DataFileError as error:
                print("ulimit" in str(error) and key in ("interleaved", "nested"))
    """
    assert run_python(code, path).split() == ["True"] * 4


@pytest.mark.parametrize("how", ["nested", "nested in one file", "link", "own link"])
def test_a_virtual_source_that_leads_nowhere_is_named(path, how):
    middle = path if how in ("nested in one file", "own link") else path.with_name("middle.h5")
    if "nested" in how:
        write_virtual(middle, [("gone.h5", "x")], "y")
    else:
        with h5py.File(middle, "w") as file:
            file["y"] = h5py.ExternalLink("gone.h5", "x")
    write_virtual(path, [("." if middle == path else middle.name, "y")])
    with pytest.raises(DataFileError, match=r"gone\.h5|source 'y'"):
        H5Dataset(path, "x")


def test_a_virtual_source_found_through_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    write_h5(tmp_path / "source.h5", x=np.arange(1, 5))
    monkeypatch.chdir(tmp_path)
    far, near = (
        write_virtual(tmp_path / name, [("source.h5", "x")]) for name in ("inner/a.h5", "b.h5")
    )
    datasets = H5Dataset(far, "x"), H5Dataset(near, "x")
    monkeypatch.chdir("inner")
    with pytest.raises(DataFileError, match=r"source\.h5"):
        datasets[0][:]
    assert datasets[1][:].tolist() == [1, 2, 3, 4]


def test_locking_is_passed_on_to_virtual_sources(path):
    fcntl = pytest.importorskip("fcntl")
    source = write_h5(path.with_name("source.h5"), x=np.arange(1, 5))
    write_virtual(path, [(source.name, "x")])
    with source.open("rb") as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        with H5Dataset(path, "x", locking=False) as dataset:
            assert dataset[:].tolist() == [1, 2, 3, 4]
        with pytest.raises(DataFileError, match=r"source\.h5"):
            H5Dataset(path, "x")


@pytest.mark.parametrize("block", [1000, 1024, 4096])
def test_shuffle_with_lz4_in_blocks_that_do_not_compress(path, block):
    x = np.random.default_rng(0).integers(0, 2**32, (900, 10), np.uint32)
    write_h5(path, {"chunks": (300, 10), "shuffle": True, **hdf5plugin.LZ4(block)}, x=x)
    dataset = H5Dataset(path, "x")
    np.testing.assert_array_equal(dataset[:], x)
    assert dataset.read_paths["x"].path == "chunked"


def test_an_unknown_filter_that_every_chunk_skipped(path):
    with h5py.File(path, "w") as file:
        options = {"compression": 60_000, "allow_unknown_filter": True, "chunks": (100, 3)}
        file.create_dataset("x", data=X, **options)
    assert_epoch(path)


def test_a_compound_with_text_outlasts_another_dataset_over_its_file(path):
    rows = np.array([("a", 1), ("bc", 2)], [("name", h5py.string_dtype()), ("number", "i4")])
    earlier = H5Dataset(write_h5(path, x=rows), "x")
    for _ in range(30):
        later = H5Dataset(path, "x")
        earlier.close()
        assert later[:]["name"].tolist() == ["a", "bc"]
        earlier = later
