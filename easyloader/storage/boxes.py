"""Reading boxes from stored arrays, and no more of them than lies under the boxes.

A box is given by its corner along every axis of the array, and all those of one read have the shape
of a row of ``out``.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from easyloader.columns.base import Array, box_at
from easyloader.columns.memory import Bytes
from easyloader.order.grid import Grid, Ints, equal_runs
from easyloader.storage.cache import ChunkCache, Entries
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.disk_cache import DiskArray, file_for
from easyloader.storage.sources import ByteSource
from easyloader.threads import Task, run_all
from easyloader.tuning import GAP_BYTES, PIECE_BYTES


def read_contiguous_boxes(
    source: ByteSource,
    addresses: Sequence[int],
    shapes: Sequence[Sequence[int]],
    corners: Ints,
    out: Array,
) -> None:
    """A box from each of some arrays that lie in a file in one piece, with the type of ``out``."""
    boxes = list(zip(addresses, shapes, corners.tolist(), strict=True))
    size, dtype = out.shape[1:], out.dtype

    def copy(memory: Bytes) -> Array:
        for place, (address, shape, corner) in enumerate(boxes):
            out[place] = np.ndarray(shape, dtype, memory, address)[box_at(corner, size)]
        return out

    if out.size and source.with_mapping(copy) is None:
        for place, box in enumerate(boxes):
            out[place] = _box_from_ranges(source, *box, size, dtype)


def _box_from_ranges(
    source: ByteSource,
    address: int,
    shape: Sequence[int],
    corner: list[int],
    size: tuple[int, ...],
    dtype: np.dtype[Any],
) -> Array:
    """Read a box by position, for a file that cannot be mapped. Close lines share one range."""
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    outer, span = len(shape), dtype.itemsize
    while outer and strides[outer - 1] - span <= GAP_BYTES:
        outer -= 1
        span += (size[outer] - 1) * strides[outer]
    steps = np.indices(size[:outer]).reshape(outer, math.prod(size[:outer]))
    starts = address + np.dot(corner, strides) + np.array(strides[:outer], np.int64) @ steps
    ranges = np.empty((*size[:outer], span), np.uint8)
    source.read_into(starts.astype(np.int64).tolist(), ranges.reshape(-1, span))
    return np.ndarray(size, dtype, ranges, 0, (*ranges.strides[:outer], *strides[outer:]))


class ChunkedBoxes:
    """Boxes from arrays of one type, whatever their shapes and chunks, through one cache.

    To the cache, the values of all the chunks lie end to end, and each chunk is an entry.
    """

    def __init__(self, arrays: Sequence[ChunkedArray]) -> None:
        self._arrays, dtype = arrays, arrays[0].dtype
        counts = [math.prod(array.grid) for array in arrays]
        sizes = [math.prod(array.chunk_shape) for array in arrays]
        grid = Grid([count * size for count, size in zip(counts, sizes, strict=True)], sizes)
        self._entries = Entries(grid, dtype, (), dtype.itemsize)
        self._chunks = Grid(counts, [1] * len(arrays))
        self._disk: DiskArray | None = None

    def keep_in(self, folder: str, name: str) -> None:
        """Keep decoded chunks in a folder, laid out as they are in the cache."""
        if not self._entries.dtype.hasobject:
            path = file_for(folder, name, self._arrays, "chunks")
            self._disk = DiskArray(path, self._entries.grid, self._entries)

    def release(self) -> None:
        if self._disk is not None:
            self._disk.release()

    def read(self, cache: ChunkCache, numbers: Ints, corners: Ints, out: Array) -> None:
        """A box from each array that ``numbers`` lists. Each chunk under them is decoded once."""
        if not out.size:
            return
        arrays, firsts = self._arrays, self._chunks.first_rows[numbers].tolist()
        boxes = enumerate(zip(numbers.tolist(), corners.tolist(), strict=True))
        copies = [
            (firsts[place] + chunk, arrays[number].chunk_shape, in_chunk, (place, *in_box))
            for place, (number, corner) in boxes
            for chunk, in_chunk, in_box in arrays[number].overlaps(corner, out.shape[1:])
        ]
        chunks = np.array([chunk for chunk, *_ in copies], np.int64)
        starts, stops = self._entries.grid.bounds(chunks)

        def copy(values: Array, ready: Ints, lows: Ints) -> None:
            highs = lows + (stops - starts)[ready]
            for at, low, high in zip(ready.tolist(), lows.tolist(), highs.tolist(), strict=True):
                _, shape, source, target = copies[at]
                out[target] = values[low:high].reshape(shape)[source]

        room = self._entries.entry_bytes  # A chunk cannot be decoded in parts.
        if self._disk and (values := self._disk.mapped(starts, self._decode, room)) is not None:
            copy(values, np.arange(len(chunks)), starts)
            return
        keep = not any(self._arrays[number].may_change for number in set(numbers.tolist()))
        with cache.holding(self._entries, keep=keep) as slots:
            for positions in slots.visit(chunks, slots.missing(chunks), self._decode):
                ready = np.arange(len(chunks)) if positions is None else positions
                copy(slots.values, ready, slots.places(starts[ready], chunks[ready]))

    def _decode(self, starts: Ints, stops: Ints, out: Array, targets: Ints) -> None:
        chunks = self._entries.grid.cells_of(starts)
        tasks: list[Task] = []
        threads = 1
        for number, at in equal_runs(self._chunks.segments_of(chunks)):
            array = self._arrays[number]
            buffers = list(map(partial(_chunk_at, out, array.chunk_shape), targets[at].tolist()))
            tasks += array.chunk_tasks(chunks[at] - self._chunks.first_rows[number], buffers)
            threads = max(threads, array.threads)
        is_worth_threads = (stops - starts).sum() * out.itemsize >= PIECE_BYTES // 2
        run_all(tasks, threads if is_worth_threads else 1)


def _chunk_at(values: Array, shape: tuple[int, ...], start: int) -> Array:
    return values[start : start + math.prod(shape)].reshape(shape)
