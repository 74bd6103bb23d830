"""Aligned files beside h5torch, windows, and AnnData beside scDataset."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anndata
import h5torch
import numpy as np
import scipy.sparse
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scdataset import BlockShuffling, scDataset
from torch.utils.data import DataLoader, Dataset, default_collate

import easyloader
from benchmarks import data
from benchmarks.harness import OURS, WORK, Result, calls, case, epochs, numbered, race
from easyloader import aligned

ROWS, BATCH = 50_000, 128
ON_DISK, IN_MEMORY = "h5torch", "h5torch, in memory"


def _sparse() -> Any:
    return scipy.sparse.random(ROWS, 2000, 0.05, "csr", np.float32, np.random.default_rng(0))


def _tokens() -> list[Any]:
    rng = np.random.default_rng(0)
    return [rng.integers(0, 30_000, length, np.int32) for length in rng.integers(5, 257, ROWS)]


def _pictures() -> list[Any]:
    return [image[:, : 16 + row % 17].copy() for row, image in enumerate(data.images(20_000))]


def _write(library: Any, path: Path, central: Any, mode: str) -> None:
    with library.File(str(path), "w") as file:
        file.register(central, "central", mode=mode)
        for axis, size in enumerate(getattr(central, "shape", None) or [len(central)]):
            file.register(np.arange(size), axis, name="y")


def _listed(samples: list[Any]) -> Any:
    return {
        "central": [torch.from_numpy(one["central"]) for one in samples],
        "0/y": default_collate([one["0/y"] for one in samples]),
    }


def _sampling(
    key: str,
    workload: str,
    central: Any,
    mode: str,
    target: tuple[str, float],
    *,
    check: Callable[[Any], Any] | None = None,
    kind: str = "Dataset",
    batch_size: int = BATCH,
    **options: Any,
) -> Result:
    path = data.kept(f"{key}.h5t", lambda path: _write(h5torch, path, central, mode))
    theirs = getattr(h5torch, kind)(str(path), in_memory=target[0] == IN_MEMORY, **options)
    collate = _listed if isinstance(central, list) else None
    starts = {
        # Built anew each time: a first epoch, from disk.
        OURS: lambda: easyloader.DataLoader(
            getattr(aligned, kind)(path, **options), batch_size, True
        ),
        target[0]: lambda: DataLoader(theirs, batch_size, True, collate_fn=collate),
    }
    truth = numbered(
        lambda rows: (
            [central[row] for row in rows]
            if collate
            else central[rows].toarray()
            if mode == "csr"
            else central[rows]
        )
    )
    trials = epochs(
        starts,
        len(theirs),
        batch_size,
        check or (lambda batch: truth((batch["central"], batch["0/y"]))),
    )
    return race(key, workload, trials, dict([target]))


@case
def a1() -> Result:
    return _sampling(
        "A1",
        "aligned N-D, 50k x 64 float32, batch 128",
        data.table(ROWS, 64),
        "N-D",
        (IN_MEMORY, 20),
    )


@case
def a2() -> Result:
    return _sampling(
        "A2", "aligned csr, 50k x 2,000, 5% filled, dense batches", _sparse(), "csr", (IN_MEMORY, 5)
    )


@case
def a3() -> Result:
    return _sampling("A3", "aligned vlen, 5 to 256 tokens", _tokens(), "vlen", (IN_MEMORY, 2))


@case
def a4() -> Result:
    return _sampling(
        "A4", "aligned separate, 20k small images", _pictures(), "separate", (ON_DISK, 5)
    )


@case
def a5() -> Result:
    x = data.table(ROWS, 64)
    truth = numbered(x.ravel().__getitem__)
    check = lambda batch: truth((batch["central"], batch["0/y"] * 64 + batch["1/y"]))  # noqa: E731
    return _sampling(
        "A5", "aligned N-D, by the cell", x, "N-D", (ON_DISK, 20), check=check, sampling="coo"
    )


@case
def a6() -> Result:
    x = data.table(5000, 2000)
    truth = numbered(x.T.__getitem__)
    check = lambda batch: truth((batch["central"], batch["1/y"]))  # noqa: E731
    return _sampling(
        "A6",
        "aligned N-D, 5,000 x 2,000, along axis 1",
        x,
        "N-D",
        (ON_DISK, 20),
        check=check,
        sampling=1,
    )


@case
def a7() -> Result:
    x = data.table(500_000, 4)
    truth = numbered(sliding_window_view(x, (501, 4))[:, 0].__getitem__)
    check = lambda batch: truth((batch["central"], batch["0/y"][:, 0]))  # noqa: E731
    return _sampling(
        "A7",
        "aligned windows of 501 x 4, overlapping by 491",
        x,
        "N-D",
        (ON_DISK, 20),
        check=check,
        kind="SliceDataset",
        overlap=491,
    )


@case
def a8() -> Result:
    path = data.kept("A1.h5t", lambda path: _write(h5torch, path, data.table(ROWS, 64), "N-D"))
    datasets = {OURS: aligned.Dataset(path), ON_DISK: h5torch.Dataset(str(path))}
    rows = np.random.default_rng(0).integers(0, ROWS, 1000).tolist()
    np.testing.assert_equal(*([dataset[row] for row in rows] for dataset in datasets.values()))
    trials = {
        name: calls(lambda one=one: [one[row] for row in rows], len(rows))
        for name, one in datasets.items()
    }
    return race("A8", "aligned N-D, ds[i]", trials, {ON_DISK: 3})


@case
def a9() -> Result:
    objects = {
        "N-D": data.table(ROWS, 64),
        "csr": _sparse(),
        "coo": data.table(2000, 500).clip(1.5) - 1.5,
        "vlen": _tokens(),
        "separate": _pictures()[:5000],
    }
    figures = []
    for mode, central in objects.items():
        trials = {
            name: calls(
                lambda library=library, mode=mode, central=central: _write(
                    library, WORK / "written.h5t", central, mode
                )
            )
            for name, library in {OURS: aligned, f"h5torch, {mode}": h5torch}.items()
        }
        figures += race("A9", "", trials, {"best peer": 1}).figures
    return Result("A9", "writing each mode", figures)


class Windows(Dataset[Any]):
    def __init__(self, x: Any, size: int) -> None:
        self._x, self._y, self._size = torch.from_numpy(x), torch.arange(len(x)), size

    def __len__(self) -> int:
        return len(self._x) - self._size + 1

    def __getitem__(self, row: int) -> Any:
        return self._x[row : row + self._size], self._y[row]


@case
def w1() -> Result:
    x = data.table(500_000, 8)
    windows = easyloader.ArrayDataset(x).windows(64)
    starts = {
        OURS: lambda: easyloader.DataLoader(windows, 256, True, return_ids=True),
        "a per-item torch dataset": lambda: DataLoader(Windows(x, 64), 256, True),
    }
    trials = epochs(
        starts, len(windows), 256, numbered(sliding_window_view(x, (64, 8))[:, 0].__getitem__)
    )
    return race("W1", "windows of 64 x 8 over an array, batch 256", trials, {"best peer": 10})


@case
def w2() -> Result:
    matrix, block, fetch = _sparse(), 16, 16
    path = data.kept("cells.h5ad", lambda path: anndata.AnnData(matrix).write_h5ad(path))
    backed = anndata.read_h5ad(path, backed="r")
    theirs = scDataset(
        np.arange(ROWS),
        BlockShuffling(block),
        BATCH,
        fetch,
        fetch_callback=lambda _, rows: (backed.X[rows].toarray(), rows),
        batch_callback=lambda fetched, rows: tuple(
            torch.from_numpy(part[rows]) for part in fetched
        ),
    )
    options = {
        "batch_size": BATCH,
        "shuffle": True,
        "grain_size": block,
        "shuffle_window": BATCH * fetch,
    }
    starts = {
        OURS: lambda: easyloader.H5DataLoader(path, "X", return_ids=True, **options),
        "scDataset": lambda: DataLoader(theirs, None),
    }
    trials = epochs(starts, ROWS, BATCH, numbered(lambda rows: matrix[rows].toarray()))
    return race(
        "W2", ".h5ad, 2,000 columns, blocks of 16, 16 batches a fetch", trials, {"best peer": 2}
    )
