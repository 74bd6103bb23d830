"""Datasets with a ``__getitem__`` of their own, unchanged, under torch's loader and under ours."""

import random
import statistics
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import torch
from torch.utils._pytree import tree_flatten
from torch.utils.data import DataLoader, Dataset

import easyloader
from benchmarks.harness import LONGEST, OURS, WORK, Figure, Result, case, race, repeated
from easyloader.bench.timing import rate_of

TORCH, BATCH = "torch's DataLoader", 64
CLASSES = {OURS: easyloader.DataLoader, TORCH: DataLoader}


def _floats(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _integers(high: int, *shape: int, dtype: Any = np.int64) -> np.ndarray:
    return np.random.default_rng(1).integers(0, high, shape, dtype)


def _frame(rows: int, width: int) -> pd.DataFrame:
    frame = pd.DataFrame(_floats(rows, width).astype(float)).add_prefix("x")
    return frame.assign(label=_integers(5, rows))


@cache
def _h5_file() -> Path:
    WORK.mkdir(parents=True, exist_ok=True)
    path = WORK / "own_code.h5"
    with h5py.File(path, "w") as file:
        file["signals"], file["labels"] = _floats(8000, 2, 128), _integers(10, 8000)
        images = _integers(16, 8000, 32, 32, 3, dtype=np.uint8)
        file.create_dataset("images", data=images, chunks=(16, 32, 32, 3), compression="gzip")
        for row, features in enumerate(_floats(4000, 256)):
            file[f"clips/{row}"] = features
    return path


class _Rows(Dataset[Any]):
    length = 8000

    def __len__(self) -> int:
        return self.length


class Pixels(_Rows):
    def __init__(self) -> None:
        self.x, self.y = _integers(256, len(self), 784, dtype=np.uint8), _integers(10, len(self))

    def __getitem__(self, i: int) -> Any:
        return torch.tensor(self.x[i]).float().view(1, 28, 28) / 255, self.y[i]


class Standardized(_Rows):
    def __init__(self) -> None:
        self.x, self.y = _floats(len(self), 40).astype(float), _floats(len(self))
        self.mean, self.std = self.x.mean(0), self.x.std(0)

    def __getitem__(self, i: int) -> Any:
        x = (self.x[i] - self.mean) / self.std
        return torch.FloatTensor(x), torch.FloatTensor([self.y[i]])


class TensorPairs(_Rows):
    def __init__(self) -> None:
        self.users, self.items = torch.from_numpy(_integers(5000, 2, len(self)))
        self.ratings = torch.from_numpy(_floats(len(self)))

    def __getitem__(self, i: int) -> Any:
        return {"user": self.users[i], "item": self.items[i], "rating": self.ratings[i]}


class NextToken(_Rows):
    def __init__(self) -> None:
        self.tokens, self.block = _integers(50_000, len(self) + 129, dtype=np.uint16), 128

    def __getitem__(self, i: int) -> Any:
        chunk = torch.from_numpy(self.tokens[i : i + self.block + 1].astype(np.int64))
        return chunk[:-1], chunk[1:]


class Forecast(_Rows):
    def __init__(self) -> None:
        self.series, self.history, self.horizon = _floats(len(self) + 120, 7), 96, 24

    def __getitem__(self, i: int) -> Any:
        end = i + self.history
        return self.series[i:end], self.series[end : end + self.horizon, -1:]


class Encoded(_Rows):
    def __init__(self) -> None:
        ids = _integers(30_000, len(self), 64)
        self.encodings = {"input_ids": ids.tolist(), "attention_mask": np.sign(ids).tolist()}
        self.labels = _integers(2, len(self)).tolist()

    def __getitem__(self, i: int) -> Any:
        item = {key: torch.tensor(values[i]) for key, values in self.encodings.items()}
        item["labels"] = torch.tensor(self.labels[i])
        return item


class ListOfPairs(_Rows):
    def __init__(self) -> None:
        self.samples = list(zip(_floats(len(self), 20), range(len(self)), strict=True))

    def __getitem__(self, i: int) -> Any:
        features, label = self.samples[i]
        return torch.from_numpy(features), torch.tensor(label, dtype=torch.long)


class FrameByPosition(_Rows):
    def __init__(self) -> None:
        self.frame = _frame(len(self), 20)

    def __getitem__(self, i: int) -> Any:
        features = self.frame.iloc[i, :-1].to_numpy(np.float32)
        return torch.from_numpy(features), int(self.frame.iloc[i, -1])


class FrameByName(_Rows):
    def __init__(self) -> None:
        self.frame = _frame(len(self), 6).assign(name=[f"row {row}" for row in range(len(self))])

    def __getitem__(self, i: int) -> Any:
        row = self.frame.iloc[i]
        return torch.tensor([row["x0"], row["x3"], row.x5]), row["label"], row["name"]


class OpenFile(_Rows):
    def __init__(self) -> None:
        self.file = h5py.File(_h5_file())

    def __getitem__(self, i: int) -> Any:
        return torch.from_numpy(self.file["signals"][i]), self.file["labels"][i]


class OpenedAtFirstUse(_Rows):
    def __init__(self) -> None:
        self.path, self.images = _h5_file(), None

    def __getitem__(self, i: int) -> Any:
        if self.images is None:
            self.images = h5py.File(self.path, "r")["images"]
        return self.images[i].transpose(2, 0, 1).astype(np.float32) / 255


class MemberForEachRow(OpenFile):
    length = 4000

    def __getitem__(self, i: int) -> Any:
        return torch.tensor(self.file["clips"][str(i)][:])


class Noisy(Standardized):
    def __getitem__(self, i: int) -> Any:
        x, y = super().__getitem__(i)
        return x + 0.1 * torch.randn(40), y


class Mirrored(OpenedAtFirstUse):
    def __getitem__(self, i: int) -> Any:
        image = super().__getitem__(i)
        return image[..., ::-1].copy() if random.random() < 0.5 else image


class Hashed(FrameByName):
    def __getitem__(self, i: int) -> Any:
        words = self.frame.loc[i, "name"].split()
        return torch.tensor([zlib.crc32(word.encode()) % 1000 for word in words])


class Centred(Forecast):
    def __getitem__(self, i: int) -> Any:
        window = self.series[i : i + self.history]
        return window - window.mean(0)


ROW_WISE = [
    Pixels, Standardized, TensorPairs, NextToken, Forecast, Encoded, ListOfPairs, FrameByPosition,
    FrameByName, OpenFile, OpenedAtFirstUse, MemberForEachRow,
]  # fmt: skip
OPAQUE = [Noisy, Mirrored, Hashed, Centred]


@cache
def import_torchvision() -> Any:
    """Its wheel is built for CUDA, and imports beside a CPU torch only once two operators exist.

    So the Makefile installs it apart, where Lightning will not find it and fail.
    """
    sys.path.append(folder := str(Path(sys.prefix) / "vision" / "site-packages"))
    try:
        torchvision = import_module("torchvision")
    except RuntimeError:
        for name in "nms", "qnms":
            with suppress(RuntimeError):
                schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
                torch.library.define(f"torchvision::{name}", schema)
        torchvision = import_module("torchvision")
    finally:
        sys.path.remove(folder)
    import_module("torchvision.transforms.v2")
    return torchvision


def _filled(name: str, **attributes: Any) -> Any:
    """One of torchvision's classes, without the constructor that would download its data."""
    dataset = object.__new__(getattr(import_torchvision().datasets, name))
    vars(dataset).update(attributes, target_transform=None)
    return dataset


def filled_mnist(rows: int, transform: Any) -> Any:
    images = torch.from_numpy(_integers(256, rows, 28, 28, dtype=np.uint8))
    labels = torch.from_numpy(_integers(10, rows))
    return _filled("MNIST", data=images, targets=labels, transform=transform)


def filled_cifar(rows: int, transform: Any) -> Any:
    images = _integers(256, rows, 3, 32, 32, dtype=np.uint8).transpose(0, 2, 3, 1)
    return _filled(
        "CIFAR10", data=images, targets=_integers(10, rows).tolist(), transform=transform
    )


def _first_batches(loader: Any) -> Iterator[Any]:
    torch.manual_seed(0)
    random.seed(0)
    for batch in islice(loader, 8):
        values, structure = tree_flatten(batch)
        yield structure, [(x.dtype, x.tolist()) if torch.is_tensor(x) else x for x in values]


def contenders(make: Callable[[], Any]) -> dict[str, Any]:
    """A loader of each kind, over datasets made alike, which are shown to give the same batches."""
    loaders = {name: kind(make(), BATCH, shuffle=True) for name, kind in CLASSES.items()}
    assert list(_first_batches(loaders[OURS])) == list(_first_batches(loaders[TORCH]))
    return loaders


def _gain(name: str, make: Callable[[], Any], target: float | None) -> Figure:
    loaders = contenders(make)
    rows = len(loaders[TORCH].dataset)
    trials = {
        who: repeated(lambda loader=loader: rate_of(lambda: loader, BATCH, rows, LONGEST))
        for who, loader in loaders.items()
    }
    (figure,) = race(name, name, trials, {TORCH: target}).figures
    return Figure(name, figure.value, target)


@case
def v1() -> Result:
    gains = [_gain(kind.__name__, kind, None) for kind in ROW_WISE]
    sliced = statistics.mean(easyloader.DataLoader(kind(), BATCH).is_sliced for kind in ROW_WISE)
    figures = [
        Figure(f"{TORCH}, geometric mean", statistics.geometric_mean(x.value for x in gains), 25),
        Figure("of the classes sliced", 100 * sliced, 80, "%"),
    ]
    return Result("V1", "12 classes with their own __getitem__, batch 64", figures + gains)


def standard_transform(channels: int) -> Any:
    transforms = import_torchvision().transforms
    normalize = transforms.Normalize([0.45] * channels, [0.27] * channels)
    return transforms.Compose([transforms.ToTensor(), normalize])


@case
def v2() -> Result:
    figures = [
        _gain("MNIST", lambda: filled_mnist(60_000, standard_transform(1)), 100),
        _gain("CIFAR10", lambda: filled_cifar(50_000, standard_transform(3)), 20),
    ]
    return Result("V2", "torchvision's classes with ToTensor and Normalize, batch 64", figures)


def _first_epoch(loader_class: Any, dataset: Any) -> float:
    dataset.length, began = 1000, time.perf_counter()
    for _ in loader_class(dataset, BATCH, shuffle=True):
        pass
    return time.perf_counter() - began


@case
def v3() -> Result:
    figures = [_gain(f"{kind.__name__}, not sliced", kind, 0.9) for kind in OPAQUE]
    extra = max(
        _first_epoch(CLASSES[OURS], kind()) - _first_epoch(CLASSES[TORCH], kind())
        for kind in ROW_WISE + OPAQUE
    )
    figures.append(Figure("more than torch, at worst", 1000 * extra, 20, "ms", at_most=True))
    return Result("V3", "classes that are not sliced, and first epochs of 1,000 rows", figures)
