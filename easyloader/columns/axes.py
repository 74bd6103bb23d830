"""Columns that cut another's array a different way: along a later axis, or cell by cell."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from easyloader.columns.base import Access, Array, Column, Spec
from easyloader.order.grid import Ints

_STEP_BYTES = 1 << 23
_CACHE_BYTES = 1 << 18


def _steps(count: int, row_bytes: int, step_bytes: int) -> Iterator[slice]:
    step = max(1, step_bytes // max(row_bytes, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


class _Recut(Column):
    @property
    def access(self) -> Access:
        """Even long rows are picked from a file's mapping here, which no thread may read ahead."""
        return Access.MAPPED if (access := super().access) is Access.READ else access


class AlongAxis(_Recut):
    """Row ``i`` is the slice at ``i`` along a later axis of another column."""

    def __init__(self, inner: Column, axis: int) -> None:
        shape = [len(inner), *inner.spec.shape]
        length = shape.pop(axis)
        super().__init__(
            inner.name, length, replace(inner.spec, shape=tuple(shape)), parts=(inner,)
        )
        self._axis = axis

    def _slices(self, array: Array, rows: Ints) -> Array:
        moved = np.moveaxis(array, self._axis, 0)
        out = np.empty((len(rows), *moved.shape[1:]), array.dtype)
        for step in _steps(len(array), out[:, :1].nbytes, _CACHE_BYTES):  # Transpose in cache.
            out[:, step] = moved[rows, step]
        return out

    def take(self, rows: Ints) -> Array:
        inner = self.parts[0]
        out = inner.select(lambda array: self._slices(array, rows))
        if out is None:
            out = self.empty(len(rows))
            for step in _steps(len(inner), inner.row_bytes, _STEP_BYTES):
                out[:, step] = self._slices(inner.between(step.start, step.stop), rows)
        return out


class Cells(_Recut):
    """Each value of another column as a row, in C order."""

    def __init__(self, inner: Column) -> None:
        self._width = math.prod(inner.spec.shape)
        spec = replace(inner.spec, shape=())
        super().__init__(inner.name, len(inner) * self._width, spec, parts=(inner,))

    def take(self, rows: Ints) -> Array:
        inner = self.parts[0]
        out = inner.select(
            lambda array: (array.ravel() if array.flags.c_contiguous else array.flat)[rows]
        )
        if out is None:
            out = self.empty(len(rows))
            owners, places = np.divmod(rows, self._width)
            needed, owners = np.unique(owners, return_inverse=True)
            for step in _steps(len(needed), inner.row_bytes, _STEP_BYTES):
                served = (owners >= step.start) & (owners < step.stop)
                block = inner.take(needed[step]).reshape(-1, self._width)
                out[served] = block[owners[served] - step.start, places[served]]
        return out


class Coordinate(Column):
    """Where each cell of an array, counted in C order, lies along one axis."""

    def __init__(self, shape: tuple[int, ...], axis: int) -> None:
        super().__init__(f"axis {axis}", math.prod(shape), Spec.plain(np.dtype(np.int64)))
        self._stride, self._size = math.prod(shape[axis + 1 :]), shape[axis]

    def take(self, rows: Ints) -> Array:
        return rows // self._stride % self._size
