"""A loader's iterator."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np

from easyloader.loader.collation import Collation
from easyloader.loader.delivery import Delivery
from easyloader.loader.progress import Cursor
from easyloader.loader.schedules import Planned, Schedule
from easyloader.loader.slabs import Slabs
from easyloader.loader.workers import Workers
from easyloader.prefetch import TimedOut

_VERSION = attrgetter("_version")


class Loop:
    """Counts the batches that it delivers. What reads them can be reopened at any one."""

    def __init__(self, loader: Any, cursor: Cursor, collation: Collation, in_torch: bool) -> None:
        self._loader, self._cursor, self._collation = loader, cursor, collation
        self._table, self._in_torch = cursor.sampling.table, in_torch
        self._delivery = Delivery.of(loader.device, loader.pin_memory and not in_torch)
        self._batches: Iterator[Any] | None = None
        self._opened_at = 0
        #: Whether what was read ahead has become wrong.
        self._is_stale: Callable[[], bool] | None = None
        self._ended = False
        self._finishes = in_torch or collation.runs_user_code(self._table)
        early = cursor.head_start()
        self._head_start = None if early is None else self._read(early)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._cursor.sampling)

    def __next__(self) -> Any:
        batches, cursor = self._batches, self._cursor
        if batches is None or (self._is_stale is not None and self._is_stale()):
            batches = self._open()
        try:
            batch = next(batches)
        except StopIteration:
            self._end()
            raise
        except BaseException as error:
            if self._may_retry(error):
                return next(self)
            raise
        cursor.position += 1
        if self._needs_upkeep:
            return self._upkeep(batch)
        return batch

    def _open(self) -> Iterator[Any]:
        self._batches = None
        if self._ended:
            raise StopIteration
        self._schedule: Schedule = self._cursor.begin()
        self._opened_at = self._cursor.position
        self._needs_upkeep = self._finishes or self._schedule.follows_delivery
        batches, self._head_start = self._head_start, None
        if batches is None or (self._is_stale is not None and self._is_stale()):
            batches = self._read(self._schedule)
        self._batches = batches
        return batches

    def _read(self, schedule: Schedule) -> Iterator[Any]:
        return self._from_torch(schedule) if self._in_torch else self._from_slabs(schedule)

    def _from_slabs(self, schedule: Schedule) -> Iterator[Any]:
        loader, cursor, watched = self._loader, self._cursor, self._table.watched
        if watched and isinstance(schedule, Planned):
            versions = list(map(_VERSION, watched))
            self._is_stale = lambda: list(map(_VERSION, watched)) != versions
        if cursor.lookahead and not isinstance(schedule, Planned):
            schedule.indices(cursor.position + cursor.lookahead - 1)
        slabs = Slabs(
            self._table,
            schedule,
            self._collation,
            None if self._finishes else self._delivery,
            threads=loader.num_workers,
            lookahead=cursor.lookahead,
            timeout=loader.timeout,
        )
        return slabs.batches(cursor.position)

    def _from_torch(self, schedule: Schedule) -> Iterator[Any]:
        loader, cursor = self._loader, self._cursor
        # A later loop takes the persistent workers over; this one then carries on with its own.
        persistent = loader.persistent_workers and self._is_stale is None
        workers = loader._iterator if persistent else None
        if not isinstance(workers, Workers) or not workers.can_serve(self._table, self._collation):
            workers = Workers(loader, self._table, self._collation, persistent)
        if persistent:
            loader._iterator = workers
        workers.client = cursor
        self._is_stale = partial(_taken_over, workers, cursor)
        return workers.batches(schedule, cursor.position, cursor.worker_seeds)

    def _may_retry(self, error: BaseException) -> bool:
        """After a failure, decide whose batch it was, and leave the loop able to go on."""
        cursor = self._cursor
        if not self._in_torch:
            self._batches = None
        if not isinstance(error, Exception) or isinstance(error, TimedOut):
            return False
        # A slab fails as a whole. Slabs start from one batch, so reopening closes in on the fault.
        if (
            not self._in_torch
            and isinstance(self._schedule, Planned)
            and cursor.position > self._opened_at
        ):
            return True
        self._schedule.delivered(cursor.position, cursor.lookahead)
        cursor.position += 1  # As in torch, the next call goes on past the batch that failed.
        return False

    def _upkeep(self, batch: Any) -> Any:
        collation, number = self._collation, self._cursor.position - 1
        ids = None
        if collation.return_ids and self._in_torch:
            ids = collation.ids_of(self._table, self._schedule.rows(number))
            if not collation.batched and not np.ndim(self._schedule.indices(number)):
                ids = ids[0]
        self._schedule.delivered(number, self._cursor.lookahead)
        if not self._finishes:
            return batch
        if not self._in_torch:
            batch, ids = batch if collation.return_ids else (batch, None)
            batch = collation.finish(self._table, batch)
        if self._delivery is not None:
            batch = self._delivery(batch)
        return (batch, ids) if collation.return_ids else batch

    def _end(self) -> None:
        self._schedule.delivered(self._cursor.position, self._cursor.lookahead)
        self._batches = self._is_stale = None
        self._ended = self._cursor.left = True


def _taken_over(workers: Workers, cursor: Cursor) -> bool:
    return workers.client is not cursor
