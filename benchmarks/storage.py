"""Slow storage: files on a loopback server that delays each request, and ``cache_dir``."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

import easyloader
from benchmarks import data, peers
from benchmarks.harness import OURS, WORK, Figure, Result, case, epochs, numbered, race
from benchmarks.loading import packed_images
from tests.storage.servers import serving

BATCH, GRAIN, DELAY_SECONDS = 128, 64, 0.03
BLOCK_CACHE, CONTIGUOUS, LOCAL = "h5py over fsspec's block cache", "a contiguous file", "local"
#: A block holds about two chunks. fsspec's default of 5 MB would fetch forty for each one.
_BLOCK_BYTES = 1 << 18


def _serve(folder: Path, pipe: Connection) -> None:
    with serving(folder, DELAY_SECONDS) as server:
        pipe.send(server.url(""))
        while pipe.recv():
            pipe.send(server.bytes_sent)
            server.sent.clear()


@contextmanager
def _served(path: Path) -> Iterator[tuple[str, Any]]:
    """A file's URL, and a function that gives the bytes sent since it was last called.

    The server has a process of its own, so that it does not share the GIL with its clients.
    """
    context = multiprocessing.get_context("spawn")
    pipe, other_end = context.Pipe()
    process = context.Process(target=_serve, args=(path.parent, other_end), daemon=True)
    process.start()
    other_end.close()

    def bytes_sent() -> int:
        pipe.send(True)
        return pipe.recv()

    try:
        yield pipe.recv() + path.name, bytes_sent
    finally:
        process.terminate()
        process.join()


def _loader(source: Any, budget: int, **options: Any) -> Any:
    options |= {"batch_size": BATCH, "shuffle": True, "memory_budget": budget}
    return easyloader.H5DataLoader(source, ["x", "y"], **options)


def _block_cache(url: str) -> Iterator[Any]:
    with fsspec.filesystem("http").open(
        url, cache_type="blockcache", block_size=_BLOCK_BYTES
    ) as file:
        yield from peers.grain_slices(file, BATCH, GRAIN)


def _check_epoch(loader: Any, x: Any) -> None:
    rows = np.concatenate(list(map(numbered(x.__getitem__), loader)))
    assert len(np.unique(rows)) == len(rows) == len(loader.dataset)


@case
def s1() -> Result:
    """Every epoch is a first one, and includes opening the file."""
    path, x = packed_images("gzip", GRAIN)
    with _served(path) as (url, bytes_sent):
        ours = partial(_loader, url, x.nbytes // 4, grain_size="auto")
        _check_epoch(ours(), x)
        fetched = bytes_sent() / path.stat().st_size
        starts = {OURS: ours, BLOCK_CACHE: partial(_block_cache, url)}
        trials = epochs(starts, len(x), BATCH, numbered(x.__getitem__))
        workload = 'gzip images by URL, 30 ms a request, 4x the budget, "auto"'
        result = race("S1", workload, trials, {BLOCK_CACHE: 10})
    result.figures.append(Figure("the file's bytes, fetched", fetched, 1.2, at_most=True))
    return result


@case
def s2() -> Result:
    x = data.images(10**9 // (3 * 32 * 32))
    path = data.h5_file(f"gzip-{GRAIN}-{len(x)}", x, compression="gzip", chunks=(GRAIN, 3, 32, 32))
    with _served(path) as (url, bytes_sent):
        loader = _loader(url, 512 << 20, grain_size="auto", sample_fraction=0.01)
        index = bytes_sent()
        _check_epoch(loader, x)
        chunks, size = bytes_sent(), path.stat().st_size
    figures = [
        Figure("of the file, for the rows", 100 * chunks / size, 5, "%", at_most=True),
        Figure("of the file, for the index", 100 * index / size, None, "%"),
    ]
    return Result("S2", 'a 1% sample of 1 GB of gzip images by URL, "auto"', figures)


@case
def s3() -> Result:
    """Each dataset is built after an earlier one has filled the cache, as in a second run."""
    path, x = packed_images("gzip", GRAIN)
    budget = x.nbytes // 4
    with _served(path) as (url, bytes_sent), tempfile.TemporaryDirectory(dir=WORK) as folder:
        loaders = {CONTIGUOUS: _loader(data.h5_file("images", x), budget)}
        for name, source in (OURS, url), (LOCAL, path):
            _check_epoch(_loader(source, budget, cache_dir=folder), x)
            loaders[name] = _loader(source, budget, cache_dir=folder)
        bytes_sent()
        starts = {name: partial(iter, loader) for name, loader in loaders.items()}
        trials = epochs(starts, len(x), BATCH, numbered(x.__getitem__))
        workload = "gzip images by URL, a full cache_dir, 4x the budget, uniform shuffle"
        result = race("S3", workload, trials, {CONTIGUOUS: 0.5})
        fetched = bytes_sent()
        for loader in loaders.values():
            loader.dataset.close()
    local = result.rates[LOCAL].median / result.rates[CONTIGUOUS].median
    result.figures.append(Figure(f"{CONTIGUOUS}, {LOCAL}", local, 0.5))
    result.figures.append(Figure("fetched", fetched / 1e6, 0, "MB", at_most=True))
    return result
