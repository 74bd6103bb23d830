"""Columns whose rows are runs of another's: windows and compressed sparse rows."""

from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import (
    OBJECT_BYTES,
    Access,
    Array,
    Block,
    Column,
    Kind,
    Selector,
    Spec,
    objects,
)
from easyloader.columns.composed import in_range
from easyloader.columns.gather import gather_runs
from easyloader.columns.memory import as_bytes
from easyloader.order.grid import Ints, expand, offsets_of

#: From this length a slice for each run costs less than a list of its rows.
_LONG_RUN = 200
_CACHE_BYTES = 1 << 19
#: Fewer rows are ready before SciPy has checked its arguments.
_SCIPY_BYTES = 1 << 18


def _selected(column: Column, selector: Selector) -> Array | None:
    """Not from rows that threads read ahead, which must stay clear of a file's mapping."""
    return None if column.access is Access.READ else column.select(selector)


class Windows(Column):
    """Row ``i`` is the ``size`` rows of another column that start at ``i``."""

    def __init__(self, inner: Column, size: int) -> None:
        spec = replace(inner.spec, shape=(size, *inner.spec.shape))
        super().__init__(
            inner.name, len(inner), spec, row_bytes=inner.row_bytes * size, parts=(inner,)
        )
        self._size = size

    def take(self, rows: Ints) -> Block:
        inner = self.parts[0]
        block = _selected(inner, partial(gather_runs, starts=rows, size=self._size))
        if block is None:
            block = inner.take((rows[:, None] + np.arange(self._size)).ravel())
        return block.reshape(len(rows), *self.spec.shape)

    def row(self, row: int) -> Block:
        return self.parts[0].between(row, row + self._size)

    def empty(self, count: int) -> Block:
        return self.parts[0].empty(count * self._size).reshape(count, *self.spec.shape)

    def advise(self, starts: Ints, stops: Ints) -> None:
        self.parts[0].advise(starts, np.minimum(stops + self._size - 1, len(self)))


def _runs(column: Column, starts: Ints, lengths: Ints) -> Array:
    """The runs of a column, end to end."""
    if len(starts) and lengths.sum() >= _LONG_RUN * len(starts):
        places = list(map(slice, starts.tolist(), (starts + lengths).tolist()))
        block = _selected(
            column, lambda array: np.concatenate([array[at] for at in places], dtype=array.dtype)
        )
        if block is not None:
            return block
    return column.take(expand(starts, lengths))


def _pieces(block: Array, lengths: Ints) -> list[Array]:
    return [block[start:stop].copy() for start, stop in pairwise(offsets_of(lengths).tolist())]


class Spans(Column):
    """Ragged rows: each is the run of another column between a start and a stop."""

    def __init__(self, inner: Column, starts: Ints, stops: Ints) -> None:
        spec = Spec(Kind.RAGGED, inner.spec.block_dtype, (), (None, *inner.spec.shape))
        self._starts, self._lengths = starts, stops - starts
        row_bytes = OBJECT_BYTES + inner.row_bytes * self._lengths.sum() / max(len(starts), 1)
        super().__init__(inner.name, len(starts), spec, row_bytes=row_bytes, parts=(inner,))

    def take(self, rows: Ints) -> Array:
        lengths = self._lengths[rows]
        block = _runs(self.parts[0], self._starts[rows], lengths)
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
        dtype, length = data.spec.dtype, len(indptr) - 1
        spec = (
            Spec(Kind.NUMBERS, dtype, (width,)) if dense else Spec(Kind.SPARSE, dtype, (), (width,))
        )
        stored = (data.row_bytes + indices.row_bytes + 16) * len(data) / max(length, 1)
        row_bytes = stored + (width * dtype.itemsize if dense else 3 * OBJECT_BYTES)
        super().__init__(name, length, spec, row_bytes=row_bytes, parts=(data, indices))
        self._indptr, self._width = indptr, width

    def take(self, rows: Ints) -> Array:
        starts = self._indptr[rows]
        lengths = self._indptr[1:][rows] - starts
        values, indices = (_runs(part, starts, lengths) for part in self.parts)
        places = in_range(indices, self._width, self.parts[1].name)
        if self.spec.kind is Kind.SPARSE:
            pairs = zip(_pieces(indices, lengths), _pieces(values, lengths), strict=True)
            return objects(pairs, (len(rows),))
        places += np.repeat(np.arange(len(rows)) * self._width, lengths)
        out, bounds = self.empty(len(rows)), offsets_of(lengths)
        step = max(1, _CACHE_BYTES // max(out[:1].nbytes, 1))
        for first in range(0, len(rows), step):  # Cells are placed while their zeros are in cache.
            as_bytes(out[first : first + step]).fill(0)
            cells = slice(bounds[first], bounds[min(first + step, len(rows))])
            np.add.at(out.reshape(-1), places[cells], values[cells])  # Repeated cells add up.
        return out

    def advise(self, starts: Ints, stops: Ints) -> None:
        for part in self.parts:
            part.advise(self._indptr[starts], self._indptr[stops])


class ScipyRows(SparseRows):
    """A SciPy matrix, whose own loops are quicker where they can take its type."""

    def __init__(self, name: str, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise ValueError(f"{name} is sparse with {matrix.ndim} axes; it must have 2")
        self._csr = csr = copy(matrix.tocsr())  # Its owner may give the original other arrays.
        data, indices = ArrayColumn(name, csr.data), ArrayColumn(name, csr.indices)
        super().__init__(name, data=data, indices=indices, indptr=csr.indptr, width=csr.shape[1])

    def take(self, rows: Ints) -> Array:
        dtype, out_bytes = self.spec.dtype, len(rows) * self.row_bytes
        if dtype == np.float16 or not dtype.isnative or out_bytes < _SCIPY_BYTES:
            return super().take(rows)
        taken, out = self._csr[rows], self.empty(len(rows))
        in_range(taken.indices, self._width, self.name)  # SciPy would write wherever they point.
        taken.toarray(out=out)
        return out
