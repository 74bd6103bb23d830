"""Files at URLs, on servers that the tests start on loopback."""

import os
import pickle
import threading
import traceback
import zipfile
from itertools import repeat

import h5py
import numpy as np
import pytest
import torch

from easyloader import DataFileError, DataLoader, H5DataLoader, H5Dataset
from easyloader.storage.remote import without_secrets
from tests.support import assert_same, features, rows_of, run_python, write_h5

GZIP = {"chunks": (64, 256), "compression": "gzip"}
SECRETS = "pa55word", "s1gnature"


def noise(rows, seed=0):
    return np.random.default_rng(seed).integers(0, 16, (rows, 256), np.uint8)


def signed(url):
    return url.replace("//", f"//me:{SECRETS[0]}@") + f"?sig={SECRETS[1]}"


def told(error):
    return "".join(traceback.format_exception(error)) + repr(error.__context__)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_every_layout_gives_what_the_path_gives(server, path, libver):
    x = noise(3000)
    with h5py.File(path, "w", libver=libver, userblock_size=512) as file:
        file["contiguous"] = x
        file["big-endian"] = x.astype(">f4")
        file["text"] = np.array([f"row {row}" for row in range(3000)], h5py.string_dtype())
        file.create_dataset("gzip", data=x, **GZIP)
        file.create_dataset("plain", data=x, chunks=(7, 256))
        file.create_dataset("tiles", data=x, chunks=(100, 60), compression="lzf", shuffle=True)
        file.create_dataset("h5py", data=x, chunks=(100, 256), scaleoffset=0)
    rows = np.random.default_rng(0).integers(0, 3000, 500)
    with (
        H5Dataset(server.url(path.name), memory_budget=500_000) as remote,
        H5Dataset(path) as local,
    ):
        assert_same(remote[rows], local[rows])
        np.testing.assert_array_equal(remote[:]["contiguous"], x)
        assert remote.read_paths["plain"].path == "chunked"


def test_members_lists_and_globs(server, tmp_path):
    for number in (2, 10):
        write_h5(tmp_path / f"{number}.h5", **{f"r{n}/x": np.arange(n + number) for n in range(30)})
    expected = H5Dataset(tmp_path / "*.h5", "*/x")[:]
    for urls in (server.url("*.h5"), [server.url("2.h5"), tmp_path / "10.h5"]):
        assert_same(H5Dataset(urls, "*/x")[:], expected)
    with pytest.raises(FileNotFoundError, match=r"\*\.hdf"):
        H5Dataset(server.url("*.hdf"))


