"""The cache of decoded chunks.

The unit that is loaded and evicted is an *entry*, which is usually one chunk. Where chunks cut
across rows and whole rows are read, it is a band of chunks that were put together, or a part of it.

Entries lie in the *slots* of one array, so that rows from any of them come out in one gather. With
room for all, each entry has its own place, and the array ends up as the whole column. Otherwise a
new entry replaces the oldest, which suits an epoch that visits each chunk in one window.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from easyloader.columns.base import Array
from easyloader.order.grid import Grid, Ints, distinct, expand

#: What the cache spends on keeping track of an entry.
BOOKKEEPING_BYTES = 24
#: A cache may exceed its room by this much, where keeping within it would cost time.
NEGLIGIBLE_BYTES = 1 << 24

#: ``decode(starts, stops, out, targets)`` decodes each run of rows into ``out`` at its target.
Decode = Callable[[Ints, Ints, Array, Ints], None]


@dataclass(frozen=True, eq=False)
class Entries:
    """How the rows of an array fall into entries."""

    grid: Grid
    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]
    row_bytes: int

    @property
    def entry_bytes(self) -> int:
        return self.grid.size * self.row_bytes + BOOKKEEPING_BYTES


def _object_bytes(values: Array) -> int:
    """The memory of the Python objects in a block."""
    if values.dtype.names:
        return sum(_object_bytes(values[name]) for name in values.dtype.names)
    if not values.dtype.hasobject:
        return 0
    items = values.ravel().tolist()
    if items and type(items[0]) is bytes:
        return sum(map(len, items)) + sys.getsizeof(b"") * len(items)
    views = items and isinstance(items[0], np.ndarray) and not items[0].flags.owndata
    return sum(map(sys.getsizeof, items)) + (sum(item.nbytes for item in items) if views else 0)


def measured_row_bytes(values: Array) -> int:
    return max(1, (values.nbytes + _object_bytes(values)) // max(len(values), 1))


class Slots:
    """The array that holds entries, and the record of which it holds."""

    def __init__(self, entries: Entries, count: int) -> None:
        grid = entries.grid
        self.entries, self.count, self.holds_all = entries, count, count >= len(grid)
        length = grid.first_rows[-1] if self.holds_all else count * grid.size
        self.values = np.empty((length, *entries.row_shape), entries.dtype)
        self.loaded = np.zeros(len(grid), bool)
        #: What to add to a row of each entry to find it in ``values``.
        self._shifts = np.zeros(0 if self.holds_all else len(grid), np.int64)
        self._owners = np.full(0 if self.holds_all else count, -1)
        self._oldest = 0
        #: The rows loaded so far and, where they hold objects, the memory that they took.
        self.rows_loaded = self.bytes_loaded = 0

    @property
    def is_complete(self) -> bool:
        return self.holds_all and self.rows_loaded == len(self.values)

    def places(self, rows: Ints, entries: Ints) -> Ints:
        """Where rows, which lie in these loaded entries, are in ``values``."""
        return rows if self.holds_all else rows + self._shifts[entries]

    def missing(self, entries: Ints) -> Ints:
        return distinct(entries[~self.loaded[entries]])

    def visit(self, entries: Ints, missing: Ints, decode: Decode) -> Iterator[Ints | None]:
        """Load the missing entries in as many rounds as the slots require, decoding each once.

        After each round it yields the positions in ``entries`` that can now be copied out, or None
        for all of them. The caller must copy them before it asks for the next round.
        """
        if self.holds_all or not len(missing) or not self._would_evict(len(missing), entries):
            self._load(missing, decode)
            yield None
            return
        present = self.loaded[entries]
        yield np.flatnonzero(present)  # First, since loading evicts them.
        for start in range(0, len(missing), self.count):
            group = missing[start : start + self.count]
            self._load(group, decode)
            yield np.flatnonzero(~present & (entries >= group[0]) & (entries <= group[-1]))

    def _next_slots(self, count: int) -> Ints:
        return (self._oldest + np.arange(count)) % self.count

    def _would_evict(self, count: int, entries: Ints) -> bool:
        return count > self.count or bool(
            np.isin(self._owners[self._next_slots(count)], entries).any()
        )

    def _load(self, entries: Ints, decode: Decode) -> None:
        if not len(entries):
            return
        starts, stops = self.entries.grid.bounds(entries)
        targets = starts
        if not self.holds_all:
            slots = self._next_slots(len(entries))
            evicted = self._owners[slots]
            self.loaded[evicted[evicted >= 0]] = False
            self._owners[slots], self._oldest = entries, (self._oldest + len(entries)) % self.count
            targets = slots * self.entries.grid.size
            self._shifts[entries] = targets - starts
        decode(starts, stops, self.values, targets)
        self.loaded[entries] = True
        self.rows_loaded += int((stops - starts).sum())
        if self.values.dtype.hasobject:
            places = expand(targets, stops - starts)
            self.bytes_loaded += measured_row_bytes(self.values[places]) * len(places)


class ChunkCache:
    """Slots within an allowance of memory, for one reader at a time."""

    def __init__(self, room: int) -> None:
        #: The bytes that it may hold. The ledger changes this as loops come and go.
        self.room = room
        self.slots: Slots | None = None
        #: The factor by which rows of objects have turned out larger than estimated.
        self._excess = 1.0
        self._lock, self._pid = threading.Lock(), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkCache, (self.room,)

    def clear(self) -> None:
        self.slots = None

    def _count(self, entries: Entries, most_bytes: float) -> int:
        room, grid = min(self.room / self._excess, most_bytes), entries.grid
        if room >= grid.first_rows[-1] * entries.row_bytes:
            return len(grid)
        return max(1, int(room // entries.entry_bytes))

    @contextmanager
    def holding(self, entries: Entries, *, keep: bool) -> Iterator[Slots]:
        """Lock the cache and give its slots. Without ``keep``, they are dropped afterwards."""
        if self._pid != os.getpid():
            if self._lock.locked():  # A thread of the parent was writing when it forked.
                self._lock, self.slots = threading.Lock(), None
            self._pid = os.getpid()
        with self._lock:
            slots, count = self.slots, self._count(entries, np.inf if keep else NEGLIGIBLE_BYTES)
            self.slots = None  # If the caller fails, the slots may be half filled and must go.
            if slots is None or slots.entries is not entries or slots.count != count:
                del slots
                slots = Slots(entries, count)
            if keep and slots.holds_all:
                self.slots = slots
            yield slots
            self.slots = slots if keep and not self._is_overfull(slots) else None

    def _is_overfull(self, slots: Slots) -> bool:
        """Whether objects take more than there is room for. If so, the next slots are fewer."""
        row_bytes = slots.bytes_loaded / max(slots.rows_loaded, 1)
        if row_bytes * min(slots.rows_loaded, len(slots.values)) <= self.room + NEGLIGIBLE_BYTES:
            return False
        self._excess = max(self._excess, 1.25 * row_bytes / slots.entries.row_bytes)
        return self._count(slots.entries, np.inf) != slots.count
