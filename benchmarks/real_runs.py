"""The loader as training runs use it: beside busy cores, with workers, and under Accelerate."""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import scipy.sparse
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

import easyloader
from benchmarks import data, peers, strong_peers
from benchmarks.harness import (
    OURS,
    Figure,
    Result,
    calls,
    case,
    epochs,
    numbered,
    race,
    with_ratios,
)
from benchmarks.limits import measured
from benchmarks.loading import packed_images
from easyloader.bench.timing import label_entropy
from easyloader.threads import usable_cores

BATCH, PLAIN, TAKE, ANNBATCH = 128, "this loader alone", "a loop of NumPy's take", "annbatch"
LARGE = 'gzip images, 4x the budget, "auto"'


@contextmanager
def _busy_cores() -> Iterator[None]:
    spin = [
        sys.executable,
        "-c",
        "import time\nend = time.time() + 600\nwhile time.time() < end: 0",
    ]
    processes = [subprocess.Popen(spin) for _ in range(usable_cores())]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _take_loop(x: Any, y: Any) -> Iterator[Any]:
    order = np.random.permutation(len(x))
    for first in range(0, len(x), BATCH):
        rows = order[first : first + BATCH]
        yield torch.from_numpy(x.take(rows, 0)), torch.from_numpy(y.take(rows))


@case
def r1() -> Result:
    x = data.images(100_000)
    y, options = np.arange(len(x)), {"batch_size": BATCH, "shuffle": True}
    in_memory = easyloader.ArrayDataLoader([x, y], **options)
    on_disk = easyloader.H5DataLoader(data.h5_file("images", x), ["x", "y"], **options)
    starts = {OURS: lambda: in_memory, "from HDF5": lambda: on_disk, TAKE: lambda: _take_loop(x, y)}
    trials = epochs(starts, len(x), BATCH, numbered(x.__getitem__))
    with _busy_cores():
        result = race("R1", "images in memory, beside a busy process a core", trials, {TAKE: 0.8})
    return with_ratios(result, ("from HDF5", TAKE, 0.8))


