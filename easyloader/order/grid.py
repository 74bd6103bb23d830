"""Arithmetic on runs of consecutive rows, and grids that cut rows into cells."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.integer[Any]]


def offsets_of(lengths: Sequence[int] | Ints) -> Ints:
    """The start of each of these runs when laid end to end, followed by their total length."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def expand(starts: Ints, lengths: Ints) -> Ints:
    """All the rows of these runs: starts [5, 0] and lengths [2, 1] give [5, 6, 0]."""
    offsets = offsets_of(lengths)
    rows = np.repeat(starts - offsets[:-1], lengths)
    rows += np.arange(len(rows))
    return rows


def run_bounds(labels: NDArray[Any]) -> Ints:
    """The start of each run of equal labels, followed by the number of labels."""
    if not len(labels):
        return np.zeros(1, np.int64)
    return np.concatenate([[0], np.flatnonzero(labels[1:] != labels[:-1]) + 1, [len(labels)]])


def distinct(values: Ints) -> Ints:
    """``np.unique``, which recent versions of NumPy make several times slower by hashing."""
    ascending = np.sort(values)
    return ascending[run_bounds(ascending)[:-1]]


def equal_runs(labels: Ints) -> Iterator[tuple[int, slice]]:
    """Each run of equal labels, as its label and its place."""
    bounds = run_bounds(labels)
    places = (slice(*pair) for pair in pairwise(bounds.tolist()))
    return zip(labels[bounds[:-1]].tolist(), places, strict=True)


class Grid:
    """Cuts rows into numbered cells, such as grains or chunks.

    The rows come in segments, such as files. Each has its own cell size, and its last cell may be
    short.
    """

    def __init__(self, lengths: Sequence[int], sizes: Sequence[int]) -> None:
        self.lengths, self.sizes = np.array(lengths, np.int64), np.array(sizes, np.int64)
        self.size = max(sizes)
        self.first_rows = offsets_of(self.lengths)
        self._first_cells = offsets_of(-(-self.lengths // self.sizes))

    @classmethod
    def regular(cls, length: int, size: int) -> "Grid":
        return cls([length], [size])

    @classmethod
    def join(cls, grids: Sequence["Grid"]) -> "Grid":
        return cls(
            [length for grid in grids for length in grid.lengths.tolist()],
            [size for grid in grids for size in grid.sizes.tolist()],
        )

    def cut(self, sizes: Sequence[int]) -> "Grid":
        """A finer grid, with a cell size for each segment. No new cell spans two of the old."""
        lengths: list[int] = []
        cut_sizes: list[int] = []
        for length, whole, size in zip(
            self.lengths.tolist(), self.sizes.tolist(), sizes, strict=True
        ):
            if whole % size == 0 or length <= whole:
                parts = [length]
            else:
                parts = np.diff(np.r_[:length:whole, length]).tolist()
            lengths += parts
            cut_sizes += [size] * len(parts)
        return Grid(lengths, cut_sizes)

    def __len__(self) -> int:
        return int(self._first_cells[-1])

    def segments_of(self, rows: Ints) -> Ints:
        return self.first_rows.searchsorted(rows, "right") - 1

    def cells_of(self, rows: Ints) -> Ints:
        if len(self.sizes) == 1:
            return rows // self.size
        segments = self.segments_of(rows)
        within = rows - self.first_rows[segments]
        return self._first_cells[segments] + within // self.sizes[segments]

    def cut_runs(self, starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
        """Runs of one or more rows, cut wherever a cell ends."""
        firsts = self.cells_of(starts)
        counts = self.cells_of(stops - 1) + 1 - firsts
        lows, highs = self.bounds(expand(firsts, counts))
        starts, stops = np.repeat(starts, counts), np.repeat(stops, counts)
        return np.maximum(starts, lows), np.minimum(stops, highs)

    def bounds(self, cells: Ints) -> tuple[Ints, Ints]:
        """Each cell's first row, and the row after its last."""
        segments = self._first_cells.searchsorted(cells, "right") - 1
        sizes = self.sizes[segments]
        starts = self.first_rows[segments] + (cells - self._first_cells[segments]) * sizes
        return starts, np.minimum(starts + sizes, self.first_rows[segments + 1])
