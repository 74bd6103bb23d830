"""Timing contenders in turn, with a warm or a cold page cache."""

import gc
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from easyloader.columns.base import Array
from easyloader.storage.hdf5.paths import PathLike
from easyloader.storage.local import LocalFile
from easyloader.storage.sources import ByteSource
from easyloader.system import drop_pages

__all__ = ["Rate", "Trial", "drop_pages", "in_turn", "label_entropy", "rate_of", "sequential_read"]

_READ_BYTES = 1 << 22

#: Does some work, and gives how many rows it delivered a second.
Trial = Callable[[], float]


@dataclass(frozen=True)
class Rate:
    """Rows a second, over several trials."""

    median: float
    lowest: float
    highest: float
    trials: int = 1

    @classmethod
    def of(cls, rates: list[float]) -> "Rate":
        return cls(statistics.median(rates), min(rates), max(rates), len(rates))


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
    trials: Mapping[str, Trial], rounds: int, seconds: float = float("inf"), fewest: int = 1
) -> dict[str, Rate]:
    """Run each trial once a round, so that a change in the machine's pace falls on all alike.

    After the ``fewest``, no round is begun that would not end within ``seconds``.
    """
    began = time.perf_counter()
    rates: dict[str, list[float]] = {name: [] for name in trials}
    for done in range(1, rounds + 1):
        for name, trial in trials.items():
            gc.collect()
            rates[name].append(trial())
        if done >= fewest and (time.perf_counter() - began) * (done + 1) / done > seconds:
            break
    return {name: Rate.of(found) for name, found in rates.items()}


def sequential_read(file: PathLike | ByteSource, seconds: float = float("inf")) -> float:
    """Bytes a second, reading a file from its start, with as many reads in flight as suit it."""
    source = file if isinstance(file, ByteSource) else LocalFile(os.fspath(file), locks=False)
    piece = _READ_BYTES if source.in_flight == 1 else source.merged_bytes // 4
    memory = np.empty(min(piece * source.in_flight, source.size), np.uint8)

    def read(first: int) -> None:
        buffer = memory[: source.size - first]
        starts = range(0, len(buffer), piece)
        source.read_into([first + at for at in starts], [buffer[at : at + piece] for at in starts])

    with closing(source):
        firsts = range(0, source.size, len(memory))
        return rate_of(lambda: map(read, firsts), len(memory), source.size, seconds)


def label_entropy(batches: Iterable[Array]) -> float:
    """The mean entropy of the labels within a batch."""
    shares = (np.unique(labels, return_counts=True)[1] / len(labels) for labels in batches)
    return statistics.fmean(float(-(share * np.log(share)).sum()) for share in shares)
