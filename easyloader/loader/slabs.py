"""The batch loop: take many batches' rows at once, as a slab, and cut the batches out of it."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any

import torch

from easyloader.columns.base import Access, Block, Column, Kind
from easyloader.columns.composed import Stacked
from easyloader.columns.memory import Spares, aligned_copy
from easyloader.dataset.table import Table
from easyloader.dataset.tensors import TensorColumn
from easyloader.loader.collation import Collation
from easyloader.loader.cutting import as_tensor, cut_ids
from easyloader.loader.delivery import Delivery
from easyloader.loader.hints import Hints
from easyloader.loader.schedules import END, Planned, Schedule
from easyloader.order.grid import Ints
from easyloader.prefetch import Prefetcher

#: Batches are views of a piece this size: it stays in cache, and keeping a batch keeps little else.
_PIECE_BYTES, _PIECE_BATCHES = 3 << 20, 512
#: With many columns, enough of each to spread the cost of a take.
_PIECE_BYTES_A_TAKE, _MOST_PIECE_BYTES = 1 << 16, 1 << 24
#: Enough chunks to keep every core decoding.
_DECODED_SLAB_BYTES = 1 << 24
#: The first slab is one batch, so that it comes at once.
_GROWTH = 8
#: What a row costs in indices while its slab is read.
_INDEX_BYTES = 8
_READING_THREADS = 2
_DEFAULT_LEASE = 1 << 26


#: A range where the rows are consecutive.
Rows = Ints | range


def _takes(column: Column) -> int:
    return len(column.parts) if isinstance(column, Stacked) else 1


def _copy(block: Block) -> Block:
    return block.clone() if isinstance(block, torch.Tensor) else aligned_copy(block)


class Slabs:
    """One run through a schedule, in this process."""

    def __init__(
        self,
        table: Table,
        schedule: Schedule,
        collation: Collation,
        delivery: Delivery | None,
        *,
        threads: int,
        lookahead: int,
        timeout: float,
    ) -> None:
        self._table, self._schedule, self._collation = table, schedule, collation
        self._delivery, self._threads, self._timeout = delivery, threads, timeout
        self._lookahead, self._spares = lookahead, Spares()
        self._columns = [*collation.sources(table), *[table.ids] * collation.return_ids]
        self._field_count = len(self._columns) - collation.return_ids
        self._paces = [column.access for column in self._columns]
        #: The columns that threads read; the loop itself gathers the others, on every core.
        self._ahead = [at for at in range(len(self._columns)) if self._reads_ahead(at)]
        self._cutter = collation.cutter(table)
        #: The rows in a batch, or 0 if the sampler decides; and the batches in a piece.
        self._batch_size, self._piece = 0, 1
        if isinstance(schedule, Planned):
            self._batch_size = schedule.batch_size
            batch_bytes = sum(column.row_bytes for column in self._columns) * schedule.batch_size
            takes = sum(map(_takes, self._columns[: self._field_count]))
            piece_bytes = max(_PIECE_BYTES, min(_PIECE_BYTES_A_TAKE * takes, _MOST_PIECE_BYTES))
            self._piece = max(1, min(piece_bytes // batch_bytes, _PIECE_BATCHES))

    def _reads_ahead(self, at: int) -> bool:
        column, access = self._columns[at], self._paces[at]
        if any(isinstance(part, TensorColumn) and not part.tensor.is_cpu for part in column.walk()):
            return False
        # A thread that reads a mapping dies, with its process, if the loop truncates the file.
        asked = self._delivery is not None or (self._threads > 0 and access is Access.MEMORY)
        return access >= Access.READ or asked

    def batches(self, first: int) -> Iterator[Any]:
        return chain.from_iterable(self._pieces(first))

    def _pieces(self, first: int) -> Iterator[Iterator[Any]]:
        schedule = self._schedule
        with ExitStack() as stack:
            for resources in self._table.resources:
                resources.held.add(self._spares)
            largest, depth = self._piece, self._lookahead
            if isinstance(schedule, Planned):
                for resources in self._table.resources:
                    resources.budget.expect(schedule.length)
                if self._ahead:
                    largest, depth = self._sizes(schedule, stack)
            jobs = self._slab_rows(first, largest, self._hints(stack))
            if not self._ahead:
                for rows in jobs:
                    yield self._cut(rows, {}, delivered=False)
                return
            if depth and (schedule.count is None or first + 1 < schedule.count):
                threads = 1 if Access.DECODE in self._paces else self._threads or _READING_THREADS
                slabs = self._start(stack, threads).map(self._read, jobs, depth)
            else:
                slabs = ((rows, self._read(rows)) for rows in jobs)
            for rows, slab in slabs:
                yield from self._in_pieces(rows, *slab)
                del slab  # Its memory is the next slab's.

    def _in_pieces(
        self, rows: Rows, read: dict[int, Block], copied: Any
    ) -> Iterator[Iterator[Any]]:
        if self._delivery is not None:
            self._delivery.receive(list(read.values()), copied)
        step = self._piece * self._batch_size
        if not step or len(rows) <= step:
            sent = (at in read and self._is_numeric_field(at) for at in range(self._field_count))
            yield self._cut(rows, read, delivered=self._delivery is None or all(sent))
            return
        for start in range(0, len(rows), step):
            piece = {
                at: self._spares.serve(_copy, block[start : start + step])
                for at, block in read.items()
            }
            yield self._cut(rows[start : start + step], piece, delivered=False)

    def _start(self, stack: ExitStack, threads: int) -> Prefetcher:
        ahead = stack.enter_context(closing(Prefetcher(threads, self._timeout)))
        for resources in self._table.resources:
            resources.held.add(ahead)
        return ahead

    def _hints(self, stack: ExitStack) -> Hints | None:
        pairs = zip(self._columns, self._paces, strict=True)
        on_disk = [column for column, access in pairs if access in (Access.MAPPED, Access.READ)]
        if not on_disk or not isinstance(self._schedule, Planned):
            return None
        return Hints(on_disk, self._schedule.order, self._start(stack, 1))

    def _sizes(self, schedule: Planned, stack: ExitStack) -> tuple[int, int]:
        """The batches in the largest slab, and how many slabs to read ahead."""
        wide = self._would_thrash(schedule)
        leases = [stack.enter_context(one.budget.lease(wide)) for one in self._table.resources]
        lease = min(leases, default=_DEFAULT_LEASE)
        row_bytes = sum(self._columns[at].row_bytes for at in self._ahead) + _INDEX_BYTES
        if wide:  # One slab in use, one being read, and its working copies.
            return max(1, lease // 3 // ((row_bytes + 4 * _INDEX_BYTES) * schedule.batch_size)), 1
        batch_bytes = row_bytes * schedule.batch_size
        if Access.DECODE not in self._paces:
            depth = min(lease // (self._piece * batch_bytes), max(2, 2 * self._threads))
            return self._piece, max(1, depth)
        largest = max(1, min(_DECODED_SLAB_BYTES, lease // 4) // batch_bytes)
        return largest, max(1, lease // (largest * batch_bytes) - 2)

    def _would_thrash(self, schedule: Planned) -> bool:
        locality, table = schedule.locality, self._table
        if locality is None:
            return False
        for resources in table.resources:
            if resources.budget.thrashes(table.order, locality.run, locality.window):
                if locality.has_grains and not resources.has_suggested_auto:
                    resources.has_suggested_auto = True
                    warnings.warn(
                        "this data does not fit memory_budget once decoded, so this shuffle "
                        'decodes each chunk many times an epoch; grain_size="auto" would be faster',
                        stacklevel=5,
                    )
                return True
        return False

    def _slab_rows(self, first: int, largest: int, hints: Hints | None) -> Iterator[Rows]:
        schedule, count = self._schedule, 1
        while (rows := schedule.slab(first, count)) is not END:
            if hints is not None and isinstance(schedule, Planned):
                hints.reach(first * schedule.batch_size)
            yield rows
            first += count
            count = min(count * _GROWTH, largest) if self._ahead else largest

    def _take(self, at: int, rows: Rows) -> Block:
        if isinstance(rows, range):
            return self._spares.serve(self._columns[at].between, rows.start, rows.stop)
        return self._spares.serve(self._columns[at].take, rows)

    def _read(self, rows: Rows) -> tuple[dict[int, Block], Any]:
        blocks = {at: self._take(at, rows) for at in filter(self._is_slow, self._ahead)}
        if self._delivery is None:
            return blocks, None
        numeric = [at for at in blocks if self._is_numeric_field(at)]
        sent, copied = self._delivery.send({at: as_tensor(blocks[at]) for at in numeric})
        return blocks | sent, copied

    def _is_slow(self, at: int) -> bool:
        """A column that has by now been decoded whole is gathered faster by the loop itself."""
        was_decoding = self._paces[at] is Access.DECODE and self._delivery is None
        return not was_decoding or self._columns[at].access is Access.DECODE

    def _is_numeric_field(self, at: int) -> bool:
        return at < self._field_count and self._columns[at].spec.kind is Kind.NUMBERS

    def _cut(self, rows: Rows, read: dict[int, Block], delivered: bool) -> Iterator[Any]:
        """The batches of a slab that is no larger than a piece."""
        size = self._batch_size or max(len(rows), 1)
        blocks = [
            read[at] if at in read else self._take(at, rows) for at in range(len(self._columns))
        ]
        batches = self._cutter(blocks[: self._field_count], size)
        if self._delivery is not None and not delivered:
            batches = map(self._delivery, batches)
        if self._collation.return_ids:
            return zip(
                batches, cut_ids(blocks[-1], size, self._collation.output == "numpy"), strict=True
            )
        return batches
