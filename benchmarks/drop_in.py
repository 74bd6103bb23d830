"""torch's own datasets and samplers, under torch's loader and under ours."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    TensorDataset,
    WeightedRandomSampler,
    random_split,
)

import easyloader
from benchmarks import data, peers
from benchmarks.harness import OURS, Figure, Result, calls, case, epochs, numbered, race

TORCH, ROWS, BATCH = "torch's DataLoader", 10**6, 256
CLASSES = {OURS: easyloader.DataLoader, TORCH: DataLoader}


def _tensors() -> TensorDataset:
    return TensorDataset(torch.from_numpy(data.table(ROWS)), torch.arange(ROWS))


def _swap(
    key: str, workload: str, target: float | None, make: Callable[[Any, TensorDataset], Any]
) -> Result:
    tensors = _tensors()
    loaders = {name: make(loader_class, tensors) for name, loader_class in CLASSES.items()}
    starts = {name: lambda loader=loader: loader for name, loader in loaders.items()}
    check = numbered(tensors.tensors[0].numpy().__getitem__)
    return race(
        key,
        workload,
        epochs(starts, len(loaders[TORCH].sampler), BATCH, check, repeats=True),
        {TORCH: target},
    )


@case
def d1() -> Result:
    return _swap(
        "D1",
        "TensorDataset, 1M x 32, batch 256",
        33,
        lambda loader, tensors: loader(tensors, BATCH, True),
    )


@case
def d2() -> Result:
    return _swap(
        "D2",
        "TensorDataset, with random_split",
        33,
        lambda loader, tensors: loader(random_split(tensors, [0.8, 0.2])[0], BATCH, True),
    )


@case
def d3() -> Result:
    return _swap(
        "D3",
        "TensorDataset, with DistributedSampler",
        13.3,
        lambda loader, tensors: loader(tensors, BATCH, sampler=DistributedSampler(tensors, 2, 0)),
    )


@case
def d4() -> Result:
    sampler = WeightedRandomSampler(np.random.default_rng(0).random(ROWS), ROWS)
    return _swap(
        "D4",
        "TensorDataset, with WeightedRandomSampler",
        6.7,
        lambda loader, tensors: loader(tensors, BATCH, sampler=sampler),
    )


class Foreign(TensorDataset):
    def __getitem__(self, row: int) -> Any:
        return self.tensors[0][row].clamp(-99, torch.rand(()) + 99), self.tensors[1][row]


@case
def d5() -> Result:
    result = _swap(
        "D5",
        "a __getitem__ that cannot be sliced",
        None,
        lambda loader, tensors: loader(Foreign(*tensors[:100_000]), BATCH, True),
    )
    assert not easyloader.DataLoader(Foreign(torch.ones(1), torch.ones(1))).is_sliced
    return result


@case
def d6() -> Result:
    x = data.table(2 * ROWS)
    path = data.h5_file("table", x)
    dataset = easyloader.H5Dataset(path, ["x", "y"])
    starts = {
        OURS: lambda: DataLoader(dataset, BATCH, True),
        "a per-item h5py dataset": peers.on_disk(path, BATCH)[peers.PER_ITEM],
    }
    return race(
        "D6",
        "H5Dataset under torch's DataLoader",
        epochs(starts, len(x), BATCH, numbered(x.__getitem__)),
        {"best peer": 2},
    )


@case
def d7() -> Result:
    tensors, accelerator = _tensors(), Accelerator(cpu=True)
    x, y = (tensor.numpy() for tensor in tensors.tensors)
    ours = accelerator.prepare(easyloader.ArrayDataLoader([x, y], batch_size=BATCH, shuffle=True))
    theirs = accelerator.prepare(DataLoader(tensors, BATCH, True))
    trials = epochs(
        {OURS: lambda: ours, TORCH: lambda: theirs}, ROWS, BATCH, numbered(x.__getitem__)
    )
    return race("D7", "arrays under Accelerate", trials, {TORCH: 3.3})


@case
def d8() -> Result:
    dataset = TensorDataset(torch.from_numpy(data.table(ROWS)), torch.arange(ROWS) % 9)
    weights, loading = {}, []

    def train(name: str) -> None:
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 9)
        )
        optimizer, stepping, began = torch.optim.Adam(model.parameters()), 0.0, time.perf_counter()
        for x, y in CLASSES[name](dataset, BATCH, True):
            step_began = time.perf_counter()
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            stepping += time.perf_counter() - step_began
        if name == OURS:
            loading.append(1 - stepping / (time.perf_counter() - began))
        weights[name] = torch.nn.utils.parameters_to_vector(model.parameters())

    trials = {name: calls(lambda name=name: train(name), ROWS) for name in CLASSES}
    result = race(
        "D8", "training a 32-64-9 MLP with Adam, to the same weights", trials, {TORCH: None}
    )
    assert torch.equal(weights[OURS], weights[TORCH])
    result.figures.append(
        Figure("of the time spent loading", 100 * float(np.median(loading)), 5, "%", at_most=True)
    )
    return result
