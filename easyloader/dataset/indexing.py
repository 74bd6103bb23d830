"""NumPy's indexing rules, along one axis."""

from array import array
from typing import Any

import numpy as np
import torch

from easyloader.order.grid import Ints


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
    lowest, highest = int(positions.min()), int(positions.max())
    if lowest < -length or highest >= length:
        raise out_of_range(highest if highest >= length else lowest, length)
    positions = positions.astype(np.int64, copy=False)
    return positions % length if lowest < 0 else positions


def plain_integers(indices: Any) -> Ints | None:
    """A sequence as an array, if each of its items would index a dataset as an ``int`` does.

    A bool, a list or a tensor of one element selects rows too, but gives samples another shape.
    """
    if isinstance(indices, torch.Tensor):
        indices = indices.cpu().numpy() if indices.dtype in (torch.int32, torch.int64) else None
    if type(indices) is range:
        return np.arange(indices.start, indices.stop, indices.step)
    if type(indices) is np.ndarray:
        is_plain = indices.ndim == 1 and indices.dtype.kind in "iu"
        return indices if is_plain else None
    if type(indices) not in (list, tuple):
        return None
    kinds = set(map(type, indices))
    if kinds == {torch.Tensor} and not any(index.ndim for index in indices):
        return plain_integers(torch.stack(list(indices)))
    if bool in kinds or not all(issubclass(kind, int | np.integer) for kind in kinds):
        return None
    try:
        return np.frombuffer(array("q", indices), np.int64)
    except OverflowError:
        return None


def subset_positions(index: Any, length: int) -> Ints:
    positions = positions_of(index, length)
    if positions.ndim != 1:
        raise ValueError(f"a subset needs a flat list of positions, not shape {positions.shape}")
    return positions


class MaskError(IndexError, ValueError):
    """A mask of the wrong length: a bad index to NumPy, and a bad argument to a method."""
