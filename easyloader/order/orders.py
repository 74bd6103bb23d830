"""Immutable sequences of source rows.

Each class stores its sequence in the most compact way that it can, so that the order of a huge
dataset need not be listed row by row.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from easyloader.order.grid import Grid, Ints, expand, offsets_of, run_bounds


def _compact(values: Ints) -> Ints:
    """The values as int32 if they fit, to halve their memory."""
    if values.dtype == np.int32 or values.max(initial=0) >= 2**31:
        return values
    return values.astype(np.int32)


class Order(ABC):
    """A sequence of source rows. A *position* is a place in the sequence."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def between(self, start: int, stop: int) -> Ints:
        """The rows from one position to another, as a new int64 array."""

    def rows(self) -> Ints:
        return self.between(0, len(self))

    def at(self, positions: Ints) -> Ints:
        """The rows at these positions."""
        return self.rows()[positions]

    def row(self, position: int) -> int:
        return int(self.between(position, position + 1)[0])

    def select(self, positions: Ints) -> "Order":
        """A new order of the rows at these positions."""
        return Listed(self.at(positions))

    def select_runs(self, starts: Ints, lengths: Ints) -> "Order":
        """The rows at runs of positions, each of which is one grain."""
        return self.select(expand(starts, lengths))

    def grain_bounds(self, grid: Grid) -> Ints:
        """The position at which each grain starts, followed by the length."""
        return run_bounds(grid.cells_of(self.rows()))

    def ranking(self) -> "Order":
        """The positions that list these rows in source order."""
        return Listed(np.argsort(self.rows(), kind="stable"))

    def sorted(self) -> "Order":
        return Listed(np.sort(self.rows()))

    def runs(self, start: int, stop: int) -> tuple[Ints, Ints]:
        """Starts and stops of runs of source rows that cover those between two positions."""
        rows = self.between(start, stop)
        return rows, rows + 1

    def needed_with(self, position: int) -> int:
        """The position up to which rows are read together with this one: the end of its window."""
        return position + 1


class Whole(Order):
    """The rows from 0, in source order."""

    def __init__(self, length: int) -> None:
        self._length = length

    def __len__(self) -> int:
        return self._length

    def between(self, start: int, stop: int) -> Ints:
        return np.arange(start, stop)

    def at(self, positions: Ints) -> Ints:
        return positions.astype(np.int64, copy=False)

    def row(self, position: int) -> int:
        return position

    def select(self, positions: Ints) -> Order:
        return Listed(positions)

    def select_runs(self, starts: Ints, lengths: Ints) -> Order:
        return Runs(starts, lengths)

    def grain_bounds(self, grid: Grid) -> Ints:
        starts, _ = grid.bounds(np.arange(len(grid)))
        return np.append(starts[starts < self._length], self._length)

    def ranking(self) -> Order:
        return self

    def sorted(self) -> Order:
        return self

    def runs(self, start: int, stop: int) -> tuple[Ints, Ints]:
        return np.array([start]), np.array([stop])


class Listed(Order):
    """Rows listed one by one. The array is not copied, so the caller must not change it."""

    def __init__(self, rows: Ints) -> None:
        self._rows = _compact(rows)

    def __len__(self) -> int:
        return len(self._rows)

    def between(self, start: int, stop: int) -> Ints:
        return self._rows[start:stop].astype(np.int64)

    def at(self, positions: Ints) -> Ints:
        return self._rows.take(positions).astype(np.int64, copy=False)

    def row(self, position: int) -> int:
        return int(self._rows[position])

    def select(self, positions: Ints) -> Order:
        return Listed(self._rows.take(positions))

    @cached_property
    def _ascending(self) -> bool:
        return bool((self._rows[1:] >= self._rows[:-1]).all())

    def ranking(self) -> Order:
        return Whole(len(self)) if self._ascending else super().ranking()

    def sorted(self) -> Order:
        return self if self._ascending else Listed(np.sort(self._rows))


