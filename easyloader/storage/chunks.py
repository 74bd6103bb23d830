"""Arrays that are stored in chunks, and putting decoded chunks together as rows.

A format says only how its chunks are found and decoded, in ``read_chunks``. Chunks are numbered in
C order over their grid. A *band* is the run of rows that one chunk spans. Where chunks hold whole
rows a band is one chunk, and otherwise it is all those that lie side by side.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from easyloader.columns.base import Array
from easyloader.columns.memory import as_wide_items
from easyloader.order.grid import Ints, equal_runs
from easyloader.threads import Task, usable_cores
from easyloader.tuning import TASK_BYTES, THREADED_CHUNK_BYTES

#: All threads together hold at most this much in chunks that they are copying out, or one chunk.
_SCRATCH_BYTES = 64 << 20
#: A library that slices an array for us is asked for up to this much at once.
_SLICE_BYTES = 8 << 20

#: A run of rows to copy: its start, its stop, and the row of the output where it goes.
Piece = tuple[int, int, int]
Region = tuple[slice, ...]


class ChunkedArray(ABC):
    """A stored array whose values can only be had a chunk at a time."""

    #: Whether the values may change, so that none may be kept.
    may_change = False
    #: Names this array in this version of its source, in any run. The file under ``cache_dir`` is
    #: named after it, so that option is refused for an array that has none.
    identity: tuple[str | int, ...] | None = None
    #: How many reads are worth having under way at once, which is many if its storage is slow.
    in_flight = 1

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], chunk_shape: tuple[int, ...]
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self.chunk_shape = tuple(max(size, 1) for size in chunk_shape)
        #: The number of chunks along each axis.
        self.grid = tuple(
            -(-size // step) for size, step in zip(shape, self.chunk_shape, strict=True)
        )
        self.band_rows, self.band_chunks = self.chunk_shape[0], max(1, math.prod(self.grid[1:]))
        #: The memory of one decoded row, with that of any objects in it.
        self.row_bytes = max(1, math.prod(shape[1:]) * dtype.itemsize)
        self.chunk_bytes = math.prod(self.chunk_shape) * dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def read_chunks(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        """Decode each chunk into its buffer, a C-contiguous array of ``chunk_shape``.

        Of a chunk at an edge, only the part within the array matters.
        """

    def advise(self, chunks: Ints) -> None:  # noqa: B027
        """A hint that these chunks are about to be read."""

    @property
    def threads(self) -> int:
        """How many threads can usefully read chunks at once."""
        if self.chunk_bytes < THREADED_CHUNK_BYTES and self.in_flight == 1:
            return 1
        wanted = max(usable_cores(), self.in_flight)
        return max(1, min(wanted, _SCRATCH_BYTES // max(self.chunk_bytes, 1)))

    def regions(self, chunks: Ints) -> list[Region]:
        """The part of the array that each chunk holds."""
        corners = np.column_stack(np.unravel_index(chunks, self.grid)) * self.chunk_shape
        ends = np.minimum(corners + self.chunk_shape, self.shape)
        return [
            tuple(map(slice, *pair)) for pair in zip(corners.tolist(), ends.tolist(), strict=True)
        ]

    def overlaps(
        self, corner: list[int], size: tuple[int, ...]
    ) -> list[tuple[int, Region, Region]]:
        """Each chunk under a box: its number, and the overlap within it and within the box."""
        strides = [math.prod(self.grid[axis + 1 :]) for axis in range(len(self.grid))]
        found = []
        for parts in product(*map(_overlaps_along_axis, corner, size, self.chunk_shape, strides)):
            offsets, in_chunk, in_box = zip(*parts, strict=True)
            found.append((sum(offsets), in_chunk, in_box))
        return found

    def _shares(self, count: int) -> list[slice]:
        """Divide so many chunks into tasks.

        They are divided by the cores and not by ``in_flight``, since neighbouring chunks are
        fetched in one request only if they are in the same task.
        """
        even = -(-count // min(self.threads, usable_cores()))
        step = max(1, min(even, TASK_BYTES // max(self.chunk_bytes, 1)))
        return [slice(start, start + step) for start in range(0, count, step)]

    def chunk_tasks(self, chunks: Ints, buffers: Sequence[Array]) -> list[Task]:
        """Work that decodes each chunk into its buffer."""
        self.advise(chunks)
        return [
            partial(self.read_chunks, chunks[at], buffers[at]) for at in self._shares(len(chunks))
        ]

    def row_tasks(self, starts: Ints, stops: Ints, out: Array, targets: Ints) -> list[Task]:
        """Work that copies runs of rows to ``out``. The runs ascend, and each lies in one band."""
        size, bands = self.band_rows, starts // self.band_rows
        in_place = (stops - starts == size) & (self.chunk_shape[1:] == self.shape[1:])
        buffers = [out[target : target + size] for target in targets[in_place].tolist()]
        tasks = self.chunk_tasks(bands[in_place], buffers) if buffers else []
        if len(buffers) == len(bands) or not out.size:
            return tasks
        offsets, rest = bands * size, ~in_place
        pieces = np.column_stack([starts - offsets, stops - offsets, targets])[rest].tolist()
        wanted = {band: pieces[place] for band, place in equal_runs(bands[rest])}
        firsts = np.fromiter(wanted, np.int64) * self.band_chunks
        chunks = (firsts[:, None] + np.arange(self.band_chunks)).ravel()
        self.advise(chunks)
        shares = self._shares(len(chunks))
        return tasks + [partial(self._scatter, chunks[at], wanted, out) for at in shares]

    def _scatter(self, chunks: Ints, wanted: dict[int, list[Piece]], out: Array) -> None:
        """Decode chunks, and copy the wanted rows of each to their places."""
        scratch = np.empty((len(chunks), *self.chunk_shape), self.dtype)
        self.read_chunks(chunks, scratch)
        for decoded, (rows, *across) in zip(scratch, self.regions(chunks), strict=True):
            inside = [slice(one.stop - one.start) for one in across]
            source, target = as_wide_items(decoded[:, *inside], out[:, *across])
            for start, stop, first in wanted[rows.start // self.band_rows]:
                target[first : first + stop - start] = source[start:stop]


def _overlaps_along_axis(
    start: int, size: int, step: int, stride: int
) -> list[tuple[int, slice, slice]]:
    """``overlaps`` along one axis, where chunks are ``step`` long and numbered ``stride`` apart."""
    parts = []
    for chunk in range(start // step, (start + size - 1) // step + 1):
        low, high = max(start, chunk * step), min(start + size, (chunk + 1) * step)
        in_chunk = slice(low - chunk * step, high - chunk * step)
        parts.append((chunk * stride, in_chunk, slice(low - start, high - start)))
    return parts


class SlicedArray(ChunkedArray):
    """An array that another library slices for us, at a cost for each call."""

    threads = 1

    @abstractmethod
    def read_region(self, region: Region) -> Array:
        """The values at these slices of the first axes."""

    def read_chunks(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        for region, buffer in zip(self.regions(chunks), buffers, strict=True):
            values = self.read_region(region)
            buffer[tuple(map(slice, values.shape))] = values

    def row_tasks(self, starts: Ints, stops: Ints, out: Array, targets: Ints) -> list[Task]:
        size = self.band_rows
        longest, bands = max(size, _SLICE_BYTES // self.row_bytes // size * size), starts // size
        # Runs within one band share a slice, so that its chunks are decoded once.
        shares = (bands[1:] == bands[:-1]) & (size * self.row_bytes <= _SCRATCH_BYTES)
        adjoins = (starts[1:] == stops[:-1]) & (starts[1:] // longest == starts[:-1] // longest)
        bounds = np.flatnonzero(np.concatenate([[True], ~(shares | adjoins), [True]])).tolist()
        runs = list(zip(starts.tolist(), stops.tolist(), targets.tolist(), strict=True))
        return [partial(self._read_runs, runs[first:end], out) for first, end in pairwise(bounds)]

    def _read_runs(self, runs: list[Piece], out: Array) -> None:
        first = runs[0][0]
        values = self.read_region((slice(first, runs[-1][1]),))
        for start, stop, target in runs:
            out[target : target + stop - start] = values[start - first : stop - first]