def _large() -> tuple[Any, Path, Any]:
    """A way to open the dataset, its file, and its images."""
    path, x = packed_images("gzip", 64)
    options = {"grain_size": "auto", "memory_budget": x.nbytes // 4}
    return partial(easyloader.H5Dataset, path, ["x", "y"], **options), path, x


def _unchanged(batch: Any) -> Any:
    return batch


_WITH_WORKERS = """
dataset = H5Dataset({path!r}, ["x", "y"], grain_size="auto", memory_budget={budget})
found["workers"] = 0
for number, _ in enumerate(DataLoader(dataset, 128, True, num_workers=4, transform=list)):
    if number % 50 == 0:
        found["workers"] = max(found["workers"], sum(workers_memory()))
"""


@case
def r2() -> Result:
    dataset, path, x = _large()

    def loader(workers: int) -> Any:
        transform = _unchanged if workers else None
        return easyloader.DataLoader(
            dataset(), BATCH, True, num_workers=workers, transform=transform
        )

    starts = {OURS: partial(loader, 2), "4 workers": partial(loader, 4), PLAIN: partial(loader, 0)}
    trials = epochs(starts, len(x), BATCH, numbered(x.__getitem__))
    result = race("R2", f"{LARGE}, a transform in 2 workers", trials, {PLAIN: 0.5})
    run = measured(_WITH_WORKERS.format(path=str(path), budget=x.nbytes // 4))
    used, allowed = (run["peak"] + run["workers"]) / 1e6, x.nbytes / 4e6 + 4 * 100
    with_ratios(result, ("4 workers", PLAIN, 0.5))
    result.figures.append(Figure("in all, with 4 workers", used, allowed, "MB", at_most=True))
    return result


def _augment(sample: Any) -> Any:
    """Steps that take about 100 microseconds, and leave the image as it was for the check."""
    image, label = sample
    floats = torch.as_tensor(image).float()
    for _ in range(4):
        floats = torch.nn.functional.pad(floats, (4, 4, 4, 4))[:, 4:-4, 4:-4].flip(2).add(0).mul(1)
        floats = floats.roll(8, 1).clamp(0, 255).roll(-8, 1)
    return floats.byte(), label


class _Augmented(peers.H5Items):
    def __getitem__(self, row: int) -> Any:
        return _augment(super().__getitem__(row))


@case
def r3() -> Result:
    dataset, path, x = _large()
    options = {"batch_size": BATCH, "shuffle": True, "num_workers": 2}
    starts = {
        OURS: lambda: easyloader.DataLoader(dataset(), sample_transform=_augment, **options),
        "torch over h5py": lambda: DataLoader(_Augmented(path), **options),
    }
    trials = epochs(starts, len(x), BATCH, numbered(x.__getitem__))
    result = race("R3", f"{LARGE}, a sample_transform in 2 workers", trials, {"best peer": 5})
    each = 1e6 / calls(lambda: _augment((x[0], 0)))()
    result.figures.append(Figure("for each sample's transform", each, None, "microseconds"))
    return result


@case
def r4() -> Result:
    dataset, _, x = _large()

    def together() -> Iterator[Any]:
        halves = dataset().split([0.5, 0.5], shuffle=False)
        for pair in zip(
            *(easyloader.DataLoader(half, BATCH, True) for half in halves), strict=True
        ):
            yield from pair

    starts = {OURS: together, PLAIN: lambda: easyloader.DataLoader(dataset(), BATCH, True)}
    trials = epochs(starts, len(x), BATCH, numbered(x.__getitem__))
    result = race("R4", f"{LARGE}, two halves stepped together", trials, {PLAIN: None})
    result.figures = [Figure(f"{PLAIN}, each", result.figures[0].value / 2, 0.4)]
    return result


@case
def r5() -> Result:
    (dataset, _, x), accelerator = _large(), Accelerator(cpu=True)

    def prepared() -> Any:
        accelerator._dataloaders.clear()  # It would keep every one, each with its cache.
        return accelerator.prepare(easyloader.DataLoader(dataset(), BATCH, True))

    starts = {OURS: prepared, PLAIN: lambda: easyloader.DataLoader(dataset(), BATCH, True)}
    trials = epochs(starts, len(x), BATCH, numbered(x.__getitem__))
    return race("R5", f"{LARGE}, through Accelerate", trials, {PLAIN: 0.8})


def _mixing(name: str, batches: Iterable[Any], rows: int, batch_size: int) -> Figure:
    """Label entropy over a full shuffle's, as if the rows were sorted into ten classes."""
    full = np.random.default_rng(0).integers(0, 10, (200, batch_size))
    labels = (np.asarray(numbers) * 10 // rows for numbers in batches)
    return Figure(
        f"a full shuffle's mixing, {name}", label_entropy(labels) / label_entropy(full), None
    )


def _beside_strong_peers(key: str, name: str, x: Any, chunk_rows: int, batch_size: int) -> Result:
    layout = {"chunks": (chunk_rows, *x.shape[1:]), **hdf5plugin.Blosc("lz4", 5)}
    path, sizes = data.h5_file(f"blosc-{name}", x, **layout), (chunk_rows, batch_size)
    store = strong_peers.sharded_zarr(f"blosc-{name}", x, chunk_rows)
    starts = {
        OURS: lambda: easyloader.H5DataLoader(
            path, ["x", "y"], batch_size=batch_size, shuffle=True, grain_size="auto"
        ),
        "tensorstore": lambda: strong_peers.tensorstore_batches(store, x.shape, *sizes),
        "scDataset": lambda: strong_peers.scdataset_batches(path, *sizes),
        "torchdata": lambda: strong_peers.torchdata_batches(path, *sizes),
    }
    trials = epochs(starts, len(x), batch_size, numbered(x.__getitem__))
    numbers = {one: [rows for _, rows in islice(start(), 400)] for one, start in starts.items()}
    targets = {"tensorstore": 2, "scDataset": 2, "torchdata": 2}
    if strong_peers.annbatch_python():
        trials[ANNBATCH] = lambda: strong_peers.annbatch_run(store, *sizes)["rate"]
        numbers[ANNBATCH], targets[ANNBATCH] = (
            strong_peers.annbatch_run(store, *sizes)["batches"],
            2,
        )
    result = race(key, f'blosc-lz4 {name}, "auto", first epoch', trials, targets)
    result.figures += [_mixing(*pair, len(x), batch_size) for pair in numbers.items()]
    return result


@case
def r6() -> Result:
    return _beside_strong_peers("R6", "images", data.images(100_000), 64, BATCH)


@case
def r9() -> Result:
    return _beside_strong_peers("R9", "table", data.table(2 * 10**6).round(2), 1024, 256)


@case
def r7() -> Result:
    matrix, chunk_rows = scipy.sparse.random(200_000, 2000, 0.05, "csr", "f4", rng=0), 256
    matrix.data = np.ceil(matrix.data * 20)  # Counts, as in single-cell data.

    def write(path: Path) -> None:
        with h5py.File(path, "w") as file:
            group = file.create_group("X")
            group.attrs.update({"encoding-type": "csr_matrix", "shape": matrix.shape})
            chunks = (strong_peers.cells_a_chunk(matrix, chunk_rows),)
            for part in ("data", "indices", "indptr"):
                values = getattr(matrix, part)
                group.create_dataset(part, data=values, chunks=chunks, **hdf5plugin.Blosc("lz4", 5))

    def check(batch: Any) -> Any:
        np.testing.assert_array_equal(batch[0].to_dense(), matrix[batch[1].numpy()].toarray())
        return batch[1]

    path, rows = data.kept("sparse.h5", write), matrix.shape[0]
    options = {"shuffle": True, "grain_size": "auto", "sparse": True, "return_ids": True}
    start = partial(easyloader.H5DataLoader, path, "X", batch_size=BATCH, **options)
    trials, targets = epochs({OURS: start}, rows, BATCH, check), {}
    numbers = {OURS: [ids for _, ids in islice(start(), 400)]}
    if strong_peers.annbatch_python():
        store = strong_peers.sparse_zarr("sparse", matrix, chunk_rows)
        run = partial(strong_peers.annbatch_run, store, chunk_rows, BATCH)
        trials[ANNBATCH], numbers[ANNBATCH] = lambda: run()["rate"], run()["batches"]
        targets[ANNBATCH] = 2
    result = race("R7", "blosc-lz4 CSR, 2,000 columns, 5% filled, sparse=True", trials, targets)
    result.figures += [_mixing(*pair, rows, BATCH) for pair in numbers.items()]
    return result
