"""Timing contenders in turn, with a warm or a cold page cache."""

import gc
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from easyloader.columns.base import Array
from easyloader.storage.hdf5.paths import PathLike
from easyloader.system import is_cached

_READ_BYTES = 1 << 22

#: Does some work, and gives how many rows it delivered a second.
Trial = Callable[[], float]


@dataclass(frozen=True)
class Rate:
    """Rows a second, over several trials."""

    median: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, rates: list[float]) -> "Rate":
        return cls(statistics.median(rates), min(rates), max(rates))


def rate_of(
    start: Callable[[], Iterable[object]], batch_size: float, rows: int, seconds: float
) -> float:
    """Rows a second over one epoch, or over as much of it as fits in the time."""
    clock, batches = time.perf_counter, 0
    began = clock()
    deadline = began + seconds
    iterator = iter(start())
    for batches, _ in enumerate(iterator, 1):  # noqa: B007
        if clock() > deadline:
            break
    return min(batches * batch_size, rows) / (clock() - began)


def in_turn(
    trials: Mapping[str, Trial], rounds: int, seconds: float = float("inf")
) -> dict[str, Rate]:
    """Run each trial once a round, so that a change in the machine's pace falls on all alike.

    No round is begun that would not end within ``seconds``.
    """
    began = time.perf_counter()
    rates: dict[str, list[float]] = {name: [] for name in trials}
    for done in range(1, rounds + 1):
        for name, trial in trials.items():
            gc.collect()
            rates[name].append(trial())
        if (time.perf_counter() - began) * (done + 1) / done > seconds:
            break
    return {name: Rate.of(found) for name, found in rates.items()}


def sequential_read(path: PathLike, seconds: float = float("inf")) -> float:
    """Bytes a second, reading a file from its start."""
    buffer = bytearray(_READ_BYTES)
    with open(path, "rb", buffering=0) as file:
        size = os.path.getsize(path)
        return rate_of(lambda: iter(lambda: file.readinto(buffer), 0), _READ_BYTES, size, seconds)


def drop_pages(path: PathLike) -> bool:
    """Remove one file from the page cache, and say whether it is now out of it."""
    if not hasattr(os, "posix_fadvise"):
        return False
    with open(path, "rb") as file:
        os.fdatasync(file)  # Pages that are not yet written would stay.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # The probe reads one page.
        return not is_cached(file.fileno(), max(os.path.getsize(path) - 1, 0) // 2)


def label_entropy(batches: Iterable[Array]) -> float:
    """The mean entropy of the labels within a batch."""
    shares = (np.unique(labels, return_counts=True)[1] / len(labels) for labels in batches)
    return statistics.fmean(float(-(share * np.log(share)).sum()) for share in shares)
