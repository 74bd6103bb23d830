"""Columns whose rows are runs of another's: windows and compressed sparse rows."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import OBJECT_BYTES, Array, Block, Column, Form, Kind, objects
from easyloader.columns.composed import in_range
from easyloader.columns.gather import gather_runs
from easyloader.columns.memory import aligned_empty
from easyloader.order.grid import Ints, expand, offsets_of


class Windows(Column):
    """Row ``i`` is the ``size`` rows of another column that start at ``i``."""

    def __init__(self, inner: Column, size: int) -> None:
        form = replace(inner.form, shape=(size, *inner.form.shape))
        super().__init__(
            inner.name, len(inner), form, row_bytes=inner.row_bytes * size, parts=(inner,)
        )
        self._size = size

    def take(self, rows: Ints) -> Block:
        inner = self.parts[0]
        block = inner.select(partial(gather_runs, starts=rows, size=self._size))
        if block is None:
            block = inner.take((rows[:, None] + np.arange(self._size)).ravel())
        return block.reshape(len(rows), *self.form.shape)

    def empty(self, count: int) -> Block:
        return self.parts[0].empty(count * self._size).reshape(count, *self.form.shape)

    def advise(self, starts: Ints, stops: Ints) -> None:
        self.parts[0].advise(starts, np.minimum(stops + self._size - 1, len(self)))


def _pieces(block: Array, lengths: Ints) -> list[Array]:
    return [block[start:stop].copy() for start, stop in pairwise(offsets_of(lengths).tolist())]


class Spans(Column):
    """Ragged rows: each is the run of another column between a start and a stop."""

    def __init__(self, inner: Column, starts: Ints, stops: Ints) -> None:
        form = Form(Kind.RAGGED, inner.form.block_dtype, (), (None, *inner.form.shape))
        self._starts, self._lengths = starts, stops - starts
        row_bytes = OBJECT_BYTES + inner.row_bytes * self._lengths.sum() / max(len(starts), 1)
        super().__init__(inner.name, len(starts), form, row_bytes=row_bytes, parts=(inner,))

    def take(self, rows: Ints) -> Array:
        lengths = self._lengths[rows]
        block = self.parts[0].take(expand(self._starts[rows], lengths))
        return objects(_pieces(block, lengths), (len(rows),))


class SparseRows(Column):
    """A CSR matrix, as dense rows or as pairs of indices and values."""

    def __init__(
        self,
        name: str,
        *,
        data: Column,
        indices: Column,
        indptr: Array,
        width: int,
        dense: bool = True,
    ) -> None:
        indptr = in_range(indptr, min(len(data), len(indices)) + 1, f"the indptr of {name}")
        if not len(indptr) or (indptr[1:] < indptr[:-1]).any():
            raise ValueError(f"the indptr of {name} is empty or falls: the matrix is damaged")
        dtype, length = data.form.dtype, len(indptr) - 1
        form = (
            Form(Kind.NUMBERS, dtype, (width,)) if dense else Form(Kind.SPARSE, dtype, (), (width,))
        )
        stored = (data.row_bytes + indices.row_bytes + 16) * len(data) / max(length, 1)
        row_bytes = stored + (width * dtype.itemsize if dense else 3 * OBJECT_BYTES)
        super().__init__(name, length, form, row_bytes=row_bytes, parts=(data, indices))
        self._indptr, self._width = indptr, width

    def take(self, rows: Ints) -> Array:
        starts = self._indptr[rows]
        lengths = self._indptr[1:][rows] - starts
        cells = expand(starts, lengths)
        values, indices = (part.take(cells) for part in self.parts)
        places = in_range(indices, self._width, self.parts[1].name)
        if self.form.kind is Kind.SPARSE:
            pairs = zip(_pieces(indices, lengths), _pieces(values, lengths), strict=True)
            return objects(pairs, (len(rows),))
        places += np.repeat(np.arange(len(rows)) * self._width, lengths)
        out = aligned_empty((len(rows), self._width), self.form.dtype)
        out.fill(0)
        np.add.at(out.reshape(math.prod(out.shape)), places, values)  # Repeated cells add up.
        return out

    def advise(self, starts: Ints, stops: Ints) -> None:
        for part in self.parts:
            part.advise(self._indptr[starts], self._indptr[stops])


def scipy_column(name: str, matrix: Any) -> Column:
    if matrix.ndim != 2:
        raise ValueError(f"{name} is sparse with {matrix.ndim} axes; it must have 2")
    csr = matrix.tocsr()
    return SparseRows(
        name,
        data=ArrayColumn(name, csr.data),
        indices=ArrayColumn(name, csr.indices),
        indptr=csr.indptr,
        width=csr.shape[1],
    )
