"""torch's other arguments and datasets, and a training step that competes for the cores."""

from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np
import torch
from torch.utils import data as torch_data

import easyloader
from benchmarks import data, peers
from benchmarks.harness import Figure, Result, case
from benchmarks.sweep.common import Torch, loop, table_files, tensors_of
from easyloader import (
    H5DataLoader,
    H5Dataset,
)


def _training(batches: Iterable[Any]) -> Iterable[None]:
    model = torch.nn.Sequential(torch.nn.Linear(20, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
    for x, _ in batches:
        yield model(x).sum().backward()


@case
def u4() -> Result:
    x, y = data.table(300_000, 20), np.arange(300_000)
    tensors, (plain, packed) = tensors_of(x, y), table_files()
    halves = torch_data.ConcatDataset(
        [tensors_of(x[:9999], y[:9999]), tensors_of(x[9999:], y[9999:])]
    )
    lists = torch.randperm(len(x)).view(-1, 100).tolist()
    windows, stored = H5Dataset(plain, "x").windows(30), h5py.File(plain)["x"]

    def swap(name: str, dataset: Any, **options: Any) -> Figure:
        return loop(
            f"torch: {name}",
            lambda: easyloader.DataLoader(dataset, **options),
            lambda: Torch(dataset, **options),
        )

    shuffled = {"batch_size": 100, "shuffle": True}
    return Result(
        "U4",
        "other arguments, and beside a training step",
        [
            swap("a list of batches", tensors, batch_sampler=lists),
            swap(
                "collate_fn",
                tensors,
                collate_fn=lambda rows: torch_data.default_collate(rows),
                **shuffled,
            ),
            swap(
                "collate_fn, 2 workers",
                tensors,
                collate_fn=lambda rows: torch_data.default_collate(rows),
                num_workers=2,
                **shuffled,
            ),
            swap("ConcatDataset", halves, **shuffled),
            loop(
                "h5py, per item: windows",
                lambda: easyloader.DataLoader(windows, 100, True),
                lambda: Torch(
                    range(len(windows)),
                    100,
                    True,
                    collate_fn=lambda rows: torch.from_numpy(
                        np.stack([stored[row : row + 30] for row in rows])
                    ),
                ),
            ),
            loop(
                "h5py's slices: training on gzip, 8x the budget",
                lambda: _training(
                    H5DataLoader(
                        packed,
                        ["x", "y"],
                        batch_size=1000,
                        shuffle=True,
                        grain_size="auto",
                        memory_budget=3 * 10**6,
                    )
                ),
                lambda: _training(peers.grain_slices(packed, 1000, 500)),
            ),
        ],
    )
