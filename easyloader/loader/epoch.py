"""Which rows make each batch of one epoch.

An :class:`Epoch` numbers its batches, and gives for any number the indices that torch would hand
to the dataset, or the source rows that those stand for. Our own orders and torch's samplers are
known ahead, so many batches can be had at once. Any other sampler is asked a batch at a time, and
no sooner than torch would ask it.
"""

import warnings
import zlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from easyloader.compat.torch_datasets import index_type_of, positions_in
from easyloader.dataset.indexing import positions_of
from easyloader.dataset.table import Table
from easyloader.order.grid import Ints
from easyloader.order.orders import Order, Through, Whole

#: What an epoch gives for a batch past its last.
END: Any = object()
#: An endless sampler must not fill the memory with the record of its rows.
_LONGEST_UNSIZED_LOG = 1 << 24


class NotRows(Exception):
    """A batch's indices are not plain positions, so only the dataset itself can take them."""


class Epoch(ABC):
    """The numbered batches of one loop over a table."""

    table: Table
    #: The number after that of the last batch, if that is known.
    count: int | None
    #: The rows in each batch but the last; None if they are not known ahead.
    batch_size: int | None = None
    #: Whether the loop has to call ``delivered`` after every batch.
    follows_delivery: bool = True
    #: A batch of indices, if they are not ints. A dataset's own code may depend on their type.
    example: Any = ()

    @abstractmethod
    def indices(self, number: int) -> Any:
        """What torch would index the dataset with for a batch, or ``END``."""

    @abstractmethod
    def rows(self, first: int, count: int = 1) -> Ints:
        """The source rows of ``count`` batches, or ``END``. A streamed epoch gives one batch."""

    def rows_indexed(self, number: int) -> Ints:
        """The source rows of a batch, whatever kind of index selects them."""
        return self.rows(number)

    @abstractmethod
    def all_rows(self) -> Ints:
        """The source rows of all the batches that are known."""

    @abstractmethod
    def delivered(self, number: int, lookahead: int) -> None:
        """Note that a batch was delivered, by when torch would have drawn ``lookahead`` more."""


class Planned(Epoch):
    """An order that is known ahead, cut into equal batches.

    Args:
        in_positions: Whether the order lists positions in the table, and not source rows.
        first: The number of the first batch, which is above 0 in a resumed epoch.
        start: The position in the order at which that batch starts.
        last_draw: The draw that torch's sampler would make as it runs out, if any.
    """

    batch_size: int

    def __init__(
        self,
        table: Table,
        order: Order,
        batch_size: int | None,
        drop_last: bool = False,
        *,
        in_positions: bool = False,
        first: int = 0,
        start: int = 0,
        last_draw: Callable[[], Any] | None = None,
    ) -> None:
        self.table, self._order, self._in_positions = table, order, in_positions
        self._batched, self.batch_size = batch_size is not None, batch_size or 1
        self._origin = start - first * self.batch_size
        whole, rest = divmod(max(len(order) - start, 0), self.batch_size)
        self._whole_count = (len(order) - self._origin) // self.batch_size
        self.count: int = first + whole + bool(rest and not drop_last)
        self._length = min(self.start_of(self.count), len(order))
        self._last_draw = last_draw
        self.follows_delivery = last_draw is not None

    def start_of(self, number: int) -> int:
        """The position in the order at which a batch starts."""
        return self._origin + number * self.batch_size

    @property
    def source_rows(self) -> Order:
        if not self._in_positions or isinstance(self.table.order, Whole):
            return self._order
        return Through(self.table.order, self._order)

    def asked_for(self, count: int, *, already: bool = False) -> None:
        """Make the sampler's last draw if asking it for this many batches would exhaust it.

        With ``already``, the run that saved the state has made that draw, so it is skipped.
        """
        if self._last_draw is not None and count > self._whole_count:
            last_draw, self._last_draw = self._last_draw, None
            if not already:
                last_draw()

    def _between(self, order: Order, first: int, count: int) -> Ints:
        return order.between(self.start_of(first), min(self.start_of(first + count), self._length))

    def indices(self, number: int) -> Any:
        self.asked_for(number + 1)
        if number >= self.count:
            return END
        positions = self._between(self._order, number, 1).tolist()
        return positions if self._batched else positions[0]

    def rows(self, first: int, count: int = 1) -> Ints:
        return self._between(self.source_rows, first, count) if first < self.count else END

    def all_rows(self) -> Ints:
        return self.source_rows.between(0, self._length)

    def delivered(self, number: int, lookahead: int) -> None:
        self.asked_for(number + 1 + lookahead)


