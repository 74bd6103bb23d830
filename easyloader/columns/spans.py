"""Columns whose rows are runs of another's: windows of one length, and spans of any."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from easyloader.columns.base import OBJECT_BYTES, Array, Block, Column, Kind, Spec, objects, raw
from easyloader.columns.gather import gather_runs
from easyloader.order.grid import Ints, expand, offsets_of

#: From this length a slice for each run costs less than a list of its rows.
_LONG_RUN = 200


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


def take_runs(columns: tuple[Column, ...], starts: Ints, lengths: Ints) -> list[Array]:
    """The same runs of rows from each column, end to end."""
    if len(starts) and lengths.sum() >= _LONG_RUN * len(starts):
        blocks = [column.select(partial(_joined, starts, lengths)) for column in columns]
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
