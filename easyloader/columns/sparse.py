"""Matrices in compressed sparse row (CSR) form, as dense rows or as they are."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import OBJECT_BYTES, Access, Array, Block, Column, Kind, Spec, objects
from easyloader.columns.composed import Concatenated, Lookup, in_range
from easyloader.columns.converted import Cast
from easyloader.columns.memory import aligned_copy, as_bytes
from easyloader.columns.rowwise import Rowwise
from easyloader.columns.spans import split_runs, take_runs
from easyloader.order.grid import Ints, expand, offsets_of, run_bounds

#: Dense rows are zeroed and filled this much at a time, so that they stay in the processor's cache.
_CACHE_BYTES = 1 << 19


@dataclass
class Csr:
    """Some rows of a sparse matrix. It is filled by setting its arrays, whose lengths vary."""

    indptr: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    indices: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    values: Block = None

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice) -> "Csr":
        """A copy of consecutive rows."""
        indptr = self.indptr[rows.start : rows.stop + 1]
        cells = slice(indptr[0], indptr[-1])
        return Csr(indptr - indptr[0], self.indices[cells].copy(), aligned_copy(self.values[cells]))

    def canonical(self, width: int) -> "Csr":
        """The same matrix as torch requires it: each row's indices ascend, and none repeats."""
        falls = np.append(False, self.indices[1:] <= self.indices[:-1])
        falls[self.indptr[self.indptr < len(falls)]] = False
        if not falls.any():
            return self
        cells = np.repeat(np.arange(len(self)) * width, np.diff(self.indptr)) + self.indices
        ascending = np.argsort(cells, kind="stable")
        firsts = run_bounds(cells[ascending])[:-1]
        rows, indices = np.divmod(cells[ascending][firsts], width)
        values = np.add.reduceat(self.values[ascending], firsts, dtype=self.values.dtype)
        return Csr(offsets_of(np.bincount(rows, minlength=len(self))), indices, values)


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
        spec = Spec.plain(dtype, (width,)) if dense else Spec(Kind.SPARSE, dtype, (), (width,))
        #: The memory of a row's cells, and of the indices by which they are read.
        self.stored_bytes = (data.row_bytes + indices.row_bytes + 16) * len(data) / max(length, 1)
        row_bytes = self.stored_bytes + (width * dtype.itemsize if dense else 3 * OBJECT_BYTES)
        super().__init__(length, spec, name=name, row_bytes=row_bytes, parts=(data, indices))
        self._indptr, self.width = indptr, width

    def _arrays(self) -> tuple[Array, tuple[Column, ...]]:
        return self._indptr, self.parts

    def cells(self, rows: Ints) -> Csr:
        """Some rows as they are stored."""
        indptr, parts = self._arrays()
        starts = indptr[rows].astype(np.int64, copy=False)
        lengths = indptr[1:][rows] - starts
        values, indices = take_runs(parts, starts, lengths)
        return Csr(offsets_of(lengths), indices, values)

    def compressed(self, rows: Ints) -> Csr:
        """Some rows, checked and in the canonical form that torch requires."""
        csr = self.cells(rows)
        csr.indices = in_range(csr.indices, self.width, self.parts[1].name)
        return csr.canonical(self.width)

    def read(self, rows: Ints, out: Array) -> None:
        csr = self.cells(rows)
        lengths = np.diff(csr.indptr)
        places = in_range(csr.indices, self.width, self.parts[1].name)
        if self.spec.kind is Kind.SPARSE:
            pairs = zip(
                split_runs(csr.indices, lengths), split_runs(csr.values, lengths), strict=True
            )
            out[...] = objects(pairs, out.shape)
            return
        places += np.repeat(np.arange(len(rows)) * self.width, lengths)
        step = max(1, _CACHE_BYTES // max(out[:1].nbytes, 1))
        for first in range(0, len(rows), step):
            as_bytes(out[first : first + step]).fill(0)
            cells = slice(csr.indptr[first], csr.indptr[min(first + step, len(rows))])
            np.add.at(out.reshape(-1), places[cells], csr.values[cells])  # Repeated cells add up.

    def advise(self, starts: Ints, stops: Ints) -> None:
        for part in self.parts:
            part.advise(self._indptr[starts], self._indptr[stops])


class ScipyRows(SparseRows):
    """A SciPy matrix, as it is at each read.

    Calls such as ``sum()`` rewrite its arrays in place, and others replace them, so only the three
    that it has at one moment are sure to belong together.
    """

    access, is_volatile = Access.MEMORY, True

    def __init__(self, name: str, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise ValueError(f"{name} is sparse with {matrix.ndim} axes; it must have 2")
        self._matrix = csr = matrix.tocsr()
        data, indices = ArrayColumn(name, csr.data), ArrayColumn(name, csr.indices)
        super().__init__(name, data=data, indices=indices, indptr=csr.indptr, width=csr.shape[1])
        self.parts = tuple(ArrayColumn(name, part.array[:0].copy()) for part in (data, indices))
        del self._indptr

    def _arrays(self) -> tuple[Array, tuple[Column, ...]]:
        csr = self._matrix
        if csr.shape != (len(self), self.width) or csr.dtype != self.spec.dtype:
            raise ValueError(f"{self.name} has changed shape or type; build the dataset again")
        return csr.indptr, (ArrayColumn(self.name, csr.data), ArrayColumn(self.name, csr.indices))

    def advise(self, starts: Ints, stops: Ints) -> None:
        pass


class Compressed(Rowwise):
    """A column of sparse rows, read as :class:`Csr` blocks. No other column is built on it."""

    def __init__(self, column: Column, take: Callable[[Ints], Csr]) -> None:
        matrices = [part for part in column.walk() if isinstance(part, SparseRows)]
        row_bytes = max(matrix.stored_bytes for matrix in matrices)
        spec = Spec(Kind.CSR, column.spec.dtype, (), (matrices[0].width,))
        super().__init__(len(column), spec, name=column.name, row_bytes=row_bytes, parts=(column,))
        self._take = take

    @property
    def access(self) -> Access:
        """``DECODE`` even in memory, since one read for many batches is much faster."""
        return Access.DECODE if not self.is_volatile else super().access

    def empty(self, count: int) -> Csr:
        return Csr()

    def read(self, rows: Ints, out: Csr) -> None:
        vars(out).update(vars(self._take(rows)))

    def fill(self, rows: Ints, out: Csr) -> None:
        self.read(rows, out)


def compressed(column: Column) -> Compressed | None:
    """A column's rows in CSR form, if that is how they are stored."""
    take = _taker(column)
    return None if take is None else Compressed(column, take)


def _taker(column: Column) -> Callable[[Ints], Csr] | None:
    """A function that reads a column's rows as ``Csr``, if it is built only on sparse rows."""
    if isinstance(column, SparseRows):
        return column.compressed
    if isinstance(column, Concatenated) and column.spec.kind is not Kind.OTHER:
        takers = [taker for part in column.parts if (taker := _taker(part))]
        return partial(_concatenate, column, takers) if len(takers) == len(column.parts) else None
    if not isinstance(column, Cast | Lookup) or (inner := _taker(column.parts[0])) is None:
        return None
    if isinstance(column, Lookup):
        return lambda rows: inner(column.looked_up(rows))
    return partial(_cast, column, inner) if isinstance(column.spec.dtype, np.dtype) else None


def _cast(column: Cast, take: Callable[[Ints], Csr], rows: Ints) -> Csr:
    csr = take(rows)
    return Csr(csr.indptr, csr.indices, column.convert(csr.values))


def _concatenate(column: Concatenated, takers: list[Callable[[Ints], Csr]], rows: Ints) -> Csr:
    shares = [(positions, takers[part](own)) for part, positions, own in column.by_part(rows)]
    lengths = np.empty(len(rows), np.int64)
    for positions, csr in shares:
        lengths[positions] = np.diff(csr.indptr)
    indptr = offsets_of(lengths)
    joined = Csr(indptr, np.empty(indptr[-1], np.int64), np.empty(indptr[-1], column.spec.dtype))
    for positions, csr in shares:
        cells = expand(indptr[positions], lengths[positions])
        joined.indices[cells], joined.values[cells] = csr.indices, csr.values
    return joined
