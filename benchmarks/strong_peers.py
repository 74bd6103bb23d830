"""Libraries built for the same job. Most read 64 random chunks at once and shuffle within them."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorstore as ts
import torch
import zarr
from scdataset import BlockShuffling, scDataset
from torchdata import nodes

from benchmarks import data
from benchmarks.harness import WORK

CHUNKS_AT_ONCE = 64
_BLOSC = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
_ANNBATCH = "annbatch[zarrs,numba]==0.3.1"


def _write(store: Any, values: Any, chunk_rows: int, **name: str) -> None:
    chunks = (chunk_rows, *values.shape[1:])
    shards = (chunk_rows * 256, *values.shape[1:])
    zarr.create_array(store, data=values, chunks=chunks, shards=shards, compressors=_BLOSC, **name)


def sharded_zarr(name: str, x: Any, chunk_rows: int) -> Path:
    """Each row flat, as annbatch needs it, in chunks compressed as the HDF5 file's are."""
    return data.kept(f"{name}.zarr", lambda path: _write(path, x.reshape(len(x), -1), chunk_rows))


def sparse_zarr(name: str, matrix: Any, chunk_rows: int) -> Path:
    def write(path: Path) -> None:
        marks = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
        zarr.create_group(path, attributes=marks | {"shape": matrix.shape})
        for part in ("data", "indices", "indptr"):
            _write(path, getattr(matrix, part), cells_a_chunk(matrix, chunk_rows), name=part)

    return data.kept(f"{name}.zarr", write)


def cells_a_chunk(matrix: Any, chunk_rows: int) -> int:
    return chunk_rows * matrix.nnz // matrix.shape[0]


def tensorstore_batches(path: Path, shape: Any, chunk_rows: int, batch_size: int) -> Iterator[Any]:
    """The next group of chunks is in flight while one is shuffled."""
    store = ts.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}).result()
    starts, rng = np.random.permutation(np.arange(0, shape[0], chunk_rows)), np.random.default_rng()

    def begin(group: Any) -> Any:
        bounds = [(start, min(start + chunk_rows, shape[0])) for start in group.tolist()]
        with ts.Batch() as batch:
            return bounds, [store[start:stop].read(batch=batch) for start, stop in bounds]

    groups = np.split(starts, np.arange(CHUNKS_AT_ONCE, len(starts), CHUNKS_AT_ONCE))
    for (bounds, reads), _ in pairwise(map(begin, [*groups, starts[:0]])):
        x = np.concatenate([read.result() for read in reads]).reshape(-1, *shape[1:])
        rows, picks = np.concatenate([np.arange(*pair) for pair in bounds]), rng.permutation(len(x))
        for first in range(0, len(x), batch_size):
            some = picks[first : first + batch_size]
            yield torch.from_numpy(x.take(some, 0)), torch.from_numpy(rows[some])


def _runs_of(dataset: h5py.Dataset, rows: Any) -> Any:
    """Ascending rows, read as a slice for each run."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    return np.concatenate([dataset[run[0] : run[-1] + 1] for run in runs])


def scdataset_batches(path: Path, chunk_rows: int, batch_size: int) -> Iterator[Any]:
    with h5py.File(path) as file:
        x = file["x"]
        yield from scDataset(
            range(len(x)),
            BlockShuffling(chunk_rows),
            batch_size,
            fetch_factor=64,
            fetch_callback=lambda _, rows: (_runs_of(x, rows), rows),
            batch_callback=lambda fetched, at: [torch.from_numpy(part[at]) for part in fetched],
        )


def torchdata_batches(path: Path, chunk_rows: int, batch_size: int) -> Iterator[Any]:
    """Two threads, with a task for each batch, which is whole chunks or a part of one."""
    with h5py.File(path) as file:
        x, run = file["x"], min(chunk_rows, batch_size)
        starts = np.random.permutation(np.arange(0, len(x) - run + 1, run))

        def read(group: Any) -> Any:
            rows = (np.sort(group)[:, None] + np.arange(run)).ravel()
            return torch.from_numpy(_runs_of(x, rows)), torch.from_numpy(rows)

        groups = np.array_split(starts, len(starts) * run // batch_size)
        yield from nodes.Loader(nodes.ParallelMapper(nodes.IterableWrapper(groups), read, 2))


@cache
def annbatch_python() -> Path | None:
    """An interpreter that has annbatch; None if there is no Python 3.12 or later to make one."""
    python = WORK / "annbatch" / "bin" / "python"
    if not python.exists():
        base = sys.executable if sys.version_info >= (3, 12) else shutil.which("python3.12")
        if not base or subprocess.run([base, "-m", "venv", python.parents[1]]).returncode:
            print("annbatch is skipped: it needs python3.12 on the PATH")
            return None
        subprocess.run([python, "-m", "pip", "install", "-q", _ANNBATCH], check=True)
    return python


def annbatch_run(path: Path, chunk_rows: int, batch_size: int) -> dict[str, Any]:
    """Its rate, and the row numbers of some of its batches."""
    script = Path(__file__).with_name("annbatch_peer.py")
    command = map(str, (annbatch_python(), script, path, chunk_rows, batch_size))
    return json.loads(subprocess.run(list(command), check=True, stdout=subprocess.PIPE).stdout)
