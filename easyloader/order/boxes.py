"""Where boxes lie in rows: the numbering behind patches and exploded rows.

Boxes are cut from some *owners*, the rows of an older dataset, which are numbered from 0. Each box
has a number too, and is a row of the new dataset. A layout turns that number into an owner and a
corner by arithmetic, so its memory grows with the owners and not with the boxes.
"""

from abc import ABC, abstractmethod

import numpy as np

from easyloader.order.grid import Ints, expand, offsets_of, run_bounds
from easyloader.order.orders import Listed, Order, Runs, Whole


class Ranges(Runs):
    """Runs of consecutive rows that, unlike those of ``Runs``, are not grains."""

    # The shortcuts in ``Runs`` take each run for a grain, so go back to the general methods.
    select_runs, grain_bounds = Order.select_runs, Order.grain_bounds

    def sorted(self) -> Order:
        if (np.diff(self._starts) > 0).all():
            return self
        return Ranges(*self._by_start(self._starts))

    def ranking(self) -> Order:
        return Ranges(*self._by_start(self._offsets[:-1]))

    def _by_start(self, firsts: Ints) -> tuple[Ints, Ints]:
        """The first of each run, as given, and its length, with the runs in source order."""
        ascending = np.argsort(self._starts)
        return firsts[ascending], np.diff(self._offsets)[ascending]


def order_of_runs(starts: Ints, lengths: Ints) -> Order:
    """The most compact order of these runs of rows. Only runs of one row may overlap."""
    starts, lengths = starts[lengths > 0], lengths[lengths > 0]
    offsets = offsets_of(lengths)
    if np.array_equal(starts, offsets[:-1]):
        return Whole(int(offsets[-1]))
    return Listed(starts) if offsets[-1] == len(starts) else Ranges(starts, lengths)


class Layout(ABC):
    """The owner and the corner of every box."""

    #: The number of axes along which boxes are cut.
    ndim: int

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def owners(self, boxes: Ints) -> Ints:
        """The owner that each box is cut from."""

    @abstractmethod
    def corners(self, boxes: Ints, owners: Ints) -> Ints:
        """Where each box starts along each axis that is cut, given its owner."""

    @abstractmethod
    def run_lengths(self) -> Ints:
        """The length of each run of consecutive boxes that have one owner."""

    def runs_in(self, order: Order) -> tuple[Ints, Ints]:
        """An order's boxes as starts and lengths of runs, each of which has one owner."""
        if not len(order):
            return np.empty(0, np.int64), np.empty(0, np.int64)
        starts, stops = order.runs(0, len(order))
        bounds = offsets_of(self.run_lengths())
        firsts = bounds.searchsorted(starts, "right") - 1
        counts = bounds.searchsorted(stops) - firsts
        crossed = expand(firsts, counts)
        starts = np.maximum(np.repeat(starts, counts), bounds[crossed])
        lengths = np.minimum(np.repeat(stops, counts), bounds[crossed + 1]) - starts
        return starts[lengths > 0], lengths[lengths > 0]


class GridLayout(Layout):
    """Boxes a stride apart, in row-major order. The last along each axis is flush with the edge."""

    def __init__(self, extents: Ints, size: tuple[int, ...], stride: tuple[int, ...]) -> None:
        """``extents`` has a line for each owner, with its length along each axis that is cut."""
        self.ndim, self._stride = len(size), np.array(stride)
        self._last_corners = extents - np.array(size)
        self._counts = -(-self._last_corners // self._stride) + 1
        if self._counts.prod(axis=1, dtype=float).sum() >= 2**63:
            raise ValueError("there are too many patches to number; give a larger stride")
        self._offsets = offsets_of(self._counts.prod(axis=1))

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def owners(self, boxes: Ints) -> Ints:
        return self._offsets.searchsorted(boxes, "right") - 1

    def corners(self, boxes: Ints, owners: Ints) -> Ints:
        steps, rest = np.empty((len(boxes), self.ndim), np.int64), boxes - self._offsets[owners]
        for axis in range(self.ndim - 1, 0, -1):
            rest, steps[:, axis] = np.divmod(rest, self._counts[owners, axis])
        steps[:, 0] = rest
        return np.minimum(steps * self._stride, self._last_corners[owners])

    def run_lengths(self) -> Ints:
        return np.diff(self._offsets)

    def boxes_of(self, owners: Ints) -> Order:
        """All the boxes of some distinct owners, owner after owner."""
        return order_of_runs(self._offsets[owners], self.run_lengths()[owners])


class ListedLayout(Layout):
    """Boxes listed one by one."""

    def __init__(self, owners: Ints, corners: Ints) -> None:
        self.ndim, self._owners, self._corners = corners.shape[1], owners, corners

    def __len__(self) -> int:
        return len(self._owners)

    def owners(self, boxes: Ints) -> Ints:
        return self._owners[boxes]

    def corners(self, boxes: Ints, owners: Ints) -> Ints:
        return self._corners[boxes]

    def run_lengths(self) -> Ints:
        return np.diff(run_bounds(self._owners))
