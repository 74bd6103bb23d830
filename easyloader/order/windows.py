"""Where windows over consecutive source rows lie."""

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


def window_rows(
    order: Order,
    run_lengths: Sequence[int] | Ints,
    groups: Ints | None,
    size: int,
    stride: int,
    anchor: int,
) -> Order:
    """The source row that stands for each window of ``size`` rows that fits in a sorted order.

    That row is ``anchor`` rows after the window's first. ``run_lengths`` cuts the source into runs
    that no window crosses, such as files.
    """
    firsts, lengths = _stretches(order, offsets_of(run_lengths), groups)
    if (longest := lengths.max(initial=0)) < size:
        raise ValueError(
            f"there are no windows: each needs {size} consecutive rows, but the longest run has "
            f"{longest}; files, groups, exploded rows and gaps left by a sample or split end a run"
        )
    counts = np.maximum((lengths - size) // stride + 1, 0)
    if stride == 1 and not anchor and firsts.tolist() == [0]:
        return Whole(int(counts[0]))
    steps = expand(np.zeros_like(counts), counts) * stride
    return Listed(np.repeat(firsts + anchor, counts) + steps)
