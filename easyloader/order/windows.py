"""Where windows over consecutive source rows start."""

from collections.abc import Sequence

import numpy as np

from easyloader.order.grid import Ints, expand, offsets_of
from easyloader.order.orders import Listed, Order, Whole


def _stretches(order: Order, file_starts: Ints, groups: Ints | None) -> tuple[Ints, Ints]:
    """The first row and length of each run of rows with no gap, in one file and one group."""
    if isinstance(order, Whole) and groups is None:
        bounds = np.minimum(file_starts, len(order))
        return bounds[:-1], np.diff(bounds)
    rows = order.rows()
    distinct = np.diff(rows, prepend=-1) > 0
    rows = rows[distinct]
    breaks = (np.diff(rows, prepend=-2) > 1) | np.isin(rows, file_starts)
    if groups is not None:
        breaks |= np.diff(groups[distinct], prepend=-1) != 0
    firsts = np.flatnonzero(breaks)
    return rows[firsts], np.diff(firsts, append=len(rows))


def window_starts(
    order: Order, file_lengths: Sequence[int], groups: Ints | None, size: int, stride: int
) -> Order:
    """The first row of each window that fits in an order that is in source order."""
    firsts, lengths = _stretches(order, offsets_of(file_lengths), groups)
    counts = np.maximum((lengths - size) // stride + 1, 0)
    if stride == 1 and firsts.tolist() == [0]:
        return Whole(int(counts[0]))
    return Listed(np.repeat(firsts, counts) + expand(np.zeros_like(counts), counts) * stride)
