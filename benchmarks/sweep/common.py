"""What the sweep shares: races of two, and the usual alternatives."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch.utils import data as torch_data

from benchmarks import data
from benchmarks.harness import Figure, calls, repeated
from easyloader.bench.timing import Trial, in_turn, rate_of

SECONDS = 4.0
Torch = torch_data.DataLoader


def versus(name: str, ours: Trial, theirs: Trial) -> Figure:
    rates = in_turn({"ours": ours, "theirs": theirs}, rounds=3, seconds=20)
    return Figure(name, rates["ours"].median / rates["theirs"].median, None)


def call(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Figure:
    return versus(name, calls(ours), calls(theirs))


def loop(
    name: str, ours: Callable[[], Iterable[Any]], theirs: Callable[[], Iterable[Any]]
) -> Figure:
    """Two ways to the same batches."""
    return versus(
        name,
        *(
            repeated(lambda start=start: rate_of(start, 1, 10**12, SECONDS))
            for start in (ours, theirs)
        ),
    )


def tensors_of(*arrays: Any) -> torch_data.TensorDataset:
    return torch_data.TensorDataset(*map(torch.from_numpy, arrays))


def h5py_slices(path: Path, batch_size: int) -> Iterable[Any]:
    with h5py.File(path) as file:
        datasets = list(file.values())
        for start in range(0, len(datasets[0]), batch_size):
            yield [torch.from_numpy(dataset[start : start + batch_size]) for dataset in datasets]


def key_slices(path: Path, key: str, size: int, finish: Callable[[Any], Any]) -> Iterable[Any]:
    with h5py.File(path) as file:
        dataset = file[key]
        for start in range(0, len(dataset), size):
            yield finish(dataset[start : start + size])


def h5py_lists(path: Path, batch_size: int, share: float = 1) -> Iterable[Any]:
    with h5py.File(path) as file:
        datasets = list(file.values())
        for rows in torch.randperm(len(datasets[0]))[: int(len(datasets[0]) * share)].split(
            batch_size
        ):
            yield [torch.from_numpy(dataset[np.sort(rows.numpy())]) for dataset in datasets]


def table_files() -> tuple[Path, Path]:
    x = data.table(300_000, 20)
    return data.h5_file("plain", x), data.h5_file(
        "packed", x.round(1), chunks=(500, 20), compression="gzip", shuffle=True
    )
