"""Seeded inputs, and files of them that are kept between runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_images

from benchmarks.harness import WORK


def table(rows: int, width: int = 32) -> Any:
    return np.random.default_rng(0).standard_normal((rows, width), np.float32)


def photographs() -> Any:
    """scikit-learn's two sample photographs, side by side."""
    return np.concatenate(load_sample_images().images, axis=1)


def images(rows: int) -> Any:
    """3x32x32 patches of photographs at 32 levels a channel, which gzip about halves."""
    patches = sliding_window_view(photographs() & 0xF8, (32, 32), (0, 1))
    rng = np.random.default_rng(0)
    return np.ascontiguousarray(
        patches[tuple(rng.integers(0, size, rows) for size in patches.shape[:2])]
    )


def kept(name: str, write: Callable[[Path], Any]) -> Path:
    """A file or folder that is written once."""
    path = WORK / name
    if not path.exists():
        partial = path.with_name(f"partial-{name}")
        write(partial)
        partial.rename(path)
    return path


def h5_file(name: str, x: Any, **layout: Any) -> Path:
    """``x``, and row numbers as ``y``."""

    def write(path: Path) -> None:
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=x, **layout)
            file["y"] = np.arange(len(x))

    return kept(f"{name}.h5", write)
