"""Copying rows out of an array: the inner loop of every epoch."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from easyloader.columns.base import Array
from easyloader.columns.kernels import (
    PARALLEL_BYTES,
    tensors,
    torch_can_view,
    torch_with_free_cores,
)
from easyloader.columns.memory import SMALL_BYTES, aligned_empty, as_bytes
from easyloader.order.grid import Ints

_TILE_BYTES = 1 << 17
#: torch spends less on setting up the copy of a strided row this wide than on the copy.
_WIDE_BYTES = 1 << 10
#: Rows of these sizes are single values. torch gathers many faster than NumPy, and more on threads.
_WORDS, _MANY_WORDS, _PARALLEL_WORDS = (1, 2, 4, 8), 1 << 13, 1 << 16


def is_run(rows: Ints) -> bool:
    """Whether the rows are consecutive."""
    count = len(rows)
    if count < 2:
        return count == 1
    return bool(rows[-1] - rows[0] == count - 1 and (rows[1:] > rows[:-1]).all())


def gather(array: Array, rows: Ints) -> Array:
    """``array[rows]`` in C order, for rows that are in range, without copying the rest."""
    flags = array.flags
    if not flags.c_contiguous:  # ``take`` would first copy the whole array.
        return _gather_strided(array, rows)
    row_bytes = array.itemsize * math.prod(array.shape[1:])
    size = row_bytes * len(rows)
    if array.dtype.hasobject or (size < SMALL_BYTES and flags.aligned):
        return array.take(rows, axis=0)
    out = aligned_empty((len(rows), *array.shape[1:]), array.dtype)
    if not size:
        return out
    source, target = as_bytes(array).reshape(-1, row_bytes), as_bytes(out).reshape(-1, row_bytes)
    is_word = row_bytes in _WORDS and not source.ctypes.data % row_bytes
    if is_word:
        worthwhile = len(rows) >= _MANY_WORDS and not is_run(rows)
    else:
        worthwhile = size >= PARALLEL_BYTES and row_bytes >= 16
    if worthwhile and (torch := torch_with_free_cores()):
        (_select_words if is_word else _select_rows)(torch, source, rows, target)
    elif is_run(rows):
        target[:] = source[rows[0] : rows[-1] + 1]
    else:
        source.take(rows, axis=0, out=target, mode="clip")  # "raise" would copy twice.
    return out


def _gather_strided(array: Array, rows: Ints) -> Array:
    first = array[:1]
    is_large = array.ndim > 1 and first.nbytes * len(rows) >= PARALLEL_BYTES
    if is_large and torch_can_view(array) and (torch := torch_with_free_cores()):
        out = aligned_empty((len(rows), *array.shape[1:]), array.dtype)
        source, target = (one.view(f"i{array.itemsize}") for one in (array, out))
        if first.flags.c_contiguous or first.nbytes >= _WIDE_BYTES:
            _select_rows(torch, source, rows, target)
        else:
            values, indices, filled = tensors(torch, source, rows, target)
            torch.ops.aten.index.Tensor_out(values, [indices], out=filled)
        return out
    is_dense = array.ndim > 1 and first.flags.c_contiguous and 0 < first.nbytes < 2**31
    if is_dense and not array.dtype.hasobject:
        return _gather_dense_rows(array, rows)
    return np.ascontiguousarray(array[rows])


def _gather_dense_rows(array: Array, rows: Ints) -> Array:
    """Each row as one item, which NumPy copies several times faster."""
    shape, size = (len(rows), *array.shape[1:]), array[0].nbytes
    items = array.reshape(len(array), -1).view(f"V{size}")[:, 0]
    if array.dtype.kind not in "fc" or size * len(rows) < _TILE_BYTES:
        return np.ndarray(shape, array.dtype, items[rows])
    # Indexing cannot fill aligned memory, which floats need, so they go by way of the cache.
    out, step = aligned_empty(shape, array.dtype), max(1, _TILE_BYTES // size)
    target = as_bytes(out).view(items.dtype)
    for first in range(0, len(rows), step):
        target[first : first + step] = items[rows[first : first + step]]
    return out


def _select_rows(torch: Any, source: Array, rows: Ints, target: Array) -> None:
    values, indices, out = tensors(torch, source, rows, target)
    torch.index_select(values, 0, indices, out=out)


def _select_words(torch: Any, source: Array, rows: Ints, target: Array) -> None:
    word = f"i{source.shape[1]}"
    values, indices, out = tensors(torch, source.view(word)[:, 0], rows, target.view(word)[:, 0])
    if len(rows) < _PARALLEL_WORDS:
        torch.index_select(values, 0, indices, out=out)
    else:  # torch shares single values among its threads only as the lines of a matrix.
        lines = math.gcd(len(rows), 64)
        lined = indices.reshape(lines, -1)
        torch.gather(values.expand(lines, -1), 1, lined, out=out.view(lines, -1))


def gather_runs(array: Array, starts: Ints, size: int) -> Array:
    """``size`` consecutive rows from each start."""
    if array.dtype.hasobject:  # Not every such type can be viewed with other strides.
        return np.ascontiguousarray(array[starts[:, None] + np.arange(size)])
    shape = (max(len(array) - size + 1, 0), size, *array.shape[1:])
    return gather(as_strided(array, shape, (array.strides[0], *array.strides)), starts)
