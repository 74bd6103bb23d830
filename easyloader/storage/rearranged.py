"""Stored arrays whose rows are not along their first axis.

A chunked array is rearranged below its cache. Grains, the budget and boxes then follow the chunks
of the new rows, just as if the array had been stored that way.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from easyloader.columns.axes import AlongAxis, OneRow
from easyloader.columns.base import Array, Column
from easyloader.order.grid import Ints, offsets_of
from easyloader.storage.cached import Cached
from easyloader.storage.chunks import ChunkedArray

StoredRows: TypeAlias = Column | ChunkedArray

#: The chunks under a box are taken from the cache this much at a time.
_STEP_BYTES = 8 << 20


def shape_of(stored: StoredRows) -> tuple[int, ...]:
    return stored.shape if isinstance(stored, ChunkedArray) else (len(stored), *stored.spec.shape)


class _Rearranged(ChunkedArray):
    """The chunks of another array, in a new shape."""

    def __init__(
        self, array: ChunkedArray, shape: tuple[int, ...], chunk_shape: tuple[int, ...], how: str
    ) -> None:
        super().__init__(shape, array.dtype, chunk_shape)
        self._array, self.may_change = array, array.may_change
        item_bytes = array.row_bytes / max(math.prod(array.shape[1:]), 1)  # With any objects.
        self.row_bytes = max(1, round(item_bytes * math.prod(shape[1:])))
        self.in_flight, identity = array.in_flight, array.identity
        self.identity = None if identity is None else (*identity, how)

    @property
    def threads(self) -> int:
        return self._array.threads

    def _stored_chunks(self, chunks: Ints) -> Ints:
        return chunks

    def advise(self, chunks: Ints) -> None:
        self._array.advise(self._stored_chunks(chunks))

    def _decoded(self, chunks: Ints) -> Array:
        scratch = np.empty((len(chunks), *self._array.chunk_shape), self.dtype)
        self._array.read_chunks(self._stored_chunks(chunks), scratch)
        return scratch


class _AxisFirst(_Rearranged):
    """An array with one of its axes moved to the front."""

    def __init__(self, array: ChunkedArray, axis: int) -> None:
        self._axes = [axis, *(other for other in range(len(array.shape)) if other != axis)]
        shape, chunk_shape = (
            tuple(sizes[one] for one in self._axes) for sizes in (array.shape, array.chunk_shape)
        )
        super().__init__(array, shape, chunk_shape, f"axis {axis}")

    def _stored_chunks(self, chunks: Ints) -> Ints:
        places = np.unravel_index(chunks, self.grid)
        return np.ravel_multi_index([places[at] for at in np.argsort(self._axes)], self._array.grid)

    def read_chunks(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        for decoded, buffer in zip(self._decoded(chunks), buffers, strict=True):
            buffer[...] = decoded.transpose(self._axes)


class _OneRow(_Rearranged):
    """An array with a new first axis of length 1."""

    def __init__(self, array: ChunkedArray) -> None:
        super().__init__(array, (1, *array.shape), (1, *array.chunk_shape), "one row")

    def read_chunks(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        self._array.read_chunks(chunks, [buffer[0] for buffer in buffers])


def _filled_chunk_shape(array: ChunkedArray) -> tuple[int, ...]:
    """The chunk shape, cut down along any axis where a chunk is longer than the whole array."""
    return tuple(map(min, array.chunk_shape, array.shape))


class _ChunkList(_Rearranged):
    """Each chunk as a flat row, padded to a width that all arrays in one cache can share."""

    def __init__(self, array: ChunkedArray, width: int) -> None:
        super().__init__(array, (math.prod(array.grid), width), (1, width), f"chunks of {width}")

    def read_chunks(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        shape, regions = _filled_chunk_shape(self._array), self._array.regions(chunks)
        for decoded, region, buffer in zip(self._decoded(chunks), regions, buffers, strict=True):
            inside = tuple(slice(part.stop - part.start) for part in region)
            buffer[0] = decoded.ravel()[:1]  # Pad with a real value: the cache measures objects.
            buffer[0, : math.prod(shape)].reshape(shape)[inside] = decoded[inside]


class _Tiled(Column):
    """A whole array as one row, put together from a column of chunks that others share."""

    def __init__(self, array: ChunkedArray, chunks: Column, first_chunk: int) -> None:
        super().__init__(1, array.dtype, array.shape, name=chunks.name, parts=(chunks,))
        self._array, self._first_chunk = array, first_chunk

    def read(self, rows: Ints, out: Array) -> None:
        if out.size:
            self._read_box([0] * (out.ndim - 1), out[0])
            out[1:] = out[0]

    def read_boxes(self, rows: Ints, corners: Ints, out: Array) -> None:
        for corner, box in zip(corners.tolist(), out, strict=True):
            self._read_box(corner, box)

    def _read_box(self, corner: list[int], out: Array) -> None:
        cached, overlaps = self.parts[0], self._array.overlaps(corner, out.shape)
        shape, step = _filled_chunk_shape(self._array), max(1, _STEP_BYTES // cached.row_bytes)
        for start in range(0, len(overlaps), step):
            chunks, in_chunks, in_box = zip(*overlaps[start : start + step], strict=True)
            taken = cached.take(np.array(chunks) + self._first_chunk)
            for flat, source, target in zip(taken, in_chunks, in_box, strict=True):
                out[target] = flat[: math.prod(shape)].reshape(shape)[source]


def along_axis(stored: StoredRows, axis: int, name: str) -> StoredRows:
    """An array with its rows along this axis, and the other axes in their order."""
    rank = len(shape_of(stored))
    if not -rank <= axis < rank:
        raise ValueError(f"axis is {axis}, but {name} has the shape {shape_of(stored)}")
    if axis % rank == 0:
        return stored
    if isinstance(stored, ChunkedArray):
        return _AxisFirst(stored, axis % rank)
    return AlongAxis(stored, axis % rank)


def one_row_each(name: str, arrays: Sequence[Any], room: int) -> list[StoredRows]:
    """Each array as a single row. Chunked arrays of one type come to share one cache."""
    chunked = [array for array in arrays if isinstance(array, ChunkedArray)]
    forms = {(one.dtype, one.shape, one.chunk_shape) for one in chunked}
    if len(chunked) == len(arrays) and len(forms) == 1:
        return [_OneRow(array) for array in chunked]
    tiled: dict[ChunkedArray, Column] = {}
    for dtype in {array.dtype for array in chunked}:
        alike = [array for array in chunked if array.dtype == dtype]
        width = max(math.prod(_filled_chunk_shape(array)) for array in alike)
        lists = [_ChunkList(array, width) for array in alike]
        cached, firsts = Cached(name, lists, room), offsets_of(list(map(len, lists))).tolist()
        tiled |= {
            one: _Tiled(one, cached, first) for one, first in zip(alike, firsts, strict=False)
        }
    return [tiled[array] if array in tiled else OneRow(array) for array in arrays]
