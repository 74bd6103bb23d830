"""Samples that are not rows: patches of volumes, steps of episodes, and encoded photographs."""

import io
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import easyloader
from benchmarks import data
from benchmarks.harness import OURS, Figure, Result, Start, case, epochs, numbered, race

PATCH, VOLUMES, SIDE = 48, 8, 200
EPISODES, HISTORY = 500, 6
PHOTOGRAPHS = 4000


def _by_hand(dataset: Callable[[], Dataset[Any]], batch_size: int) -> dict[str, Start]:
    return {
        "torch, no workers": lambda: DataLoader(dataset(), batch_size, True),
        "torch, 2 workers": lambda: DataLoader(dataset(), batch_size, True, num_workers=2),
    }


class _OverFile(Dataset[Any]):
    def __init__(self, path: Path) -> None:
        self._path, self._opened = path, dict[str, Any]()

    def stored(self, key: str) -> Any:
        """A dataset of the file, opened once in each worker."""
        if not self._opened:
            self._opened["/"] = h5py.File(self._path)
        if key not in self._opened:
            self._opened[key] = self._opened["/"][key]
        return self._opened[key]


def _box(corner: Any) -> tuple[slice, ...]:
    return tuple(slice(start, start + PATCH) for start in corner)


class RandomPatches(_OverFile):
    def __init__(self, path: Path, count: int) -> None:
        super().__init__(path)
        rng = np.random.default_rng()
        self._rows = rng.integers(0, VOLUMES, count).tolist()
        self._corners = rng.integers(0, SIDE - PATCH + 1, (count, 3))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        row, corner = self._rows[index], self._corners[index]
        return self.stored("x")[row, *_box(corner)], row, corner


def _volumes() -> Any:
    """Of 32 MB each, in float32 at 32 levels, which gzip shrinks about as it does scans."""
    return np.random.default_rng(0).integers(0, 32, (VOLUMES, *[SIDE] * 3), "u1").astype("f4")


def _patches(
    key: str, workload: str, count: int, target: float, budgets: float = 0.5, **layout: Any
) -> Result:
    """The data is so many ``budgets``. Our loader is kept, so timed epochs are not its first."""
    x = _volumes()
    path = data.h5_file(f"volumes-{layout.get('compression')}", x, **layout)
    dataset = easyloader.H5Dataset(path, ["x", "y"], memory_budget=int(x.nbytes / budgets))
    patches = dataset.patches((PATCH,) * 3, corners=True)
    loader = easyloader.DataLoader(patches, 8, shuffle=True, epoch_size=count)
    for _ in loader:
        pass

    def check(batch: Any) -> Any:
        values, rows, corners = map(np.asarray, batch)
        truth = [x[row, *_box(corner)] for row, corner in zip(rows, corners, strict=True)]
        np.testing.assert_array_equal(values, np.stack(truth), strict=True)
        return rows

    starts = {OURS: lambda: loader, **_by_hand(lambda: RandomPatches(path, count), 8)}
    return race(key, workload, epochs(starts, count, 8, check, repeats=True), {"best peer": target})


_GZIP: dict[str, Any] = {"compression": "gzip", "chunks": (1, 32, 32, 32)}


@case
def p1() -> Result:
    return _patches("P1", "random 48^3 patches of contiguous volumes, batch 8", 4000, 5)


@case
def p2() -> Result:
    workload = "random 48^3 patches, gzip in 32^3 chunks, within the budget, second epoch"
    return _patches("P2", workload, 2000, 5, **_GZIP)


@case
def p3() -> Result:
    return _patches(
        "P3", "random 48^3 patches, gzip in 32^3 chunks, 4x the budget", 400, 1, budgets=4, **_GZIP
    )


class Steps(_OverFile):
    def __init__(self, path: Path, lengths: list[int]) -> None:
        super().__init__(path)
        self._steps = [
            (episode, step)
            for episode, length in enumerate(lengths)
            for step in range(HISTORY, length)
        ]

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: int) -> Any:
        episode, step = self._steps[index]
        history = self.stored(f"demo_{episode}/obs")[step - HISTORY : step]
        return history, self.stored(f"demo_{episode}/action")[step]


@case
def p4() -> Result:
    lengths = np.random.default_rng(0).integers(100, 300, EPISODES).tolist()
    observations, actions = data.table(sum(lengths)), np.arange(sum(lengths))

    def write(path: Path) -> None:
        with h5py.File(path, "w") as file:
            for episode, steps in enumerate(np.split(actions, np.cumsum(lengths)[:-1])):
                file[f"demo_{episode}/obs"] = observations[steps]
                file[f"demo_{episode}/action"] = steps

    path = data.kept("episodes.h5", write)
    steps = easyloader.H5Dataset(path, ["*/obs", "*/action"]).explode()
    windows, by_hand = steps.windows([range(1 - HISTORY, 1), 1]), Steps(path, lengths)
    starts = {
        OURS: lambda: easyloader.DataLoader(windows, 256, True),
        **_by_hand(lambda: by_hand, 256),
    }
    check = numbered(lambda targets: observations[targets[:, None] + np.arange(-HISTORY, 0)])
    workload = "six steps of history and a target, from 500 episode groups, batch 256"
    return race("P4", workload, epochs(starts, len(windows), 256, check), {"best peer": 20})


def _pixels(file: Path) -> Any:
    with Image.open(io.BytesIO(file.read_bytes())) as image:
        return np.array(image.convert("RGB"))


class Photographs(Dataset[Any]):
    def __init__(self, files: list[Path]) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Any:
        return _pixels(self._files[index]), index


def _write_photographs(folder: Path) -> None:
    folder.mkdir()
    source, rng = data.photographs(), np.random.default_rng(0)
    for number in range(PHOTOGRAPHS):
        top, left = (rng.integers(0, side - 256) for side in source.shape[:2])
        crop = Image.fromarray(source[top : top + 256, left : left + 256])
        crop.save(folder / f"{number:05}.jpg", quality=90)


@case
def p5() -> Result:
    folder = data.kept("jpegs", _write_photographs)
    files = sorted(folder.iterdir())

    def convert(path: Path) -> None:
        command = [sys.executable, "-m", "easyloader", "convert", folder, path, "--encoded"]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)

    path = data.kept("jpegs.h5", convert)
    dataset = easyloader.H5Dataset(path, "images", decode=(256, 256))
    starts = {
        OURS: lambda: easyloader.DataLoader(dataset, 64, True, return_ids=True),
        **_by_hand(lambda: Photographs(files), 64),
    }
    check = numbered(lambda rows: np.stack([_pixels(files[row]) for row in rows]))
    trials = epochs(starts, len(files), 64, check)
    result = race("P5", "256x256 JPEGs kept encoded, batch 64", trials, {"best peer": 2})
    growth = path.stat().st_size / sum(file.stat().st_size for file in files)
    result.figures.append(Figure("the folder's size", growth, 1.05, at_most=True))
    return result