@pytest.mark.parametrize("layout", [GZIP, {"chunks": (64, 256)}], ids=["gzip", "plain"])
def test_an_epoch_fetches_the_file_once_and_a_sample_only_its_chunks(server, path, layout):
    x = noise(100_000)
    write_h5(path, layout, x=x)
    options = {"grain_size": "auto", "memory_budget": x.nbytes // 4}
    with H5Dataset(server.url(path.name), "x", **options) as dataset:
        server.sent.clear()
        for batch, ids in DataLoader(dataset, 512, True, return_ids=True):
            np.testing.assert_array_equal(batch, x[ids])
        assert server.bytes_sent < 1.1 * path.stat().st_size
    with H5Dataset(server.url(path.name), "x", sample_fraction=0.01, **options) as sample:
        server.sent.clear()
        np.testing.assert_array_equal(sample[:], x[sample.ids])
        assert server.bytes_sent < 0.05 * path.stat().st_size


def test_neighbouring_chunks_share_a_request(server, path):
    dataset = H5Dataset(server.url(write_h5(path, GZIP, x=noise(64 * 300)).name), "x")
    server.sent.clear()
    assert len(dataset[:]) == 64 * 300
    assert len(server.sent) < 40


def all_at_once(server, count, after=0):
    """Hold requests until so many are there together. The barrier breaks if they never are."""
    barrier, turns = threading.Barrier(count, timeout=20), iter(range(-after, count))
    server.before = lambda: next(turns, -1) >= 0 and barrier.wait()
    return barrier


def test_many_requests_are_in_flight(server, path):
    x = noise(64 * 300)
    dataset = H5Dataset(server.url(write_h5(path, GZIP, x=x).name), "x")
    barrier, rows = all_at_once(server, 16), np.arange(0, len(x), 64 * 3)
    np.testing.assert_array_equal(dataset[rows], x[rows])
    assert not barrier.broken


def test_the_nodes_of_an_index_are_fetched_together(server, path):
    write_h5(path, GZIP, x=noise(64 * 1500))
    barrier = all_at_once(server, 10, after=5)
    assert len(H5Dataset(server.url(path.name), "x")) == 64 * 1500
    assert not barrier.broken
    assert server.bytes_sent < 0.03 * path.stat().st_size


@pytest.mark.parametrize("fault", [500, 503, 429, "drop", "short"])
def test_a_passing_fault_is_tried_again(server, path, fault):
    x = noise(500)
    write_h5(path, GZIP, x=x)
    server.faults = iter([fault, fault, None, fault])
    dataset = H5Dataset(server.url(path.name), "x")
    server.faults = iter([fault] * 3)
    np.testing.assert_array_equal(dataset[:], x)


@pytest.mark.parametrize("good", [0, 1, 2, 1000], ids=["probe", "open", "keys", "rows"])
@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (404, OSError, "404"),
        (403, OSError, "403"),
        (500, DataFileError, "500"),
        ("drop", DataFileError, "cannot read"),
        ("no ranges", DataFileError, "ignores requests for ranges"),
        ("another range", DataFileError, "range"),
    ],
)
def test_a_lasting_fault_names_the_url_without_its_secrets(server, path, fault, kind, words, good):
    write_h5(path, GZIP, x=noise(64 * 100))
    url = server.url(path.name)

    def read():
        server.faults = (None if turn < good else fault for turn in range(10_000))
        dataset = H5Dataset(signed(url), "x")
        server.faults = repeat(fault)
        dataset[:]

    with pytest.raises(kind, match=words) as caught:
        read()
    assert url in str(caught.value)
    assert not any(secret in told(caught.value) for secret in SECRETS)


def test_a_refusal_is_not_tried_again(server):
    with pytest.raises(FileNotFoundError):
        H5Dataset(server.url("absent.h5"))
    server.faults = repeat(403)
    with pytest.raises(PermissionError):
        H5Dataset(server.url("absent.h5"))
    assert len(server.headers_seen) == 2


def test_an_object_that_changes_is_an_error(server, path):
    dataset = H5Dataset(server.url(write_h5(path, x=noise(5000)).name), "x")
    pickled = pickle.dumps(dataset)
    np.testing.assert_array_equal(dataset[0], noise(1)[0])
    os.replace(write_h5(path.with_suffix(".new"), x=noise(5000, seed=1)), path)
    for one in (dataset, pickle.loads(pickled)):
        with pytest.raises(DataFileError, match="changed after it was opened"):
            one[4999]


def test_secrets_reach_the_server_and_nothing_else(server, path, tmp_path):
    write_h5(path, GZIP, x=noise(500))
    options = {
        "storage_options": {"headers": {"X-Token": "t0ken"}},
        "cache_dir": tmp_path / "cache",
    }
    loader = H5DataLoader(signed(server.url(path.name)), "x", batch_size=100, **options)
    next(iter(loader))
    assert all(one["X-Token"] == "t0ken" and one["Authorization"] for one in server.headers_seen)
    (kept,) = (tmp_path / "cache").iterdir()
    shown = f"{loader.state_dict()} {loader!r} {loader.dataset!r} {kept} {kept.read_bytes()}"
    with pytest.raises(ValueError, match="no key") as caught:
        H5Dataset(signed(server.url(path.name)), "absent")
    assert not any(secret in shown + told(caught.value) for secret in (*SECRETS, "t0ken"))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host/a.h5?sig=1#part", "https://host/a.h5"),
        ("ftp://me:p/s?s@host/a.h5", "ftp://host/a.h5"),
        ("http://host:80/a.h5?mail=a@b&sig=1", "http://host:80/a.h5"),
        ("zip://a.h5::https://token@host/a.zip?sig=1", "zip://a.h5::https://host/a.zip"),
        ("s3://bucket/data@2/a.h5", "s3://bucket/data@2/a.h5"),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert without_secrets(url) == shown


