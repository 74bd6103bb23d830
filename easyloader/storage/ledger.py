"""One memory budget, divided among a dataset's caches and the loops that read ahead from it.

A loop holds a ``Lease`` on its share while it runs. The first loop uses the columns' own caches. A
cache that is too small for its column *rotates*: new chunks replace old ones. A second loop would
then evict the chunks that the first is mixing, so it gets caches of its own.
"""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from easyloader.columns.base import Column
from easyloader.storage.cache import ChunkCache
from easyloader.storage.cached import Cached
from easyloader.storage.disk_cache import cache_folder
from easyloader.storage.grains import CACHE_SHARE, Fit

DEFAULT_BUDGET = 512 << 20
#: Read-ahead where the caches may take the whole budget.
_AHEAD_WHEN_ALL_FITS = 32 << 20
#: The share of the budget for the caches of a loop that has little use for them.
_SMALL_CACHE_SHARE = 1 / 8
#: Decoding this many times the rows that are read is worth a warning.
_WASTE = 10


class Pattern(Enum):
    """How a loop moves through chunks."""

    #: From one to the next.
    IN_ORDER = "in order"
    #: Among those of a window, or among all if they fit.
    MIXING = "mixing"
    #: Among more than fit. A cache is of little use, and wide slabs decode each chunk less often.
    THRASHING = "thrashing"


@dataclass(eq=False)
class Lease:
    #: The bytes that the loop may read ahead.
    read_ahead: int
    #: Its own caches, if another loop has the columns'.
    caches: dict[Column, ChunkCache] = field(default_factory=dict)


class Ledger:
    """The memory budget of one dataset, which its subsets and splits share."""

    def __init__(
        self,
        budget: int,
        columns: Sequence[Column],
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.fit = Fit(budget, columns)
        if cache_dir is not None:
            folder = cache_folder(cache_dir)
            for column in self.fit.cached:
                column.keep_in(folder)
        self._leases: list[Lease] = []
        self._has_warned = False
        #: The rows that other libraries' loaders have read, and the entries decoded for them.
        self._served, self._decoded = 0, defaultdict[Cached, float](float)
        self._allot(CACHE_SHARE)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_leases": []}

    def _allot(self, share: float) -> None:
        """Give the columns' caches this share of the budget between them."""
        for column, room in self.fit.rooms(share).items():
            column.cache.room = room

    @contextmanager
    def lease(self, pattern: Pattern) -> Iterator[Lease]:
        """The memory for one loop, for as long as it runs."""
        fit, thrashes = self.fit, pattern is Pattern.THRASHING
        allowed = fit.budget * (CACHE_SHARE if thrashes else 1 - CACHE_SHARE)
        if fit.all_fits and fit.cached:
            allowed = min(allowed, _AHEAD_WHEN_ALL_FITS)
        left = allowed - sum(lease.read_ahead for lease in self._leases)
        lease = Lease(int(max(left, allowed / 4)))
        is_first = all(other.caches for other in self._leases)
        if not is_first:
            rooms = fit.rooms(CACHE_SHARE if pattern is Pattern.MIXING else _SMALL_CACHE_SHARE)
            lease.caches = {column: ChunkCache(rooms[column]) for column in fit.rotating}
        try:
            self._leases.append(lease)
            if is_first and thrashes:
                self._allot(_SMALL_CACHE_SHARE)
            yield lease
        finally:
            self._leases = [other for other in self._leases if other is not lease]
            if is_first and thrashes:
                self._allot(CACHE_SHARE)

    def _loads(self) -> dict[Cached, float]:
        """The entries that each rotating cache has decoded."""
        caches = {column: column.cache.slots for column in self.fit.rotating}
        return {
            column: slots.rows_loaded / column.grid.size
            for column, slots in caches.items()
            if slots is not None and slots.entries is column.entries and not column.is_kept_on_disk
        }

    @contextmanager
    def watching(self, rows: int) -> Iterator[None]:
        """Count what a read for another library's loader decodes, and warn if it is wasteful."""
        before = self._loads()
        yield
        self._served += rows
        for column, loads in self._loads().items():
            self._decoded[column] += max(loads - before.get(column, 0), 0)
            decoded = self._decoded[column]
            is_past_filling = decoded * column.entries.entry_bytes > 2 * column.cache.room
            if is_past_filling and decoded * self.fit.entry_rows(column) > _WASTE * self._served:
                self.warn_of_thrashing()

    def warn_of_thrashing(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "this data does not fit memory_budget once decoded, so this shuffle decodes each "
                'chunk many times an epoch; grain_size="auto" under easyloader.DataLoader would be '
                "faster, and so would cache_dir=, which keeps this order and decodes each once",
                stacklevel=2,
            )

    def release(self) -> None:
        """Empty the caches."""
        for column in self.fit.cached:
            column.release()
        for lease in self._leases:
            for cache in lease.caches.values():
                cache.clear()
