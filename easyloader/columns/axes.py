"""Columns that cut another's array a different way: along a later axis, whole, or by cell."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from easyloader.columns.base import Access, Array, Column, box_at
from easyloader.order.grid import Ints

#: Where the array cannot be had whole, it is read this much at a time.
_STEP_BYTES = 1 << 23
#: A transposed copy is fast while this much of it stays in the processor's cache.
_CACHE_BYTES = 1 << 18


def _steps(count: int, row_bytes: int, step_bytes: int) -> Iterator[slice]:
    step = max(1, step_bytes // max(row_bytes, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


class _Recut(Column):
    """A column whose rows cut across those of its part."""

    @property
    def access(self) -> Access:
        """Cheap if the part is one array to pick from. Otherwise its rows must be read whole."""
        inner = self.parts[0]
        if inner.select(lambda array: array[:0].copy()) is None:
            return Access.DECODE
        return min(inner.access, Access.MAPPED)


class AlongAxis(_Recut):
    """Row ``i`` is the slice at ``i`` along a later axis of another column."""

    def __init__(self, inner: Column, axis: int) -> None:
        shape = [len(inner), *inner.spec.shape]
        length = shape.pop(axis)
        spec = replace(inner.spec, shape=tuple(shape))
        super().__init__(length, spec, name=inner.name, parts=(inner,))
        self._axis = axis

    def _slices(self, array: Array, rows: Ints) -> Array:
        moved = np.moveaxis(array, self._axis, 0)
        out = np.empty((len(rows), *moved.shape[1:]), array.dtype)
        for step in _steps(len(array), out[:, :1].nbytes, _CACHE_BYTES):
            out[:, step] = moved[rows, step]
        return out

    def read(self, rows: Ints, out: Array) -> None:
        inner = self.parts[0]
        if (block := inner.select(lambda array: self._slices(array, rows))) is not None:
            out[...] = block
            return
        for step in _steps(len(inner), inner.row_bytes, _STEP_BYTES):
            out[:, step] = self._slices(inner.take(np.arange(step.start, step.stop)), rows)

    def read_boxes(self, rows: Ints, corners: Ints, out: Array) -> None:
        corners = np.insert(corners, self._axis, rows, axis=1)
        _read_regions(self.parts[0], corners, np.expand_dims(out, 1 + self._axis))


class OneRow(Column):
    """All of another column as a single row."""

    def __init__(self, inner: Column) -> None:
        if inner.spec.nests:
            raise ValueError(f"{inner.name} has ragged rows, so it cannot be one row")
        spec = replace(inner.spec, shape=(len(inner), *inner.spec.shape))
        row_bytes = len(inner) * inner.row_bytes
        super().__init__(1, spec, name=inner.name, row_bytes=row_bytes, parts=(inner,))

    def read(self, rows: Ints, out: Array) -> None:
        inner = self.parts[0]
        inner.fill(np.arange(len(inner)), out[0])
        out[1:] = out[0]

    def read_boxes(self, rows: Ints, corners: Ints, out: Array) -> None:
        _read_regions(self.parts[0], corners, out)

    def advise(self, starts: Ints, stops: Ints) -> None:
        if len(starts):
            self.parts[0].advise(np.array([0]), np.array([len(self.parts[0])]))


def _read_regions(column: Column, corners: Ints, out: Array) -> None:
    """Copy boxes out of a column seen as one array, so that each spans some of its rows."""
    size = out.shape[1:]

    def copy(array: Array) -> Array:
        for place, corner in enumerate(corners.tolist()):
            out[place] = array[box_at(corner, size)]
        return out

    if column.select(copy) is not None:
        return
    rows = (corners[:, :1] + np.arange(size[0])).ravel()
    if len(size) == 1:
        boxes = column.take(rows)
    else:
        boxes = np.empty((len(rows), *size[1:]), out.dtype)
        column.read_boxes(rows, np.repeat(corners[:, 1:], size[0], axis=0), boxes)
    out[...] = boxes.reshape(out.shape)


class Cells(_Recut):
    """Each value of another column as a row, in C order."""

    def __init__(self, inner: Column) -> None:
        self._width = math.prod(inner.spec.shape)
        spec = replace(inner.spec, shape=())
        super().__init__(len(inner) * self._width, spec, name=inner.name, parts=(inner,))

    def read(self, rows: Ints, out: Array) -> None:
        inner = self.parts[0]
        block = inner.select(
            lambda array: (array.ravel() if array.flags.c_contiguous else array.flat)[rows]
        )
        if block is not None:
            out[...] = block
            return
        owners, places = np.divmod(rows, self._width)
        needed, owners = np.unique(owners, return_inverse=True)
        for step in _steps(len(needed), inner.row_bytes, _STEP_BYTES):
            served = (owners >= step.start) & (owners < step.stop)
            block = inner.take(needed[step]).reshape(-1, self._width)
            out[served] = block[owners[served] - step.start, places[served]]


class Coordinate(Column):
    """Where each cell of an array, counted in C order, lies along one axis."""

    access = Access.MEMORY

    def __init__(self, shape: tuple[int, ...], axis: int) -> None:
        super().__init__(math.prod(shape), np.int64, name=f"axis {axis}")
        self._stride, self._size = math.prod(shape[axis + 1 :]), shape[axis]

    def read(self, rows: Ints, out: Array) -> None:
        np.remainder(rows // self._stride, self._size, out=out)
