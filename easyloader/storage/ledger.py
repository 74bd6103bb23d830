"""One memory budget, divided among a source's decoded blocks, its read-ahead and its mixing."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from easyloader.columns.base import Access, Column
from easyloader.order.grid import Grid
from easyloader.order.mixing import Window
from easyloader.order.orders import Order, Whole
from easyloader.storage.cached import Cached

DEFAULT_BUDGET = 512 << 20
#: Shares of the budget. A loop that would thrash the blocks does better with wide slabs instead.
_BLOCKS, _AHEAD = 3 / 4, 1 / 4
_BLOCKS_WHEN_WIDE, _AHEAD_WHEN_WIDE = 1 / 8, 3 / 4
_SMALL, _MOST_ROWS = 1 / 16, 2 / 3
#: Read-ahead where the blocks may take the whole budget.
_AHEAD_WHEN_ALL_FITS = 32 << 20
#: Runs of this size read from a disk about as fast as a whole file does.
_RUN_BYTES = 256 << 10
#: This much stays in the page cache of any machine that trains, and a disk reads it in seconds.
_READ_WHOLE_BYTES = 1 << 31
_GRAINS_TO_MIX = 256
#: Fewer grains than this could not be split, sampled or shared among ranks.
_GRAINS_TO_SHARE = 4
_MIXING_BYTES = 16
#: Longer windows mix no better, and shuffling one delays its first batch.
_LONGEST_WINDOW = 1 << 22
#: What two cores decode in about a quarter of a second.
_LEAD_BYTES = 160 << 20


def room_for_blocks(total: int) -> int:
    return max(1, int(total * _BLOCKS))


class Budget:
    """Decides what each column of a source may keep, and which grains and windows then fit."""

    def __init__(self, total: int, columns: Sequence[Column]) -> None:
        self.total = total
        self._length = max(len(columns[0]), 1)
        parts = {id(part): part for column in columns for part in column.walk()}.values()
        self._caches = [part for part in parts if isinstance(part, Cached) and len(part)]
        self._mapped = [
            part for part in parts if not part.parts and part.access in (Access.MAPPED, Access.READ)
        ]
        self._mapped_bytes = sum(len(part) * part.row_bytes for part in self._mapped)
        self._all_fits = sum(cache.nbytes for cache in self._caches) <= total
        self._largest = max(self._caches, key=lambda cache: cache.nbytes, default=None)
        self._leases: list[tuple[int, bool]] = []
        # Small columns, such as labels, are kept whole whatever their chunks.
        self._rotating = sorted(self._caches, key=lambda cache: cache.nbytes, reverse=True)
        self._kept_bytes = 0
        while self._rotating and (
            self._all_fits or self._kept_bytes + self._rotating[-1].nbytes <= total * _SMALL
        ):
            self._kept_bytes += self._rotating.pop().nbytes
        self.auto_grid = self._choose_grid(len(columns[0]))
        self._divide()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_leases": []}

    def _block_rows(self, cache: Cached) -> int:
        """How many of the source's rows one block serves."""
        if len(cache) == self._length:
            return cache.grid.size
        # The values of a sparse matrix, or one file of many: judge by bytes.
        nbytes = sum(other.nbytes for other in self._caches if len(other) != self._length)
        return math.ceil(cache.block_bytes * self._length / nbytes)

    def _choose_grid(self, length: int) -> Grid:
        largest = self._largest
        if largest is not None and (self._rotating or largest.nbytes >= self._mapped_bytes):
            if self._all_fits and len(largest.grid) < _GRAINS_TO_SHARE:
                return Grid.regular(length, 1)
            if len(largest) == length:
                return largest.grid
            return Grid.regular(length, self._block_rows(largest))
        if not self._mapped_bytes:
            return Grid.regular(length, 1)
        run_bytes = min(_RUN_BYTES, min(self.total, self._mapped_bytes) // _GRAINS_TO_MIX)
        return Grid.regular(length, max(1, run_bytes * self._length // self._mapped_bytes))

    def _footprint(self, cache: Cached) -> float:
        """The bytes of the blocks that one automatic grain touches."""
        grain, block = self.auto_grid.size, self._block_rows(cache)
        nested = (
            len(cache) == self._length
            and not (
                np.maximum(self.auto_grid.sizes, block) % np.minimum(self.auto_grid.sizes, block)
            ).any()
        )
        rows = max(grain, block) if nested or cache.grid is self.auto_grid else grain + block
        return rows * cache.nbytes / self._length

    def _grains_held(self, share: float, other_bytes: float = 0) -> float:
        footprint = sum(map(self._footprint, self._rotating)) + other_bytes
        return (self.total * share - (0 if self._all_fits else self._kept_bytes)) / footprint

    def _divide(self) -> None:
        wide = any(wide for _, wide in self._leases)
        grains = self._grains_held(_BLOCKS_WHEN_WIDE if wide else _BLOCKS) if self._rotating else 0
        rooms = {id(cache): int(grains * self._footprint(cache)) for cache in self._rotating}
        # What the whole columns leave unused is a margin for text that is longer than estimated.
        margin = self.total * (1 if self._all_fits else _SMALL) / max(self._kept_bytes, 1)
        for cache in self._caches:
            cache.room = rooms.get(id(cache), math.ceil(cache.nbytes * margin))

    def auto_window(self, extent: int = 1) -> Window:
        """The most rows to mix at once, where each reaches over ``extent`` source rows."""
        grain = self.auto_grid.size
        other_bytes = grain * (self._mapped_bytes / self._length + _MIXING_BYTES)
        grains = self._grains_held(_BLOCKS, other_bytes)
        if self._rotating:
            # Two to spare, for the batch that lies across two windows.
            grains = grains / (1 + math.ceil((extent - 1) / grain)) - min(2, grains / 8)
        count = max(1, int(min(grains, max(_GRAINS_TO_MIX, _LONGEST_WINDOW / grain))))
        return Window(grain * count, at_most=True, lead=self._lead(count))

    def _lead(self, count: int) -> int | None:
        """How many of a window's grains decode in a moment; None if they are few and whole."""
        largest, rows = self._largest, self.auto_grid.size
        nbytes = sum(cache.nbytes for cache in self._caches)
        if largest is None or (nbytes <= _LEAD_BYTES and not largest.cuts_bands):
            return None
        if len(largest) == self._length:  # A grain may be only a part of what must be decoded.
            rows = max(rows, min(largest.bands.size, self._length))
        lead = max(2, _LEAD_BYTES * self._length // (rows * nbytes))
        return lead if lead < count or largest.cuts_bands else None

    def thrashes(self, order: Order, run: int, window: int | None) -> bool:
        """Whether a shuffle of runs of rows would decode the same blocks over and over."""
        for cache in self._rotating:
            block = self._block_rows(cache)
            if block == 1 or (window is None and run >= block):
                continue
            if window is not None:
                blocks = min(window, len(order)) // run * math.ceil(run / block)
            elif isinstance(order, Whole):
                blocks = len(order) // block
            else:
                blocks = int(np.count_nonzero(np.bincount(order.rows() // block)))
            if blocks * block * cache.nbytes / self._length > self._grains_held(
                _BLOCKS
            ) * self._footprint(cache):
                return True
        return False

    def expect(self, rows: int) -> None:
        """Tell the columns that a loop over this many rows begins."""
        for column in self._caches + self._mapped * (self._mapped_bytes <= _READ_WHOLE_BYTES):
            column.all_wanted = rows > _MOST_ROWS * self._length

    @contextmanager
    def lease(self, wide: bool) -> Iterator[int]:
        """The bytes that a loop may read ahead, of what others have left."""
        share = self.total * (_AHEAD_WHEN_WIDE if wide else _AHEAD)
        if self._all_fits and self._caches:
            share = min(share, _AHEAD_WHEN_ALL_FITS)
        left = share - sum(taken for taken, _ in self._leases)
        lease = int(max(left, share / 16)), wide
        self._leases.append(lease)
        self._divide()
        try:
            yield lease[0]
        finally:
            self._leases.remove(lease)
            self._divide()

    def release(self) -> None:
        for cache in self._caches:
            cache.release()
