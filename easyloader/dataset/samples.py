"""How batches that were read whole pass through another library's loader."""

from collections.abc import Callable
from typing import Any

from easyloader.columns.base import Block
from easyloader.dataset.table import Table, samples_of
from easyloader.order.grid import Ints


class Samples(list[Any]):
    """A real list of samples that also carries them as blocks, for our own collation to use."""

    def __init__(self, table: Table, rows: Ints, blocks: list[Block]) -> None:
        self.table, self.rows, self.blocks = table, rows, blocks
        super().__init__(samples_of(table.specs, blocks, table.process))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class Ticket(int):
    """The first position of a batch whose rows have been read ahead.

    Accelerate runs torch's loop over our sampler and our dataset, and passes nothing from one to
    the other but positions. So the sampler makes the first of each batch a ticket, for which the
    dataset gets the rows. To any other code it is an ordinary integer.
    """

    #: From a table and the batch's positions to its samples; None if they are not those foreseen.
    redeem: Callable[[Table, list[int]], Samples | None]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)