class Runs(Order):
    """Whole grains, each kept as its first row and its length."""

    def __init__(self, starts: Ints, lengths: Ints) -> None:
        self._starts = _compact(starts)
        # These stay int64: searchsorted would convert a narrower array at every call.
        self._offsets = offsets_of(lengths)

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def _covering(self, start: int, stop: int) -> tuple[Ints, Ints]:
        first = self._offsets.searchsorted(start, "right") - 1
        last = self._offsets.searchsorted(stop)
        return self._starts[first:last], self._offsets[first : last + 1]

    def between(self, start: int, stop: int) -> Ints:
        if start >= stop:
            return np.empty(0, np.int64)
        starts, offsets = self._covering(start, stop)
        clipped = offsets.copy()
        clipped[0], clipped[-1] = start, stop
        rows = np.repeat(starts - offsets[:-1], clipped[1:] - clipped[:-1])
        rows += np.arange(start, stop)
        return rows

    def at(self, positions: Ints) -> Ints:
        if len(positions) > len(self) // 8:  # Cheaper than a search for each.
            return super().at(positions)
        runs = self._offsets.searchsorted(positions, "right") - 1
        return self._starts[runs] + (positions - self._offsets[runs])

    def row(self, position: int) -> int:
        run = self._offsets.searchsorted(position, "right") - 1
        return int(self._starts[run]) + position - int(self._offsets[run])

    def select_runs(self, starts: Ints, lengths: Ints) -> Order:
        return Runs(self.at(starts), lengths)

    def grain_bounds(self, grid: Grid) -> Ints:
        return self._offsets

    def ranking(self) -> Order:
        by_start = np.argsort(self._starts)
        return Runs(self._offsets[by_start], np.diff(self._offsets)[by_start])

    def sorted(self) -> Order:
        by_start = np.argsort(self._starts)
        return Runs(self._starts[by_start], np.diff(self._offsets)[by_start])

    def runs(self, start: int, stop: int) -> tuple[Ints, Ints]:
        starts, offsets = self._covering(start, stop)
        return starts.astype(np.int64), starts + np.diff(offsets)


class Joined(Order):
    """Stretches of other orders, each given by a start and a stop, end to end."""

    def __init__(self, stretches: Sequence[tuple[Order, int, int]]) -> None:
        self._stretches = [one for one in stretches if one[1] < one[2]]
        self._offsets = offsets_of([stop - start for _, start, stop in self._stretches])

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def _covering(self, start: int, stop: int) -> Iterator[tuple[Order, int, int]]:
        first = int(self._offsets.searchsorted(start, "right")) - 1
        for number in range(first, self._offsets.searchsorted(stop) if start < stop else 0):
            order, low, high = self._stretches[number]
            shift = low - int(self._offsets[number])
            yield order, max(start + shift, low), min(stop + shift, high)

    def between(self, start: int, stop: int) -> Ints:
        rows = [order.between(low, high) for order, low, high in self._covering(start, stop)]
        return np.concatenate([np.empty(0, np.int64), *rows])

    def runs(self, start: int, stop: int) -> tuple[Ints, Ints]:
        runs = [order.runs(low, high) for order, low, high in self._covering(start, stop)]
        return np.concatenate([one[0] for one in runs]), np.concatenate([one[1] for one in runs])

    def needed_with(self, position: int) -> int:
        ((order, low, _),) = self._covering(position, position + 1)
        end = self._offsets[self._offsets.searchsorted(position, "right")]
        return min(position + order.needed_with(low) - low, int(end))


class Through(Order):
    """The rows of one order at the positions that another lists."""

    def __init__(self, order: Order, positions: Order) -> None:
        self._order, self._positions = order, positions

    def __len__(self) -> int:
        return len(self._positions)

    def between(self, start: int, stop: int) -> Ints:
        return self._order.at(self._positions.between(start, stop))


class Grains:
    """An order seen as grains: runs of neighbouring positions whose rows share a cell of a grid."""

    def __init__(self, order: Order, grid: Grid) -> None:
        self.order = order
        self._bounds = None if grid.size == 1 else order.grain_bounds(grid)

    @classmethod
    def of_lengths(cls, order: Order, lengths: Ints) -> "Grains":
        grains = cls(order, Grid.regular(len(order), 1))
        grains._bounds = offsets_of(lengths)
        return grains

    def __len__(self) -> int:
        return len(self.order) if self._bounds is None else len(self._bounds) - 1

    @property
    def are_rows(self) -> bool:
        return self._bounds is None

    def first_rows(self) -> Ints:
        return self.order.rows() if self._bounds is None else self.order.at(self._bounds[:-1])

    def lengths(self) -> Ints:
        return np.ones(len(self), np.int64) if self._bounds is None else np.diff(self._bounds)

    def bounds(self, picks: Ints) -> tuple[Ints, Ints]:
        """The position at which each picked grain starts, and that after its end."""
        if self._bounds is None:
            return picks, picks + 1
        return self._bounds[picks], self._bounds[picks + 1]

    def take(self, picks: Ints, source: Order | None = None) -> Order:
        """The rows of the picked grains, in the order picked.

        With ``source``, an order of the same length, they are its rows at the same positions.
        """
        source = self.order if source is None else source
        if self._bounds is None:
            return source.select(picks)
        starts, stops = self.bounds(picks)
        return source.select_runs(starts, stops - starts)
