"""Copying rows out of an array: the inner loop of every epoch."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from easyloader.columns.base import Array
from easyloader.columns.memory import as_bytes
from easyloader.order.grid import Ints
from easyloader.tuning import LONG_ROW_BYTES


def is_run(rows: Ints) -> bool:
    """Whether one or more rows are consecutive."""
    return bool(rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all())


def gather(array: Array, rows: Ints, out: Array) -> Array:
    """``out[...] = array[rows]`` for rows that are in range, in one copy where NumPy allows."""
    flags = array.flags
    if array.dtype.hasobject or not out.size:
        out[...] = array[rows]
    elif not flags.c_contiguous:  # ``take`` would first copy the whole array.
        _gather_strided(array, rows, out)
    elif flags.aligned:
        array.take(rows, 0, out, "clip")  # "raise" would copy twice.
    else:
        source, target = as_bytes(array).reshape(len(array), -1), as_bytes(out)
        source.take(rows, 0, target.reshape(len(out), -1), "clip")
    return out


def _gather_strided(array: Array, rows: Ints, out: Array) -> None:
    first = array[:1]
    if first.nbytes >= LONG_ROW_BYTES:
        for place, row in enumerate(rows.tolist()):
            out[place] = array[row]
    elif array.ndim > 1 and first.flags.c_contiguous:
        # Each row as one item, which NumPy copies several times faster.
        items = array.reshape(len(array), -1).view(f"V{first.nbytes}")[:, 0]
        as_bytes(out).view(items.dtype)[...] = items[rows]
    else:
        out[...] = array[rows]


def gather_runs(array: Array, starts: Ints, size: int, out: Array) -> Array:
    """``size`` consecutive rows from each start: in ``out`` if that has the array's type."""
    if array.dtype.hasobject:  # Not every such type can be viewed with other strides.
        return array[starts[:, None] + np.arange(size)]
    shape = (max(len(array) - size + 1, 0), size, *array.shape[1:])
    windows = as_strided(array, shape, (array.strides[0], *array.strides))
    if not isinstance(out, np.ndarray) or out.dtype != array.dtype:
        out = np.empty((len(starts), *shape[1:]), array.dtype)
    return gather(windows, starts, out)
