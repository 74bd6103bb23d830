"""A loader's iterator, which joins the stages together and counts the batches that it delivers.

The stages give an item for each batch. Where no code of the user's runs, or workers have run it,
that is the batch itself. Otherwise it is the batch's blocks, or its samples if the dataset had to
be indexed, and the user's code runs here, when the batch is asked for.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, takewhile
from typing import Any, Self

import numpy as np

from easyloader.compat.torch_private import keep_workers, kept_workers
from easyloader.dataset.table import Table
from easyloader.loader.cursor import Cursor
from easyloader.loader.epoch import END, Epoch, NotRows
from easyloader.loader.stages.collate import Collation, Fetched, fetch
from easyloader.loader.stages.deliver import Delivery
from easyloader.loader.stages.read import Failed, Reader
from easyloader.loader.stages.workers import Workers
from easyloader.prefetch import TimedOut

#: After so many changes within an epoch, a dataset is indexed row by row and not sliced again.
_MOST_CHANGES = 4


class Loop:
    """One pass over a loader.

    The stages can be started at any batch. After an error, Ctrl-C or a change to the dataset, the
    loop drops them and starts new ones where it had got to.
    """

    def __init__(self, loader: Any, cursor: Cursor, collation: Collation) -> None:
        self._loader, self._history = loader, loader._history
        self._cursor, self._place, self._collation = cursor, cursor.place, collation
        self._table = cursor.sampling.table
        self._delivery = Delivery.of(loader._options.device, loader.pin_memory)
        self._items: Iterator[Any] | None = None
        #: If one of these is false, the stages have to be opened again.
        self._guards: tuple[Callable[[], bool], ...] = ()
        #: Whether the reader gives whole batches, as it does if no code of the user's runs.
        self._assembles = False
        #: Whether those batches can also skip ``_finish``.
        self._is_ready = False
        self._has_ended = self._has_workers = self._has_had_workers = False
        self._changes = 0
        self._history.add(self, cursor)
        early = cursor.head_start()
        self._head_start = None if early is None else self._stages(early)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._cursor.sampling)

    def __next__(self) -> Any:
        items = self._items
        for guard in self._guards:
            if not guard():
                items = self._head_start = None
        if items is None:
            items = self._open()
        self._history.latest = self._cursor
        try:
            item = next(items)
        except StopIteration:
            self._end()
            raise
        except BaseException as error:
            self._go_on_after(error)
            raise
        if self._is_ready and type(item) not in (Failed, Fetched):
            self._place.position += 1
            return item
        return self._finish(item)

    def _open(self) -> Iterator[Any]:
        self._items = None
        if self._has_ended:
            raise StopIteration
        self._epoch = epoch = self._cursor.begin()
        if not self._cursor.lookahead and not all(guard() for guard in self._table.guards):
            self._table = epoch.table = self._changed_table()
        items, self._head_start = self._head_start, None
        self._items = items or self._stages(epoch)
        self._is_ready = self._assembles and not (epoch.follows_delivery or self._delivery)
        return self._items

    def _changed_table(self) -> Table:
        """The table of a dataset that has changed. As in torch, the positions drawn still apply."""
        table: Table = self._loader._table(self._epoch.example)
        self._changes += 1
        if len(table.order) != len(self._table.order) or self._changes > _MOST_CHANGES:
            return self._table.unsliced("the dataset changed during the loop")
        return table

    def _stages(self, epoch: Epoch) -> Iterator[Any]:
        cursor, collation, loader = self._cursor, self._collation, self._loader
        if self._table is cursor.sampling.table and self._table.guards and len(epoch.example):
            self._table = epoch.table = loader._table(epoch.example)
        table, first, lookahead = self._table, self._place.position, cursor.lookahead
        has_code = not table.is_sliced or collation.runs_user_code(table) or loader.worker_init_fn
        self._has_workers = loader.num_workers > 0 and bool(has_code)
        self._guards = () if lookahead else table.guards
        epoch.delivered(first - 1, lookahead)
        if not table.is_sliced:
            self._assembles = False
            indices = takewhile(lambda one: one is not END, map(epoch.indices, count(first)))
            if self._has_workers:
                return self._through_workers(epoch, indices)
            return map(partial(fetch, loader.dataset, collation.batched), indices)
        self._assembles = not self._has_workers and not collation.runs_user_code(table)
        reader = partial(
            Reader,
            epoch,
            cursor.ordering,
            recover=partial(_recover, loader.dataset, epoch),
            lookahead=lookahead,
            timeout=loader.timeout,
        )
        if self._assembles:
            columns, assemble = collation.assembly(table, self._delivery)
            return reader(columns, pinned=self._pins).batches(first, assemble)
        blocks = reader(collation.sources(table)).batches(first)
        return self._through_workers(epoch, blocks) if self._has_workers else blocks

    @property
    def _pins(self) -> bool:
        return self._delivery is not None and self._delivery.pins

    def _through_workers(self, epoch: Epoch, items: Iterator[Any]) -> Iterator[Any]:
        loader, cursor, table = self._loader, self._cursor, self._table
        # A later loop takes the persistent workers over; this one then carries on with its own.
        persistent = loader.persistent_workers and not self._has_had_workers
        workers = kept_workers(loader) if persistent else None
        if not isinstance(workers, Workers) or not workers.can_serve(table, self._collation):
            size = epoch.batch_size or 0
            workers = Workers(loader, table, self._collation, size, persistent, self._pins)
        if persistent:
            keep_workers(loader, workers)
        self._has_had_workers, workers.client = True, cursor
        self._guards = (partial(workers.works_for, cursor),)
        return workers.batches(items, cursor.worker_seeds)

    def _go_on_after(self, error: BaseException) -> None:
        """As in torch, the next call goes on past a batch that failed."""
        if isinstance(error, Exception) and not isinstance(error, TimedOut):
            self._pass_batch()
            if self._has_workers:
                return
        self._items = None

    def _pass_batch(self) -> None:
        self._epoch.delivered(self._place.position, self._cursor.lookahead)
        self._place.position += 1

    def _finish(self, item: Any) -> Any:
        """Run the user's code on an item, deliver the batch, and add its IDs."""
        collation, ids = self._collation, None
        is_batch = self._has_workers or (self._assembles and type(item) is not Fetched)
        try:
            if type(item) is Failed:
                item.throw()
            if collation.return_ids:
                item, ids = item if is_batch and self._assembles else (item, self._ids())
        finally:
            self._pass_batch()
        if not is_batch:
            item = collation.of_item(collation.layout(self._table), item)
        if self._delivery is not None:
            item = self._delivery(item)
        return (item, ids) if collation.return_ids else item

    def _ids(self) -> Any:
        epoch, number = self._epoch, self._place.position
        ids = self._collation.ids_of(self._table, epoch.rows_indexed(number))
        is_one = not self._collation.batched and not np.ndim(epoch.indices(number))
        return ids[0] if is_one else ids

    def _end(self) -> None:
        self._epoch.delivered(self._place.position, self._cursor.lookahead)
        self._items, self._guards = None, ()
        self._has_ended = self._place.is_over = True


def _recover(dataset: Any, epoch: Epoch, number: int, error: Exception) -> Fetched | Failed:
    """What to give for a batch whose read failed.

    If the dataset has code of its own, or the indices are not plain positions, the dataset itself
    is indexed. It then gives the samples, or raises the error, that it would under torch.
    """
    if not epoch.table.has_own_code and not isinstance(error, NotRows):
        return Failed(error)
    try:
        return fetch(dataset, True, epoch.indices(number))
    except Exception as own_error:
        own_error.__context__ = None  # The user gets their own traceback.
        return Failed(own_error)