@pytest.mark.parametrize("kind", ["link", "virtual", "external", "member"])
def test_a_remote_file_cannot_lead_to_another(server, path, kind):
    other = write_h5(path.with_name("other.h5"), y=np.arange(4))
    with h5py.File(path, "w") as file:
        file["y"] = -np.arange(4)
        if kind == "virtual":
            layout = h5py.VirtualLayout((4,), "i8")
            layout[:] = h5py.VirtualSource(other.name, "y", (4,))
            file.create_virtual_dataset("r/x", layout)
        elif kind == "external":
            file.create_dataset("r/x", (4,), "i8", external=[(str(other), 0, 32)])
        else:
            file["r/x"] = h5py.ExternalLink(other.name, "y")
    with pytest.raises(ValueError, match=r"local|by its path"):
        H5Dataset(server.url(path.name), "r/x*" if kind == "member" else "r/x")


def test_others_workers_read_for_themselves_and_the_program_ends(server, path):
    write_h5(path, x=np.arange(50), text=np.array(["a"] * 50, h5py.string_dtype()))
    code = """
        import multiprocessing, sys, torch, easyloader
        dataset = easyloader.H5Dataset(sys.argv[1], ["x", "text"])
        for context in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
            options = dict(num_workers=1, multiprocessing_context=context)
            loader = torch.utils.data.DataLoader(dataset, 10, **options)
            assert torch.cat([x for x, _ in loader]).tolist() == list(range(50))
        running = iter(easyloader.DataLoader(dataset, 2))
        print(next(running)[0].tolist())
    """
    assert run_python(code, server.url(path.name)) == "[0, 1]"


def test_any_file_system_of_fsspec(path, tmp_path):
    fsspec = pytest.importorskip("fsspec")
    x = noise(500)
    write_h5(path, GZIP, x=x)
    memory, name = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/a.h5"
    memory.pipe(name, path.read_bytes())
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, "a.h5")
    for url in (name, name.replace("a.h5", "?.h5"), f"zip://a.h5::{tmp_path / 'a.zip'}"):
        np.testing.assert_array_equal(H5Dataset(url, "x")[:], x)
    assert H5Dataset(path.as_uri(), "x", cache_dir=tmp_path / "cache")[:].tolist() == x.tolist()
    memory.pipe(f"{name}[1]", path.read_bytes())
    assert len(H5Dataset(f"{name}[1]")) == 500
    dataset = H5Dataset(name, "x")
    memory.pipe(name, write_h5(path.with_name("b.h5"), GZIP, x=noise(500, 1)).read_bytes())
    with pytest.raises(DataFileError, match="changed"):
        dataset[:]
    memory.rm(f"/{tmp_path.name}", recursive=True)
    with pytest.raises(DataFileError, match="Protocol not known: nonsense"):
        H5Dataset("nonsense://a.h5")


@pytest.fixture
def s3(monkeypatch, tmp_path):
    moto, s3fs = pytest.importorskip("moto.server"), pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"key": "dummy", "secret": SECRETS[0], "endpoint_url": endpoint}
    yield s3fs.S3FileSystem(**options), options
    server.stop()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:botocore")
def test_s3(s3, path, tmp_path):
    store, options = s3
    store.mkdir("bucket")
    for number, rows in (("2", np.arange(900)), ("10", np.arange(900, 2000))):
        write_h5(path, {"compression": "gzip"}, x=features(rows), y=rows)
        store.pipe(f"bucket/{number}.h5", path.read_bytes())
    reading = {"storage_options": options, "cache_dir": tmp_path / "cache"}
    assert rows_of(H5DataLoader("s3://bucket/*.h5", batch_size=64, **reading)) == list(range(2000))
    opened_before = H5Dataset("s3://bucket/2.h5", storage_options=options)
    store.pipe("bucket/2.h5", path.read_bytes())
    with pytest.raises(DataFileError, match=r"s3://bucket/2\.h5.*changed"):
        opened_before[:]
    assert torch.equal(
        next(iter(H5DataLoader("s3://bucket/*.h5", "y", **reading))), torch.tensor([900])
    )
    with pytest.raises(FileNotFoundError, match="s3://bucket/absent") as caught:
        H5Dataset("s3://bucket/absent.h5", storage_options=options)
    assert SECRETS[0] not in told(caught.value)
