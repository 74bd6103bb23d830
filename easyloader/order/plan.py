"""One epoch's order: a pure function of a dataset's order, a key and a rank."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from easyloader.order.grid import Grid, Ints
from easyloader.order.mixing import Window, mix
from easyloader.order.orders import Grains, Order, Whole
from easyloader.order.seeds import key_of, permutation


@dataclass(frozen=True)
class Shard:
    """One rank's share. ``balance`` says how ranks with unequal shares are brought level."""

    rank: int = 0
    world_size: int = 1
    balance: Literal["repeat", "drop", "none"] = "repeat"


class Resized(Order):
    """An order cut short, or lengthened by repeating another from its start."""

    def __init__(self, order: Order, length: int, filler: Order) -> None:
        self._order, self._length, self._filler = order, length, filler

    def __len__(self) -> int:
        return self._length

    def between(self, start: int, stop: int) -> Ints:
        own = len(self._order)
        rows = self._order.between(min(start, own), min(stop, own))
        if stop <= own:
            return rows
        extra = np.resize(self._filler.between(0, min(stop - own, len(self._filler))), stop - own)
        return np.concatenate([rows, extra[max(start - own, 0) :]])

    def runs(self, start: int, stop: int) -> tuple[Ints, Ints]:
        own = len(self._order)
        return self._order.runs(min(start, own), min(stop, own))

    def needed_with(self, position: int) -> int:
        return self._order.needed_with(position) if position < len(self._order) else position + 1


def _block_bounds(count: int, world_size: int) -> Ints:
    return -(-np.arange(world_size + 1) * count // world_size)


def _block(count: int, shard: Shard) -> slice:
    return slice(*_block_bounds(count, shard.world_size)[shard.rank : shard.rank + 2].tolist())


def _deal(grains: Grains, picks: Ints, shard: Shard) -> Ints:
    """A rank's grains. Dealing the longest first gives it as many rows in every epoch."""
    if shard.world_size == 1 or grains.are_rows:
        return picks[_block(len(picks), shard)]
    longest_first = np.argsort(-grains.lengths()[picks], kind="stable")
    return picks[np.sort(longest_first[shard.rank :: shard.world_size])]


def _share_length(grains: Grains, shard: Shard) -> int:
    if grains.are_rows:
        lengths = np.diff(_block_bounds(len(grains), shard.world_size))
    else:
        ranks = np.arange(len(grains)) % shard.world_size
        lengths = np.bincount(ranks, np.sort(grains.lengths())[::-1], shard.world_size)
    if shard.balance == "none":
        return int(lengths[shard.rank])
    return int(lengths.max() if shard.balance == "repeat" else lengths.min())


@dataclass(frozen=True)
class Plan:
    """How a dataset's order becomes an epoch's.

    Shuffles and shares start from source order, so ranks and resumed runs that share a key agree
    however their datasets are ordered.
    """

    order: Order
    grid: Grid
    shard: Shard = Shard()
    shuffle: bool = False
    window: Window | None = None
    #: Running totals of the weights of the rows, in source order.
    weights: NDArray[np.float64] | None = None

    def _grains(self) -> Grains:
        if self.weights is not None:
            return Grains(self.order.sorted(), Grid.regular(len(self.order), 1))
        return Grains(self.order.sorted(), self.grid)

    @property
    def is_random(self) -> bool:
        return self.shuffle or self.weights is not None

    def __len__(self) -> int:
        if self.shard.world_size == 1:
            return len(self.order)
        return _share_length(self._grains(), self.shard)

    def epoch(self, key: int, *, as_positions: bool = False) -> Order:
        """This rank's source rows or, for those who index the dataset, their positions in it."""
        source = Whole(len(self.order)) if as_positions else self.order
        if not len(source) or (self.shard.world_size == 1 and not self.is_random):
            return source
        grains = self._grains()
        if self.is_random:
            source = self.order.ranking() if as_positions else grains.order
        share = self._share(grains, source, key)
        if self.shard.world_size == 1:
            return share
        length = _share_length(grains, self.shard)
        if length == len(share):
            return share
        first_rank = replace(self, shard=replace(self.shard, rank=0))  # It is never left empty.
        return Resized(share, length, share or first_rank._share(grains, source, key))

    def _share(self, grains: Grains, source: Order, key: int) -> Order:
        if not self.is_random:
            picks = _deal(grains, np.arange(len(grains)), self.shard)
            if grains.order is self.order:
                return grains.take(picks, source)
            return source.select(np.sort(grains.take(picks, self.order.ranking()).rows()))
        picks = permutation(len(grains), key)
        if self.weights is not None:
            picks = _draw(self.weights, key)[picks]
        picks = _deal(grains, picks, self.shard)
        if self.window is None or grains.are_rows or not len(picks):
            return grains.take(picks, source)
        key = key_of(key, self.shard.rank)
        return mix(grains, picks, source, self.window, self.grid.size, (key_of(key, "spread"), key))


def _draw(totals: NDArray[np.float64], key: int) -> Ints:
    """As many weighted draws as there are weights, ascending: searches in order stay in cache."""
    points = np.sort(np.random.default_rng(key).random(len(totals))) * totals[-1]
    last_possible = totals.searchsorted(totals[-1])
    return np.minimum(totals.searchsorted(points, "right"), last_possible)
