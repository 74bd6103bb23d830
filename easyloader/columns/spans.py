"""Columns whose rows are runs of another's: windows of one length, and spans of any."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from easyloader.columns.base import OBJECT_BYTES, Array, Block, Column, Kind, Spec, objects, raw
from easyloader.columns.gather import gather_runs
from easyloader.columns.memory import as_bytes
from easyloader.order.grid import Ints, expand, offsets_of

#: Runs are copied row by row up to the first length, by tiles up to the second, and beyond that
#: with a slice for each. Tiles pay only for this many runs at once.
_TILE_ROWS, _LONG_RUN, _MANY_RUNS = 32, 600, 64


class AtOffsets(Column):
    """Row ``i`` is the rows of another column at some offsets from ``i``.

    A single offset gives that row as it is, and a sequence adds an axis.
    """

    def __init__(self, inner: Column, offsets: int | Sequence[int]) -> None:
        self._offsets = offsets
        axis = () if isinstance(offsets, int) else (len(offsets),)
        spec = replace(inner.spec, shape=(*axis, *inner.spec.shape))
        row_bytes = inner.row_bytes * math.prod(axis)
        super().__init__(len(inner), spec, name=inner.name, row_bytes=row_bytes, parts=(inner,))

    @cached_property
    def _array(self) -> Ints:
        return np.array(self._offsets, np.int64)

    def read(self, rows: Ints, out: Block) -> None:
        inner, covered = self.parts[0], np.add.outer(rows, self._array).ravel()
        inner.read(covered, out.reshape(len(covered), *inner.spec.shape))

    def read_boxes(self, rows: Ints, corners: Ints, out: Block) -> None:
        inner, offsets = self.parts[0], self._array
        if not offsets.ndim:
            inner.read_boxes(rows + offsets, corners, out)
            return
        count = out.shape[1]
        covered = (rows[:, None] + offsets[corners[:, :1] + np.arange(count)]).ravel()
        boxes = out.reshape(len(covered), *out.shape[2:])
        if inner.spec.shape:
            inner.read_boxes(covered, np.repeat(corners[:, 1:], count, axis=0), boxes)
        else:
            inner.read(covered, boxes)

    def shapes(self, rows: Ints) -> Ints:
        if self._array.ndim:
            return super().shapes(rows)
        return self.parts[0].shapes(rows + self._array)

    def advise(self, starts: Ints, stops: Ints) -> None:
        reached = starts + self._array.min(), stops + self._array.max()
        self.parts[0].advise(*np.clip(reached, 0, len(self)))


class Windows(AtOffsets):
    """Row ``i`` is the ``size`` consecutive rows of another column that start at ``i + first``."""

    def __init__(self, inner: Column, size: int, first: int = 0) -> None:
        super().__init__(inner, range(first, first + size))
        self._size, self._first = size, first

    def read(self, rows: Ints, out: Block) -> None:
        copy = partial(gather_runs, starts=rows + self._first, size=self._size, out=out)
        block = self.parts[0].select(copy)
        if block is None:
            super().read(rows, out)
        elif block is not out:
            raw(out)[...] = raw(block)


def _joined(starts: Ints, lengths: Ints, array: Array) -> Array:
    places = map(slice, starts.tolist(), (starts + lengths).tolist())
    return np.concatenate([array[place] for place in places], dtype=array.dtype)


class _Tiles:
    """Runs covered by tiles of one length, so that NumPy copies a tile and not a row at a time.

    The last tile of a run lies flush with its end. Runs that are shorter go row by row.
    """

    def __init__(self, starts: Ints, lengths: Ints) -> None:
        offsets, is_short = offsets_of(lengths), lengths < _TILE_ROWS
        counts = np.where(is_short, 0, -(-lengths // _TILE_ROWS))
        within = expand(np.zeros_like(counts), counts) * _TILE_ROWS
        within = np.minimum(within, np.repeat(lengths - _TILE_ROWS, counts))
        self._length, firsts = offsets[-1], (offsets[:-1], starts)
        self._runs = starts, lengths
        self._tiles = [np.repeat(first, counts) + within for first in firsts]
        self._rest = [expand(first[is_short], lengths[is_short]) for first in firsts]

    def join(self, array: Array) -> Array:
        if array.dtype.hasobject or not array.flags.c_contiguous or not array.size:
            return _joined(*self._runs, array)
        out = np.empty((self._length, *array.shape[1:]), array.dtype)
        _tile_at_each_row(out)[self._tiles[0]] = _tile_at_each_row(array)[self._tiles[1]]
        out[self._rest[0]] = array[self._rest[1]]
        return out


def _tile_at_each_row(array: Array) -> Array:
    size = array[:1].nbytes
    return np.ndarray(
        len(array) - _TILE_ROWS + 1, f"V{_TILE_ROWS * size}", as_bytes(array), 0, size
    )


def take_runs(columns: tuple[Column, ...], starts: Ints, lengths: Ints) -> list[Array]:
    """The same runs of rows from each column, end to end."""
    total = lengths.sum()
    if total and total >= _TILE_ROWS * len(starts):
        is_long = total >= _LONG_RUN * len(starts) or len(starts) < _MANY_RUNS
        join = partial(_joined, starts, lengths) if is_long else _Tiles(starts, lengths).join
        blocks = [column.select(join) for column in columns]
        if all(block is not None for block in blocks):
            return blocks  # type: ignore[return-value]
    rows = expand(starts, lengths)
    return [column.take(rows) for column in columns]


def split_runs(block: Array, lengths: Ints) -> list[Array]:
    return [block[start:stop].copy() for start, stop in pairwise(offsets_of(lengths).tolist())]


class Spans(Column):
    """Ragged rows: each is the run of another column between a start and a stop."""

    def __init__(self, inner: Column, starts: Ints, stops: Ints) -> None:
        spec = Spec(Kind.RAGGED, inner.spec.block_dtype, (), (None, *inner.spec.shape))
        self._starts, self._lengths = starts, stops - starts
        row_bytes = OBJECT_BYTES + inner.row_bytes * self._lengths.sum() / max(len(starts), 1)
        super().__init__(len(starts), spec, name=inner.name, row_bytes=row_bytes, parts=(inner,))

    def read(self, rows: Ints, out: Array) -> None:
        lengths = self._lengths[rows]
        (block,) = take_runs(self.parts, self._starts[rows], lengths)
        out[...] = objects(split_runs(block, lengths), out.shape)

    def shapes(self, rows: Ints) -> Ints:
        inner_shapes = np.tile(np.array(self.parts[0].spec.shape, np.int64), (len(rows), 1))
        return np.column_stack([self._lengths[rows], inner_shapes])

    def read_boxes(self, rows: Ints, corners: Ints, out: Block) -> None:
        within = corners.copy()
        within[:, 0] = 0
        runs = Windows(self.parts[0], out.shape[1])
        runs.read_boxes(self._starts[rows] + corners[:, 0], within, out)
