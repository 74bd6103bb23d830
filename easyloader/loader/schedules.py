"""Which rows each batch of one epoch holds: known ahead, or drawn a batch at a time."""

import warnings
import zlib
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from easyloader.dataset.indexing import positions_of
from easyloader.dataset.table import Table
from easyloader.order.grid import Ints
from easyloader.order.orders import Order, Whole

#: What a schedule gives for a batch past its last.
END = object()
#: An endless sampler must not fill the memory with the record of its rows.
_LONGEST_UNSIZED_LOG = 1 << 24


@dataclass(frozen=True)
class Locality:
    """How an order jumps about: in runs of rows, mixed within a window or not at all."""

    run: int
    window: int | None = None
    #: Whether ``grain_size="auto"`` would have a say in it.
    has_grains: bool = False


class Planned:
    """An order cut into equal batches: of source rows, or of positions if torch is to read them."""

    def __init__(
        self,
        table: Table,
        order: Order,
        batch_size: int,
        drop_last: bool,
        locality: Locality | None,
        last_draw: Callable[[], Any] | None,
    ) -> None:
        self.order, self.batch_size, self.locality = order, batch_size, locality
        self._table = table
        self.length = len(order) - (len(order) % batch_size if drop_last else 0)
        self.count = -(-self.length // batch_size)
        self.last_draw = last_draw

    def asked_for(self, count: int, *, already: bool = False) -> None:
        """Make the sampler's last draw if asking it for this many batches would exhaust it."""
        if self.last_draw is not None and count > len(self.order) // self.batch_size:
            last_draw, self.last_draw = self.last_draw, None
            if not already:
                last_draw()

    def _between(self, first: int, count: int) -> Ints:
        start = first * self.batch_size
        return self.order.between(start, min(start + count * self.batch_size, self.length))

    def rows(self, first: int, count: int = 1) -> Any:
        if first >= self.count:
            return END
        listed = self._between(first, count)
        return self._table.order.at(listed) if self._table.fields is None else listed

    def slab(self, first: int, count: int) -> Any:
        """As ``rows``, but a range if they are the source's own."""
        if first >= self.count or not isinstance(self.order, Whole):
            return self.rows(first, count)
        return range(self.length)[first * self.batch_size : (first + count) * self.batch_size]

    def indices(self, number: int) -> Any:
        self.asked_for(number + 1)
        return self._between(number, 1).tolist() if number < self.count else END

    def all_rows(self) -> Ints:
        return self.rows(0, self.count) if self.count else np.empty(0, np.int64)

    def delivered(self, number: int, lookahead: int) -> None:
        self.asked_for(number + 1 + lookahead)

    @property
    def follows_delivery(self) -> bool:
        return self.last_draw is not None


class Streamed:
    """Whatever a sampler yields, asked for no sooner than torch would ask."""

    follows_delivery = True

    def __init__(
        self, table: Table, items: Iterator[Any], batched: bool, count: int | None
    ) -> None:
        self._table, self._items, self._batched, self.count = table, items, batched, count
        self._waiting: dict[int, Any] = {}
        self._drawn = 0
        self._log: array[int] | None = array("q")

    def indices(self, number: int) -> Any:
        while self._drawn <= number:
            item: Any = next(self._items, END)
            if item is END:
                return END
            if self._batched:  # A copy, since some samplers fill one list again and again.
                item = item.tolist() if hasattr(item, "tolist") else list(item)
            self._waiting[self._drawn] = item
            self._drawn += 1
            self._remember(item)
        return self._waiting[number]

    def _remember(self, item: Any) -> None:
        if self._log is not None:
            try:
                self._log.extend(item if self._batched or np.ndim(item) else [item])
            except (TypeError, OverflowError, ValueError):
                self._log = None
            if self.count is None and len(self._log or ()) > _LONGEST_UNSIZED_LOG:
                self._log = None

    def _rows_at(self, indices: Any) -> Ints:
        order = self._table.order
        return order.at(positions_of(indices, len(order)).ravel())

    def rows(self, first: int, count: int = 1) -> Any:
        indices = self.indices(first)
        return END if indices is END else self._rows_at(indices)

    slab = rows

    def all_rows(self) -> Ints:
        if self._log is None:
            raise AttributeError(
                "the sampler's rows are not recorded: they are endless or not integers"
            )
        return self._rows_at(self._log)

    def delivered(self, number: int, lookahead: int = 0) -> None:
        self._waiting.pop(number, None)

    def start_at(self, position: int) -> None:
        """Pass over earlier batches, or else draw the first, at which samplers shuffle."""
        for number in range(max(position, 1)):
            if self.indices(number) is END:
                break
            if number < position:
                self.delivered(number)

    def checksum(self, delivered: int) -> int | None:
        """Of the positions in the batches delivered so far."""
        if self._log is None or not self._batched:
            return None
        ahead = sum(len(item) for number, item in self._waiting.items() if number >= delivered)
        return zlib.crc32(self._log[: len(self._log) - ahead])

    def verify(self, delivered: int, checksum: int | None) -> None:
        if checksum != self.checksum(delivered):
            warnings.warn(
                "the sampler did not repeat the batches that came before the saved state, so this "
                "epoch may repeat or miss rows; seed it, or have it draw from torch's generator",
                stacklevel=2,
            )


Schedule = Planned | Streamed
