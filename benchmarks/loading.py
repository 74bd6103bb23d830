"""Shuffled epochs from memory and from HDF5."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import torch

import easyloader
from benchmarks import data, peers
from benchmarks.harness import (
    OLD,
    OURS,
    Result,
    calls,
    case,
    epochs,
    numbered,
    old_easyloader,
    race,
    repeated,
)
from easyloader.bench.timing import drop_pages, rate_of, sequential_read

SLICES = "h5py, slices"


def _arrays(
    key: str, workload: str, x: Any, batch_size: int, targets: Mapping[str, float]
) -> Result:
    y = np.arange(len(x))
    loader = easyloader.ArrayDataLoader([x, y], batch_size=batch_size, shuffle=True)
    starts = {OURS: lambda: loader, **peers.in_memory(x, y, batch_size)}
    if "hand loop" in targets:
        starts["hand loop"] = lambda: peers.hand_loop(x, y, batch_size)
    trials = epochs(starts, len(x), batch_size, numbered(x.__getitem__))
    trials[OLD] = old_easyloader("array", data.h5_file(f"arrays-{len(x)}", x), batch_size)
    if "memcpy" in targets:
        copy = x.copy()
        trials["memcpy"] = calls(lambda: np.copyto(copy, x), len(x))
    return race(key, workload, trials, targets)


@case
def m1() -> Result:
    targets = {"best peer": 10, "hand loop": 1}
    return _arrays("M1", "arrays, 1M x 32 float32, batch 256", data.table(10**6), 256, targets)


@case
def m2() -> Result:
    targets = {"best peer": 6, "hand loop": 1}
    return _arrays("M2", "arrays, 1M x 32 float32, batch 32", data.table(10**6), 32, targets)


@case
def m3() -> Result:
    targets = {"best peer": 4, "memcpy": 0.75}
    return _arrays(
        "M3", "arrays, 50k x 3x32x32 uint8, batch 128", data.images(50_000), 128, targets
    )


@case
def m4() -> Result:
    x, names = data.table(10**6), [f"x{number}" for number in range(32)]
    frame = pd.DataFrame(dict(zip(names, x.T, strict=True))).assign(y=np.arange(len(x)))
    loader = easyloader.DFDataLoader(frame, [names, "y"], batch_size=256, shuffle=True)
    trials = epochs({OURS: lambda: loader}, len(x), 256, numbered(x.__getitem__))
    trials[OLD] = old_easyloader("frame", data.h5_file(f"arrays-{len(x)}", x), 256)
    return race("M4", "DataFrame, 1M x 32 float32, batch 256", trials, {"best peer": 15})


def _file(
    key: str,
    workload: str,
    path: Path,
    x: Any,
    batch_size: int,
    target: float,
    *,
    grain: int = 1,
    **options: Any,
) -> Result:
    """Every epoch is a first one, and includes opening the file."""
    sequential_read(path)
    starts = (
        peers.on_disk(path, batch_size)
        if grain == 1
        else {SLICES: lambda: peers.grain_slices(path, batch_size, grain)}
    )
    starts[OURS] = lambda: easyloader.H5DataLoader(
        path, ["x", "y"], batch_size=batch_size, shuffle=True, **options
    )
    trials = epochs(starts, len(x), batch_size, numbered(x.__getitem__))
    if key.startswith("H"):
        trials[OLD] = old_easyloader("h5", path, batch_size, grain)
    return race(key, workload, trials, {"best peer": target})


@case
def h1() -> Result:
    x = data.table(2 * 10**6)
    return _file(
        "H1", "contiguous HDF5, 2M x 32 float32, batch 256", data.h5_file("table", x), x, 256, 50
    )


@case
def h2() -> Result:
    x = data.images(100_000)
    return _file(
        "H2",
        "contiguous HDF5, 100k x 3x32x32 uint8, batch 128",
        data.h5_file("images", x),
        x,
        128,
        10,
    )


@case
def h3() -> Result:
    x = data.table(2 * 10**6)
    return _file(
        "H3",
        "contiguous HDF5 table, grain_size=16",
        data.h5_file("table", x),
        x,
        256,
        10,
        grain=16,
        grain_size=16,
    )


def packed_images(codec: str, rows: int | None) -> tuple[Path, Any]:
    x = data.images(100_000)
    return data.h5_file(
        f"{codec}-{rows}", x, compression=codec, chunks=rows and (rows, 3, 32, 32)
    ), x


@case
def z1() -> Result:
    return _file(
        "Z1", "gzip images, 64-row chunks, within the budget", *packed_images("gzip", 64), 128, 100
    )


def _four_budgets(key: str, codec: str, target: float) -> Result:
    path, x = packed_images(codec, 64)
    workload = f'{codec} images, 64-row chunks, 4x the budget, "auto"'
    return _file(
        key,
        workload,
        path,
        x,
        128,
        target,
        grain=64,
        grain_size="auto",
        memory_budget=x.nbytes // 4,
    )


@case
def z2() -> Result:
    return _four_budgets("Z2", "gzip", 3)


@case
def z3() -> Result:
    workload = 'gzip images, the chunks h5py picks, "auto"'
    return _file("Z3", workload, *packed_images("gzip", None), 128, 30, grain=64, grain_size="auto")


@case
def z4() -> Result:
    return _file("Z4", "gzip images, one row a chunk", *packed_images("gzip", 1), 128, 2.5)


@case
def z5() -> Result:
    return _four_budgets("Z5", "lzf", 2)


@case
def c1() -> Result:
    x = data.images(100_000)
    path = data.h5_file("images", x)
    options = {"grain_size": "auto", "memory_budget": x.nbytes // 4}
    starts = {
        OURS: lambda: easyloader.H5DataLoader(
            path, ["x", "y"], batch_size=128, shuffle=True, **options
        ),
        SLICES: lambda: peers.grain_slices(path, 128, 64),
    }
    epochs(starts, len(x), 128, numbered(x.__getitem__))

    def cold(run: Any) -> float:
        assert drop_pages(path), "this file system cannot drop a file's pages"
        return run()

    runs = {
        name: lambda start=start: rate_of(start, 128, len(x), 10) for name, start in starts.items()
    }
    runs["sequential read"] = lambda: sequential_read(path) * len(x) / os.path.getsize(path)
    trials = {name: repeated(lambda run=run: cold(run)) for name, run in runs.items()}
    return race(
        "C1",
        'contiguous HDF5 images, cold cache, 4x the budget, "auto"',
        trials,
        {"sequential read": None, SLICES: None},
    )


@case
def t1() -> Result:
    lengths = np.random.default_rng(0).integers(1, 20, 10**6)
    x = np.array(
        [f"{row} " + "wörd " * length for row, length in enumerate(lengths)], h5py.string_dtype()
    )
    return _file("T1", "1M variable-length strings, batch 256", data.h5_file("text", x), x, 256, 10)


@case
def m5() -> Result:
    x, y = data.table(1000), np.arange(1000)
    starts = {
        OURS: lambda: easyloader.ArrayDataLoader([x, y], batch_size=32, shuffle=True),
        peers.PER_ITEM: lambda: torch.utils.data.DataLoader(
            torch.utils.data.TensorDataset(*map(torch.from_numpy, (x, y))), 32, True
        ),
    }
    trials = epochs(starts, 1000, 32, numbered(x.__getitem__))
    return race(
        "M5", "a small job: 1,000 rows, built and looped over once", trials, {"best peer": 1}
    )
