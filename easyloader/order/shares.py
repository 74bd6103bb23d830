"""Dividing an epoch among ranks, and dividing what is left of it when their number changes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from easyloader.order.grid import Ints, offsets_of
from easyloader.order.orders import Joined, Order

#: How unequal shares are evened out: short ranks repeat rows, long ones drop rows, or neither.
Balance: TypeAlias = Literal["repeat", "drop", "none"]


@dataclass(frozen=True)
class Shard:
    """Which share of an epoch a process takes."""

    rank: int = 0
    world_size: int = 1
    balance: Balance = "repeat"

    def length(self, lengths: Ints) -> int:
        """The rows that this rank delivers, given how many each rank has before balancing."""
        if self.balance == "none":
            return int(lengths[self.rank])
        return int(lengths.max() if self.balance == "repeat" else lengths.min())


def block_bounds(count: int, world_size: int) -> Ints:
    """The start of each rank's block of ``count`` items, followed by ``count``."""
    return np.array([-(-rank * count // world_size) for rank in range(world_size + 1)])


class Shares(ABC):
    """One epoch's rows, divided among any number of ranks."""

    @abstractmethod
    def lengths(self, world_size: int) -> Ints:
        """The rows that each rank has of its own."""

    @abstractmethod
    def own(self, rank: int, world_size: int) -> Order:
        """A rank's own rows. Those of all ranks together are the epoch's."""

    def share(self, shard: Shard) -> Order:
        """A rank's rows, cut short or lengthened by repeating them from their start."""
        own = self.own(shard.rank, shard.world_size)
        length = len(own) if shard.world_size == 1 else shard.length(self.lengths(shard.world_size))
        if length <= len(own):
            return own if length == len(own) else Joined([(own, 0, length)])
        filler = own or self.own(0, shard.world_size)  # The first rank is never left empty.
        repeats, rest = divmod(length - len(own), len(filler))
        return Joined(
            [(own, 0, len(own)), *[(filler, 0, len(filler))] * repeats, (filler, 0, rest)]
        )


class Blocks(Shares):
    """An order, of which each rank gets one block of consecutive positions."""

    def __init__(self, order: Order) -> None:
        self._order = order

    def lengths(self, world_size: int) -> Ints:
        return np.diff(block_bounds(len(self._order), world_size))

    def own(self, rank: int, world_size: int) -> Order:
        start, stop = block_bounds(len(self._order), world_size)[rank : rank + 2].tolist()
        return self._order if world_size == 1 else Joined([(self._order, start, stop)])


class Leg(NamedTuple):
    """A part of an epoch that was run on one number of ranks, and the rows that each delivered."""

    world_size: int
    #: None if it is not known, and so taken to be unchanged.
    balance: Balance | None
    rows: int


class Remainder(Shares):
    """The rows that no rank delivered in a leg, divided anew.

    The rest of each old share is laid end to end, and each new rank gets one block of that. Rows
    keep their neighbours, so grains and windows of mixing stay as cheap to read as they were.
    """

    def __init__(self, earlier: Shares, leg: Leg) -> None:
        self._earlier, self._leg = earlier, leg
        self._offsets = offsets_of(np.maximum(earlier.lengths(leg.world_size) - leg.rows, 0))

    def lengths(self, world_size: int) -> Ints:
        return np.diff(block_bounds(int(self._offsets[-1]), world_size))

    def own(self, rank: int, world_size: int) -> Order:
        start, stop = block_bounds(int(self._offsets[-1]), world_size)[rank : rank + 2].tolist()
        leg, offsets, parts = self._leg, self._offsets.tolist(), []
        for old in range(leg.world_size):
            low, high = max(start, offsets[old]), min(stop, offsets[old + 1])
            if low < high:
                shift = leg.rows - offsets[old]
                parts.append((self._earlier.own(old, leg.world_size), low + shift, high + shift))
        return Joined(parts)


def resume(shares: Shares, legs: Sequence[Leg], shard: Shard) -> tuple[Order, int, list[Leg]]:
    """A rank's rows after some legs, how many it has delivered, and the legs that are over.

    On the same ranks the last leg goes on, so that the batches stay those of an unbroken run.
    """
    over, delivered = list(legs), 0
    has_same_ranks = bool(over) and over[-1].world_size == shard.world_size
    if has_same_ranks and (shard.world_size == 1 or over[-1].balance in (None, shard.balance)):
        delivered = over.pop().rows
    for leg in over:
        shares = Remainder(shares, leg)
    return shares.share(shard), delivered, over
