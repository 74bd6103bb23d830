"""Reading an epoch's rows, once, in this process.

Rows are taken from the epoch a *slab* of batches at a time, and each column is read in one of three
ways, by what a read of it costs:

- Memory is gathered for each batch as that is asked for, so that edits to it show as under torch.
- A mapped file is read a small slab at a time on the loop's thread.
- Anything slower is read in large slabs by a thread that runs ahead of the loop. That spreads the
  cost of each chunk over many batches, and the pool's other threads share the decoding.

Batches are then cut from the slab, unless it holds just one. Slabs grow from one batch, so that the
first comes at once. A slab fails as a whole, so after a failure they start from one again, which
closes in on the batch that is at fault.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from easyloader.columns.base import Access, Block, Column
from easyloader.columns.fields import sharing_reads
from easyloader.loader.epoch import END, Epoch, Planned
from easyloader.loader.ordering import Ordering
from easyloader.loader.stages.advice import Advice
from easyloader.loader.stages.cut import Cutter
from easyloader.order.grid import Ints
from easyloader.prefetch import Prefetcher, TimedOut
from easyloader.storage.cache import ChunkCache
from easyloader.storage.cached import Cached, private_caches
from easyloader.storage.ledger import DEFAULT_BUDGET, Pattern
from easyloader.threads import Pool, usable_cores
from easyloader.tuning import LARGE_BATCH_BYTES, MAPPED_SLAB_BYTES, SLAB_BYTES_A_CORE

#: Takes an iterator of blocks for each column, and gives the items that the loop is to get.
Assemble = Callable[[list[Iterator[Block]]], Iterable[Any]]

#: Each slab has this many times the batches of the one before, until it reaches its full size.
_GROWTH = 8
#: If all columns are in memory, a slab is only a list of this many row numbers.
_LISTED_ROWS = 1 << 15
#: What a row costs in indices while its slab is read.
_INDEX_BYTES = 8


@dataclass
class Failed:
    """Stands in for a batch that could not be read."""

    error: Exception

    def throw(self) -> NoReturn:
        try:
            raise self.error
        finally:
            del self.error  # Else it and the frames in its traceback would keep each other.


class _Slab(NamedTuple):
    rows: Ints
    #: The memory for the columns that are read ahead, by their positions among the columns.
    blocks: dict[int, Block]


def _is_from_cache(column: Column) -> bool:
    """Whether a column reads a cache. The user cannot edit that, so it can be read in slabs."""
    return any(isinstance(part, Cached) for part in column.walk())


def _side_by_side(batches: list[Iterator[Block]]) -> Iterable[Any]:
    return zip(*batches, strict=True)


class Reader:
    """Gives the blocks of an epoch's batches."""

    def __init__(
        self,
        epoch: Epoch,
        ordering: Ordering | None,
        columns: Sequence[Column],
        *,
        recover: Callable[[int, Exception], Any] = lambda number, error: Failed(error),
        pinned: bool = False,
        lookahead: int = 0,
        timeout: float = 0,
    ) -> None:
        self._epoch, self._ordering, self._columns = epoch, ordering, columns
        self._pinned, self._lookahead, self._timeout = pinned, lookahead, timeout
        self._recover = recover
        #: Held, so that its threads last from one read to the next.
        self._pool: Pool | None = None
        self._caches: dict[Column, ChunkCache] = {}

    def batches(self, first: int, assemble: Assemble = _side_by_side) -> Iterator[Any]:
        """The batches from number ``first`` on. One that fails is passed to ``recover``."""
        number, epoch = first, self._epoch
        while not isinstance(epoch, Planned) or first < epoch.count:
            with ExitStack() as stack:
                try:
                    for batches in self._run(stack, first):
                        for batch in assemble(batches):
                            yield batch
                            number += 1
                    return
                except TimedOut:
                    raise
                except Exception as error:
                    stack.close()
                    if number == first:
                        yield self._recover(number, error)
                        number += 1
            first = number

    def _run(self, stack: ExitStack, first: int) -> Iterator[list[Iterator[Block]]]:
        """Read until the epoch ends or a slab fails, giving each column's batches of each slab.

        The threads, buffers and leases that this takes are closed with ``stack``.
        """
        self._pool = Pool.shared()
        self._hold(stack, self)
        self._sort_columns()
        largest, depth = self._sizes(stack)
        self._cutters = [
            self._hold(stack, Cutter(column, self._pinned, depth if at in self._ahead else 0))
            for at, column in enumerate(self._columns)
        ]
        slabs = self._slabs(first, largest, self._advice(stack))
        count = self._epoch.count
        if self._ahead and depth and (count is None or first + 1 < count or self._timeout):
            prefetcher = self._hold(stack, Prefetcher(1, self._timeout))
            slabs = (slab for slab, _ in prefetcher.map(self._fill, slabs, depth))
        else:
            slabs = map(self._fill, slabs)
        for slab in slabs:
            if self._inline:
                slab.blocks.update(self._fill(self._allocate(slab.rows, self._inline)).blocks)
            yield from self._cut(slab)
            del slab  # So that the next slab can reuse its memory.

    def close(self) -> None:
        self._pool = None

    def _hold(self, stack: ExitStack, thing: Any) -> Any:
        """Have something closed when the run ends, or sooner if the dataset is closed."""
        for resources in self._epoch.table.resources:
            resources.held.add(thing)
        return stack.enter_context(closing(thing))

    def _sort_columns(self) -> None:
        """Decide which columns are read in slabs: ``_ahead`` of the loop, or ``_inline`` on it."""
        self._ahead: list[int] = []
        self._inline: list[int] = []
        self._accesses = [column.access for column in self._columns]
        for at, (column, access) in enumerate(zip(self._columns, self._accesses, strict=True)):
            is_large = column.row_bytes * (self._epoch.batch_size or 0) >= LARGE_BATCH_BYTES
            if column.is_volatile:
                if access is Access.DECODE:
                    self._inline.append(at)
            elif access > Access.MAPPED or (
                access is Access.MEMORY and is_large and self._lookahead
            ):
                self._ahead.append(at)
            elif not is_large and (access is Access.MAPPED or _is_from_cache(column)):
                self._inline.append(at)

    def _sizes(self, stack: ExitStack) -> tuple[int, int]:
        """The batches in the largest slab, and how many slabs to read ahead."""
        size = self._epoch.batch_size
        if size is None:
            return 1, self._lookahead
        in_slabs = sum(self._columns[at].row_bytes for at in (*self._ahead, *self._inline))
        batch_bytes = (in_slabs + _INDEX_BYTES) * size
        if not self._ahead:
            # Each column's read has a fixed cost, so a slab of many columns has to be larger.
            reads = sum(len(self._columns[at].parts) or 1 for at in self._inline)
            slab_bytes = MAPPED_SLAB_BYTES * min(1 + reads // 16, 16)
            return max(1, slab_bytes // batch_bytes if in_slabs else _LISTED_ROWS // size), 0
        thrashes, room = self._lease(stack)
        if thrashes:  # One slab in use, one being read, and its working copies.
            return max(1, room // 3 // (batch_bytes + 4 * _INDEX_BYTES * size)), 1
        if Access.DECODE not in self._accesses:
            largest = (
                max(1, MAPPED_SLAB_BYTES // batch_bytes) if batch_bytes < LARGE_BATCH_BYTES else 1
            )
            return largest, max(1, min(room // (largest * batch_bytes), max(4, self._lookahead)))
        largest = max(1, min(SLAB_BYTES_A_CORE * usable_cores(), room // 4) // batch_bytes)
        return largest, max(1, room // (largest * batch_bytes) - 2)

    def _lease(self, stack: ExitStack) -> tuple[bool, int]:
        """Whether the order would thrash a cache, and the bytes that may be read ahead."""
        table, ordering = self._epoch.table, self._ordering
        locality = None if ordering is None else ordering.locality()
        ledgers = [resources.ledger for resources in table.resources]
        pattern = Pattern.IN_ORDER if locality is None else Pattern.MIXING
        if ordering is not None and locality is not None and not ordering.mixes_within_budget:
            for ledger in ledgers:
                if ledger.fit.thrashes(table.order, *locality):
                    pattern = Pattern.THRASHING
                    if ordering.could_use_grains:
                        ledger.warn_of_thrashing()
        leases = [stack.enter_context(ledger.lease(pattern)) for ledger in ledgers]
        self._caches = {column: cache for one in leases for column, cache in one.caches.items()}
        stack.callback(self._caches.clear)
        room = min((lease.read_ahead for lease in leases), default=DEFAULT_BUDGET // 8)
        return pattern is Pattern.THRASHING, room

    def _advice(self, stack: ExitStack) -> Advice | None:
        pairs = zip(self._columns, self._accesses, strict=True)
        on_disk = [column for column, access in pairs if access in (Access.MAPPED, Access.READ)]
        if not on_disk or not isinstance(self._epoch, Planned):
            return None
        return Advice(on_disk, self._epoch.source_rows, self._hold(stack, Prefetcher(1)))

    def _slabs(self, first: int, largest: int, advice: Advice | None) -> Iterator[_Slab]:
        epoch, count = self._epoch, 1 if self._ahead or self._inline or advice else largest
        while (rows := epoch.rows(first, count)) is not END:
            if advice is not None and isinstance(epoch, Planned):
                advice.reach(epoch.start_of(first))
            yield self._allocate(rows, self._ahead)
            first, count = first + count, min(count * _GROWTH, largest)

    def _is_one_batch(self, rows: Ints) -> bool:
        return len(rows) <= (self._epoch.batch_size or len(rows))

    def _allocate(self, rows: Ints, places: list[int]) -> _Slab:
        for_slab = not self._is_one_batch(rows)
        allocators = {
            at: self._cutters[at].allocator(len(rows), for_slab=for_slab) for at in places
        }
        return _Slab(rows, {at: empty() for at, empty in allocators.items()})

    def _fill(self, slab: _Slab) -> _Slab:
        if slab.blocks:
            token = private_caches.set(self._caches)
            try:
                with sharing_reads():
                    for at, block in slab.blocks.items():
                        self._columns[at].fill(slab.rows, block)
            finally:
                private_caches.reset(token)
        return slab

    def _cut(self, slab: _Slab) -> Iterator[list[Iterator[Block]]]:
        """Each column's whole batches, and then its short one if the epoch ends in that."""
        rows, blocks = slab
        size, is_one = self._epoch.batch_size or len(rows), self._is_one_batch(rows)
        whole = len(rows) - len(rows) % size
        for start, stop, each in (0, whole, size), (whole, len(rows), len(rows) - whole):
            if start < stop:
                yield [
                    cutter.gathered(rows[start:stop].reshape(-1, each))
                    if at not in blocks
                    else iter([blocks.pop(at)])
                    if is_one
                    else cutter.copied(blocks[at], start, stop, each)
                    for at, cutter in enumerate(self._cutters)
                ]