@dataclass
class _Raised:
    """Stands for a batch at which the sampler raised, however early it was asked."""

    error: Exception


def _own_copy(indices: Any) -> Any:
    """A batch's indices, safe to keep: some samplers reuse one list, or yield iterators."""
    if isinstance(indices, torch.Tensor):
        return indices.clone()
    if type(indices) in (list, np.ndarray):
        return indices.copy()
    return list(indices) if isinstance(indices, Iterator) else indices


class Streamed(Epoch):
    """The batches of any sampler, drawn one at a time and logged for ``loader.ids``."""

    def __init__(
        self, table: Table, items: Iterator[Any], batched: bool, count: int | None
    ) -> None:
        self.table, self._items, self._batched, self.count = table, items, batched, count
        #: The batches drawn but not delivered, and the length of the log before each.
        self._waiting: dict[int, tuple[Any, int]] = {}
        self._drawn = 0
        self._log: array[int] | None = array("q")

    def _draw_to(self, number: int) -> None:
        while self._drawn <= number:
            try:
                item = next(self._items, END)
            except Exception as error:
                item = _Raised(error)
            if item is END:
                return
            item = _own_copy(item) if self._batched else item
            self._waiting[self._drawn] = item, len(self._log or ())
            self._drawn += 1
            if type(item) is not _Raised:
                self._remember(item)

    def indices(self, number: int) -> Any:
        self._draw_to(number)
        item, _ = self._waiting.get(number, (END, 0))
        if type(item) is _Raised:
            raise item.error
        return item

    def _remember(self, item: Any) -> None:
        if self._log is not None:
            try:
                item = item.tolist() if hasattr(item, "tolist") else item
                self._log.extend(item if self._batched or np.ndim(item) else [item])
            except (TypeError, OverflowError, ValueError):
                self._log = None
            if self.count is None and len(self._log or ()) > _LONGEST_UNSIZED_LOG:
                self._log = None

    def rows(self, first: int, count: int = 1) -> Ints:
        indices, order = self.indices(first), self.table.order
        if indices is END:
            return END
        positions = positions_in(indices, len(order))
        if positions is None or not len(positions):
            raise NotRows
        if self.table.has_own_code and index_type_of(indices) is not index_type_of(self.example):
            raise NotRows
        return order.at(positions)

    def _rows_at(self, indices: Any) -> Ints:
        order = self.table.order
        return order.at(positions_of(indices, len(order)).ravel())

    def rows_indexed(self, number: int) -> Ints:
        return self._rows_at(self.indices(number))

    def all_rows(self) -> Ints:
        if self._log is None:
            raise AttributeError(
                "the sampler's rows are not recorded: they are endless or not integers"
            )
        return self._rows_at(self._log)

    def delivered(self, number: int, lookahead: int) -> None:
        if lookahead:
            self._draw_to(number + lookahead)
        self._waiting.pop(number, None)

    def start_at(self, position: int) -> None:
        """Skip the batches before this one.

        The first batch is drawn even at position 0, since that is when samplers shuffle.
        """
        for number in range(max(position, 1)):
            self._draw_to(number)
            if self._drawn <= number:
                break
            if not number and index_type_of(first := self._waiting[0][0]) not in (int, None):
                self.example = first
            if number < position:
                self.delivered(number, 0)

    def checksum(self, delivered: int) -> int | None:
        """A checksum of the positions in the first ``delivered`` batches, if they are logged."""
        if self._log is None or not self._batched:
            return None
        _, length = self._waiting.get(delivered, (None, len(self._log)))
        return zlib.crc32(self._log[:length])

    def verify(self, delivered: int, checksum: int | None) -> None:
        """Warn if the batches that a resume skipped are not those that the saved run gave."""
        if checksum != self.checksum(delivered):
            warnings.warn(
                "the sampler did not repeat the batches that came before the saved state, so this "
                "epoch may repeat or miss rows; seed it, or have it draw from torch's generator",
                stacklevel=2,
            )
