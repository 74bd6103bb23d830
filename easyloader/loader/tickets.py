"""Reading ahead for a loop that is not ours, such as Accelerate's.

That loop takes positions from our sampler and hands them to our dataset, a batch at a time. The
sampler knows the whole epoch, so it makes the first position of each batch a ``Ticket``, which the
dataset redeems here. The rows then come from the same reader that our own loop uses. It starts at
the second ticket, which shows which batches are this rank's where ranks take turns.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from easyloader.columns.base import Access
from easyloader.dataset.samples import Samples, Ticket
from easyloader.dataset.table import Table
from easyloader.loader.epoch import Planned
from easyloader.loader.ordering import Ordering
from easyloader.loader.stages.read import Failed, Reader
from easyloader.order.grid import Ints
from easyloader.order.orders import Order

_LISTED_AT_ONCE = 1 << 14


class _EveryNthBatch(Order):
    """The batches ``first``, ``first + step`` and so on of an order: those of one rank."""

    def __init__(self, order: Order, batch_size: int, first: int, step: int) -> None:
        self._order, self._size, self._first, self._step = order, batch_size, first, step

    def __len__(self) -> int:
        rounds, rest = divmod(len(self._order) - self._first * self._size, self._step * self._size)
        return rounds * self._size + min(rest, self._size)

    def between(self, start: int, stop: int) -> Ints:
        batches, within = np.divmod(np.arange(start, stop), self._size)
        places = (self._first + batches * self._step) * self._size + within
        return self._order.between(int(places[0]), int(places[-1]) + 1)[places - places[0]]


class _ReadAhead:
    """Redeems an epoch's tickets, from a reader that runs ahead of them."""

    def __init__(self, ordering: Ordering, positions: Order, batch_size: int) -> None:
        self._ordering, self._positions, self._batch_size = ordering, positions, batch_size
        self._batches: Iterator[Any] = iter(())
        self._latest, self._step = -1, 0

    def redeem(
        self, number: int, foreseen: list[int], table: Table, asked: list[int]
    ) -> Samples | None:
        """The samples of a batch; None if it was not read ahead, so the dataset must read it."""
        if table is not self._ordering.table or asked != foreseen or number <= self._latest:
            return None
        is_first, step, self._latest = self._latest < 0, number - self._latest, number
        if is_first:
            return None
        if step != self._step:
            # Drop the old reader first, so that its share of the memory budget is free again.
            self._batches, self._step = iter(()), step
            positions = _EveryNthBatch(self._positions, self._batch_size, number, step)
            epoch = Planned(table, positions, self._batch_size, in_positions=True)
            self._batches = Reader(epoch, self._ordering, table.columns).batches(0)
        blocks = next(self._batches, None)
        if blocks is None or isinstance(blocks, Failed):
            return None  # The dataset reads the batch itself, and raises what is wrong with it.
        return Samples(table, table.order.at(np.array(foreseen)), list(blocks))


def positions_with_tickets(
    ordering: Ordering, positions: Order, batch_size: int | None
) -> Iterator[int]:
    """An epoch's positions. If reading is slow, the first of each batch is a ``Ticket``."""
    table, size = ordering.table, batch_size or 1
    is_slow = not ordering.in_positions and any(one.access > Access.MAPPED for one in table.columns)
    read_ahead = _ReadAhead(ordering, positions, size) if batch_size and is_slow else None
    step = max(1, _LISTED_AT_ONCE // size) * size
    for start in range(0, len(positions), step):
        listed = positions.between(start, min(start + step, len(positions))).tolist()
        if read_ahead is not None:
            for at in range(0, len(listed), size):
                ticket, number = Ticket(listed[at]), (start + at) // size
                ticket.redeem = partial(read_ahead.redeem, number, listed[at : at + size])
                listed[at] = ticket
        yield from listed
