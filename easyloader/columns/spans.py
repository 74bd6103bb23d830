"""Columns whose rows are runs of another's: windows of one length, and spans of any."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from easyloader.columns.base import OBJECT_BYTES, Array, Block, Column, Kind, Spec, objects, raw
from easyloader.columns.gather import gather_runs
from easyloader.order.grid import Ints, expand, offsets_of

#: From this length a slice for each run costs less than a list of its rows.
_LONG_RUN = 200


class Windows(Column):
    """Row ``i`` is the ``size`` rows of another column that start at ``i``."""

    def __init__(self, inner: Column, size: int) -> None:
        spec = replace(inner.spec, shape=(size, *inner.spec.shape))
        row_bytes = inner.row_bytes * size
        super().__init__(len(inner), spec, name=inner.name, row_bytes=row_bytes, parts=(inner,))
        self._size = size

    def read(self, rows: Ints, out: Block) -> None:
        inner, size = self.parts[0], self._size
        block = inner.select(partial(gather_runs, starts=rows, size=size, out=out))
        if block is None:
            covered = (rows[:, None] + np.arange(size)).ravel()
            inner.read(covered, out.reshape(len(covered), *inner.spec.shape))
        elif block is not out:
            raw(out)[...] = raw(block)

    def advise(self, starts: Ints, stops: Ints) -> None:
        self.parts[0].advise(starts, np.minimum(stops + self._size - 1, len(self)))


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
