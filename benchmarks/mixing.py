"""What grains do to training when a file is sorted by label."""

import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import easyloader
from benchmarks import data
from benchmarks.harness import WORK, Figure, Result, case
from easyloader.bench.timing import label_entropy

BATCH, EPOCHS, SEEDS, CHUNK_ROWS = 32, 8, 5, 2
FULL, AUTO = "full shuffle", '"auto"'
SETTINGS = {
    FULL: {},
    "grains of 16": {"grain_size": 16},
    "grains of 32": {"grain_size": 32},
    "grains of 32, windows of 640": {"grain_size": 32, "shuffle_window": 640},
    AUTO: {"grain_size": "auto"},
}


def _accuracy(loader: Any, x: Any, y: Any) -> float:
    layers = (
        torch.nn.Linear(64, 128),
        torch.nn.BatchNorm1d(128),
        torch.nn.ReLU(),
        torch.nn.Linear(128, 10),
    )
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    return float((model.eval()(torch.from_numpy(x)).argmax(1).numpy() == y).mean())


@case
def x1() -> Result:
    digits = load_digits()
    x, test_x, y, test_y = train_test_split(
        (digits.data / 16).astype("f4"), digits.target, train_size=1344, random_state=0
    )

    def write(path: Path) -> None:
        with h5py.File(path, "w") as file:
            file.create_dataset(
                "x", data=x[np.argsort(y)], chunks=(CHUNK_ROWS, 64), compression="gzip"
            )
            file["y"] = np.sort(y)

    path, accuracy, entropy = data.kept("digits.h5", write), {}, {}
    for name, options in SETTINGS.items():
        budget = {"memory_budget": x.nbytes // 4} if name == AUTO else {}
        loader = easyloader.H5DataLoader(
            path, ["x", "y"], batch_size=BATCH, shuffle=True, **options, **budget
        )
        runs = []
        for seed in range(SEEDS):
            torch.manual_seed(seed)
            runs.append(_accuracy(loader, test_x, test_y))
        accuracy[name] = 100 * float(np.mean(runs))
        epochs = [[labels.numpy() for _, labels in loader] for _ in range(40)]
        entropy[name] = [
            label_entropy(batch for epoch in epochs for batch in epoch[start:]) for start in (0, -6)
        ]
    figures = [
        Figure(f"accuracy, {name}", value, accuracy[FULL] - 1 if name == AUTO else None, "%")
        for name, value in accuracy.items()
    ]
    for at, name in enumerate(["a full shuffle's label entropy", "that in the last window"]):
        figures.append(Figure(name, entropy[AUTO][at] / entropy[FULL][at], 0.97))
    return Result("X1", "digits sorted by label; with auto, 4x a budget of 168 chunks", figures)


@case
def x2() -> Result:
    def write(path: Path) -> None:
        with h5py.File(path, "w") as file:
            x = np.concatenate([data.images(100_000)] * 7)
            file.create_dataset("images", data=x, chunks=(64, 3, 32, 32), compression=1)
            file["labels"] = np.arange(len(x)) * 10 // len(x)

    path, began = data.kept("sorted.h5", write), time.perf_counter()
    easyloader.bench_h5(path, label="labels", plot=WORK / "bench.png")
    figures = [Figure("in all", time.perf_counter() - began, 35, "s", at_most=True)]
    return Result("X2", "easyloader bench on 2.2 GB of gzip images", figures)
