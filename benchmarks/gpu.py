"""Loading onto a GPU. These workloads exist only on a machine that has one."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import easyloader
from benchmarks import data
from benchmarks.harness import OURS, Result, calls, case, race
from easyloader.bench.timing import Trial

BATCH, WORKERS = 256, 8
TORCH = f"torch, {WORKERS} workers, pinned"


def _epoch(batches: Iterable[Any], rows: int, step: Callable[..., Any] | None = None) -> Trial:
    """A loop that moves each batch to the GPU, unless it is there already."""

    def run() -> None:
        for x, y in batches:
            x, y = x.to("cuda", non_blocking=True), y.to("cuda", non_blocking=True)
            if step is not None:
                step(x, y)
        torch.cuda.synchronize()

    return calls(run, rows)


def _loaders(x: Any, step: Callable[..., Any] | None = None) -> dict[str, Trial]:
    """Ours and torch's, once ours has shown that the true rows reach the GPU."""
    dataset = TensorDataset(torch.from_numpy(x), torch.arange(len(x)))
    ours = easyloader.DataLoader(dataset, BATCH, True, device="cuda")
    for batch, rows in ours:
        np.testing.assert_array_equal(batch.cpu(), x[rows.cpu()])
    theirs = DataLoader(
        dataset, BATCH, True, num_workers=WORKERS, pin_memory=True, persistent_workers=True
    )
    return {OURS: _epoch(ours, len(x), step), TORCH: _epoch(theirs, len(x), step)}


def g1() -> Result:
    photos = np.random.default_rng(0).integers(0, 256, (80 * BATCH, 3, 224, 224), np.uint8)
    pinned = torch.from_numpy(photos[:BATCH]).pin_memory(), torch.arange(BATCH).pin_memory()
    bound = "copies from pinned memory"
    trials = _loaders(photos) | {bound: _epoch([pinned] * 80, len(photos))}
    return race("G1", "3x224x224 uint8 to the GPU, batch 256", trials, {TORCH: 2, bound: 0.7})


def g2() -> Result:
    x = data.table(1000 * BATCH)
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 9))
    optimizer = torch.optim.Adam(model.cuda().parameters())
    labels = torch.arange(BATCH, device="cuda") % 9

    def step(x: Any, _: Any) -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    resident, bound = (torch.from_numpy(x[:BATCH]).cuda(), labels), "a batch already on the GPU"
    trials = _loaders(x, step) | {bound: _epoch([resident] * 1000, len(x), step)}
    workload = "training a 32-64-9 MLP with Adam on the GPU, batch 256"
    return race("G2", workload, trials, {TORCH: None, bound: 0.95})


if torch.cuda.is_available():
    case(g1)
    case(g2)
