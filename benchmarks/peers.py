"""The ways that people load data without this library."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from tensordict import TensorDict
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, TensorDataset

from benchmarks.harness import Start

PER_ITEM = "torch, per item"


def in_memory(x: Any, y: Any, batch_size: int) -> dict[str, Start]:
    tensors = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    by_lists = BatchSampler(RandomSampler(tensors), batch_size, False)
    named = TensorDict({"x": tensors.tensors[0], "y": tensors.tensors[1]}, [len(x)])
    return {
        PER_ITEM: lambda: DataLoader(tensors, batch_size, True),
        "torch, 2 workers": lambda: DataLoader(tensors, batch_size, True, num_workers=2),
        "torch, BatchSampler": lambda: DataLoader(tensors, None, sampler=by_lists),
        "tensordict": lambda: DataLoader(
            named, batch_size, True, collate_fn=lambda rows: (rows["x"], rows["y"])
        ),
    }


def hand_loop(x: Any, y: Any, batch_size: int) -> Iterator[Any]:
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    for rows in torch.randperm(len(x)).split(batch_size):
        yield x.index_select(0, rows), y.index_select(0, rows)


def _tensors(x: Any, y: Any) -> Any:
    inputs = [text.decode() for text in x] if x.dtype == object else torch.from_numpy(x)
    return inputs, torch.from_numpy(y)


class H5Items(Dataset[Any]):
    def __init__(self, path: Path) -> None:
        self._path, self._datasets = path, None
        with h5py.File(path) as file:
            self._length = len(file["y"])

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: int) -> Any:
        if self._datasets is None:  # Opened in each worker.
            file = h5py.File(self._path)
            self._datasets = (
                file["x"].asstr() if file["x"].dtype == object else file["x"],
                file["y"],
            )
        return self._datasets[0][row], self._datasets[1][row]


def sorted_lists(path: Path, batch_size: int) -> Iterator[Any]:
    with h5py.File(path) as file:
        x, y = file["x"], file["y"]
        for rows in torch.randperm(len(y)).split(batch_size):
            ascending = np.sort(rows.numpy())
            yield _tensors(x[ascending], y[ascending])


def grain_slices(path: Path, batch_size: int, grain_size: int) -> Iterator[Any]:
    with h5py.File(path) as file:
        x, y = file["x"], file["y"]
        for starts in (torch.randperm(len(y) // grain_size) * grain_size).split(
            batch_size // grain_size
        ):
            grains = [slice(start, start + grain_size) for start in starts.tolist()]
            yield _tensors(
                np.concatenate([x[one] for one in grains]),
                np.concatenate([y[one] for one in grains]),
            )


def on_disk(path: Path, batch_size: int) -> dict[str, Start]:
    """Those that give a uniform shuffle."""
    return {
        PER_ITEM: lambda: DataLoader(H5Items(path), batch_size, True),
        "torch, 2 workers": lambda: DataLoader(H5Items(path), batch_size, True, num_workers=2),
        "h5py, sorted lists": lambda: sorted_lists(path, batch_size),
    }
