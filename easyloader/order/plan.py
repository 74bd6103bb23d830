"""One epoch's order: a pure function of a dataset's order, a key and a rank."""

import weakref
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from easyloader.order.grid import Grid, Ints, offsets_of
from easyloader.order.mixing import Window, mix
from easyloader.order.orders import Grains, Order, Whole
from easyloader.order.seeds import key_of, permutation
from easyloader.order.shares import Shares, block_bounds


@dataclass(frozen=True)
class Plan(Shares):
    """How a dataset's order becomes an epoch's, in whole grains.

    Shuffles and shares start from source order, so ranks and resumed runs that share a key agree
    however their datasets are ordered.
    """

    order: Order
    grid: Grid
    key: int = 0
    shuffle: bool = False
    window: Window | None = None
    #: Running totals of the weights of the rows, in source order.
    weights: NDArray[np.float64] | None = None
    #: The rows in an epoch, if not as many as the order has.
    size: int | None = None
    #: Give positions in the order, for those who index the dataset, and not source rows.
    as_positions: bool = False

    @cached_property
    def _grains(self) -> Grains:
        grid = self.grid if self.weights is None else Grid.regular(len(self.order), 1)
        return Grains(self.order.sorted(), grid)

    def lengths(self, world_size: int) -> Ints:
        moves_rows = self.weights is not None or self.grid.size == 1
        if self.size is not None or moves_rows or world_size == 1:
            return np.diff(block_bounds(self.size or len(self.order), world_size))
        # The grains go round the ranks, longest first, as in ``_deal``.
        ranks = np.arange(len(self._grains)) % world_size
        longest_first = np.sort(self._grains.lengths())[::-1]
        return np.bincount(ranks, longest_first, world_size).astype(np.int64)

    def own(self, rank: int, world_size: int) -> Order:
        source = Whole(len(self.order)) if self.as_positions else self.order
        is_random = self.shuffle or self.weights is not None
        if not len(source) or (world_size == 1 and not is_random):
            return source
        if self.size is not None and self.weights is None:
            return self._part_of_dataset(self.size, rank, world_size)
        grains = self._grains
        if not is_random:
            picks = _deal(grains, np.arange(len(grains)), rank, world_size)
            if grains.order is self.order:
                return grains.take(picks, source)
            return source.select(np.sort(grains.take(picks, self.order.ranking()).rows()))
        picks = permutation(self.size or len(grains), self.key)
        if self.weights is not None:
            picks = _draw(self.weights, len(picks), self.key)[picks]
        source = self.order.ranking() if self.as_positions else grains.order
        return self._mixed(grains, _deal(grains, picks, rank, world_size), source, rank)

    def _mixed(self, grains: Grains, picks: Ints, source: Order, rank: int) -> Order:
        """The rows of the picked grains, mixed in windows if the plan has them."""
        if self.window is None or grains.are_rows or not len(picks):
            return grains.take(picks, source)
        key = key_of(self.key, rank)
        return mix(grains, picks, source, self.window, self.grid.size, (key_of(key, "spread"), key))

    def _part_of_dataset(self, size: int, rank: int, world_size: int) -> Order:
        """A rank's block of ``size`` distinct rows, at a cost that does not grow with the rest."""
        pool = _GrainPool.of(self.order, self.grid)
        source = pool.ranking if self.as_positions else pool.order
        starts, stops = pool.draw(size, self.key)
        low, high = block_bounds(size, world_size)[rank : rank + 2]
        offsets = offsets_of(stops - starts)
        clipped = offsets.clip(low, high)
        lengths = np.diff(clipped)
        starts, lengths = (starts + (clipped - offsets)[:-1])[lengths > 0], lengths[lengths > 0]
        if self.grid.size == 1:
            return source.select(starts)
        ascending = np.argsort(starts)
        drawn = source.select_runs(starts[ascending], lengths[ascending])
        grains = Grains.of_lengths(drawn, lengths[ascending])
        return self._mixed(grains, np.argsort(ascending), drawn, rank)


def _deal(grains: Grains, picks: Ints, rank: int, world_size: int) -> Ints:
    """A rank's grains. Dealing the longest first gives it as many rows in every epoch."""
    if world_size == 1 or grains.are_rows:
        return picks[slice(*block_bounds(len(picks), world_size)[rank : rank + 2].tolist())]
    longest_first = np.argsort(-grains.lengths()[picks], kind="stable")
    return picks[np.sort(longest_first[rank::world_size])]


def _draw(totals: NDArray[np.float64], count: int, key: int) -> Ints:
    """Weighted draws of positions, in ascending order, since sorted searches are much faster."""
    points = np.sort(np.random.default_rng(key).random(count)) * totals[-1]
    last_possible = totals.searchsorted(totals[-1])
    return np.minimum(totals.searchsorted(points, "right"), last_possible)


class _GrainPool:
    """An order's grains, found once for all the epochs that draw a few of them."""

    def __init__(self, order: Order, grid: Grid) -> None:
        self._grid, self._length = grid, len(order)
        is_whole = isinstance(order, Whole)
        # A copy, since a reference to its own key would keep the pool in ``_pools`` for ever.
        self.order = Whole(len(order)) if is_whole else copy(order).sorted()
        self.ranking = self.order if is_whole else order.ranking()
        self._grains = None if is_whole else Grains(self.order, grid)

    @classmethod
    def of(cls, order: Order, grid: Grid) -> "_GrainPool":
        if order not in _pools or _pools[order]._grid is not grid:
            _pools[order] = cls(order, grid)
        return _pools[order]

    def _bounds(self, picks: Ints) -> tuple[Ints, Ints]:
        if self._grains is not None:
            return self._grains.bounds(picks)
        starts, stops = self._grid.bounds(picks)
        return starts, np.minimum(stops, self._length)

    def draw(self, size: int, key: int) -> tuple[Ints, Ints]:
        """Random grains with at least ``size`` rows in all, as starts and stops in ``order``."""
        last = np.array([self._length - 1])
        count = len(self._grains) if self._grains else int(self._grid.cells_of(last)[0]) + 1
        wanted = -(-size * count // self._length)
        while True:
            picks = np.random.default_rng(key).choice(count, min(wanted, count), replace=False)
            starts, stops = self._bounds(picks)
            if (stops - starts).sum() >= size:
                return starts, stops
            wanted += wanted // 4 + 1


_pools: weakref.WeakKeyDictionary[Order, _GrainPool] = weakref.WeakKeyDictionary()
