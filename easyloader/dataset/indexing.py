"""NumPy's indexing rules, along one axis."""

from typing import Any

import numpy as np

from easyloader.order.grid import Ints

#: Python looks through this many integers in the time that NumPy takes to start.
_FEW = 32


def out_of_range(position: int, length: int) -> IndexError:
    return IndexError(f"index {position} is out of range for {length} rows")


def positions_of(index: Any, length: int) -> Ints:
    """The non-negative positions that a slice, a mask or integers stand for, in a new array."""
    if index is Ellipsis:
        index = slice(None)
    if isinstance(index, slice):
        return np.arange(*index.indices(length))
    positions = np.array(index.cpu().numpy() if hasattr(index, "cpu") else index)
    if positions.dtype == bool and positions.ndim:
        if positions.shape != (length,):
            raise MaskError(f"a mask of {len(positions)} values cannot select from {length} rows")
        return np.flatnonzero(positions)
    if positions.size == 0:
        return positions.astype(np.int64)
    if positions.dtype.kind not in "iu":
        raise IndexError(f"rows are selected by integers, a slice or a mask, not by {index!r:.60}")
    if type(index) is list and positions.ndim == 1 and len(index) <= _FEW:
        lowest, highest = int(min(index)), int(max(index))
    else:
        lowest, highest = int(positions.min()), int(positions.max())
    if lowest < -length or highest >= length:
        raise out_of_range(highest if highest >= length else lowest, length)
    positions = positions.astype(np.int64, copy=False)
    return positions % length if lowest < 0 else positions


def subset_positions(index: Any, length: int) -> Ints:
    positions = positions_of(index, length)
    if positions.ndim != 1:
        raise ValueError(f"a subset needs a flat list of positions, not shape {positions.shape}")
    return positions


class MaskError(IndexError, ValueError):
    """A mask of the wrong length: a bad index to NumPy, and a bad argument to a method."""
