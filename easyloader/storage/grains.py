"""What a memory budget means for some columns: what is kept, and which grains and windows fit.

All of this is a pure function of the budget and of how the columns are stored. Seeded orders under
``grain_size="auto"`` follow from it, so no constant or formula here can change without changing
users' runs and refusing their saved states.
"""

import math
from collections.abc import Sequence

import numpy as np

from easyloader.columns.base import Access, Column
from easyloader.order.grid import Grid
from easyloader.order.mixing import Window
from easyloader.order.orders import Order, Whole
from easyloader.storage.cached import Cached

#: The share of the budget for decoded chunks, and that for small columns that are kept whole.
CACHE_SHARE, _SMALL_SHARE = 3 / 4, 1 / 16
#: Runs of this size read from a disk about as fast as a whole file does.
_RUN_BYTES = 256 << 10
#: A window of this many grains mixes about as well as a full shuffle.
_GRAINS_TO_MIX = 256
#: Fewer grains than this could not be sampled or shared among ranks.
_GRAINS_TO_SHARE = 4
#: What a row costs in indices while its window is shuffled.
_MIXING_BYTES = 16
#: Longer windows mix no better, and shuffling one delays its first batch.
_LONGEST_WINDOW = 1 << 22
#: What two cores decode in about a quarter of a second.
_LEAD_BYTES = 160 << 20


def cache_room(budget: int) -> int:
    return max(1, int(budget * CACHE_SHARE))


class Fit:
    """How columns of one length fit a budget.

    Attributes:
        grid: The grains that ``"auto"`` stands for.
        cached: The columns that have a cache.
        rotating: Those of them that do not fit, whose new chunks replace old ones.
    """

    def __init__(self, budget: int, columns: Sequence[Column]) -> None:
        self.budget, self._length = budget, max(len(columns[0]), 1)
        parts = {id(part): part for column in columns for part in column.walk()}.values()
        self.cached = [part for part in parts if isinstance(part, Cached) and len(part)]
        self._cached_bytes = sum(column.nbytes for column in self.cached)
        self._mapped_bytes = sum(
            len(part) * part.row_bytes
            for part in parts
            if not part.parts
            and not isinstance(part, Cached)  # It is mapped once cache_dir has all of it.
            and part.access in (Access.MAPPED, Access.READ)
        )
        self.all_fits = self._cached_bytes <= budget
        self._largest = max(self.cached, key=lambda column: column.nbytes, default=None)
        # Small columns, such as labels, are kept whole whatever their chunks.
        self.rotating = sorted(self.cached, key=lambda column: column.nbytes, reverse=True)
        self._kept_bytes = 0
        while self.rotating and (
            self.all_fits or self._kept_bytes + self.rotating[-1].nbytes <= budget * _SMALL_SHARE
        ):
            self._kept_bytes += self.rotating.pop().nbytes
        self.grid = self._choose_grid(len(columns[0]))

    def entry_rows(self, column: Cached) -> int:
        """How many of the dataset's rows one entry of a column's cache serves."""
        if len(column) == self._length:
            return column.grid.size
        # Its rows are not the dataset's, as with a sparse matrix's values, so estimate by bytes.
        nbytes = sum(other.nbytes for other in self.cached if len(other) != self._length)
        return math.ceil(column.entries.entry_bytes * self._length / nbytes)

    def _choose_grid(self, length: int) -> Grid:
        largest = self._largest
        if largest is not None and (self.rotating or largest.nbytes >= self._mapped_bytes):
            if self.all_fits and len(largest.grid) < _GRAINS_TO_SHARE:
                return Grid.regular(length, 1)
            if len(largest) == length:
                return largest.grid
            return Grid.regular(length, self.entry_rows(largest))
        if not self._mapped_bytes:
            return Grid.regular(length, 1)
        run_bytes = min(_RUN_BYTES, min(self.budget, self._mapped_bytes) // _GRAINS_TO_MIX)
        return Grid.regular(length, max(1, run_bytes * self._length // self._mapped_bytes))

    def _grain_bytes(self, column: Cached) -> float:
        """The bytes of the entries that one grain touches, which is more if they do not line up."""
        grain, entry, sizes = self.grid.size, self.entry_rows(column), self.grid.sizes
        nested = (
            len(column) == self._length
            and not (np.maximum(sizes, entry) % np.minimum(sizes, entry)).any()
        )
        rows = max(grain, entry) if nested or column.grid is self.grid else grain + entry
        return rows * column.nbytes / self._length

    def _grains_held(self, share: float, other_bytes: float = 0) -> float:
        """How many grains fit in a share of the budget, if each also needs ``other_bytes``."""
        grain_bytes = sum(map(self._grain_bytes, self.rotating)) + other_bytes
        return (self.budget * share - (0 if self.all_fits else self._kept_bytes)) / grain_bytes

    def rooms(self, share: float) -> dict[Cached, int]:
        """The bytes for each cache, if all together have this share of the budget."""
        # What the whole columns leave unused is a margin for text that is longer than estimated.
        margin = self.budget * (1 if self.all_fits else _SMALL_SHARE) / max(self._kept_bytes, 1)
        rooms = {column: math.ceil(column.nbytes * margin) for column in self.cached}
        grains = self._grains_held(share) if self.rotating else 0
        return rooms | {one: int(grains * self._grain_bytes(one)) for one in self.rotating}

    def window(self, extent: int = 1) -> Window:
        """The most rows to mix at once, where each reaches over ``extent`` source rows."""
        grain = self.grid.size
        other_bytes = grain * (self._mapped_bytes / self._length + _MIXING_BYTES)
        grains = self._grains_held(CACHE_SHARE, other_bytes)
        if self.rotating:
            # Two to spare, for the batch that lies across two windows.
            grains = grains / (1 + math.ceil((extent - 1) / grain)) - min(2, grains / 8)
        count = max(1, int(min(grains, max(_GRAINS_TO_MIX, _LONGEST_WINDOW / grain))))
        return Window(grain * count, at_most=True, lead=self._lead(count))

    def _lead(self, count: int) -> int | None:
        """How many of a window's ``count`` grains to mix first, so that the first batch is quick.

        None if the whole window decodes quickly enough.
        """
        largest, rows = self._largest, self.grid.size
        if largest is None or (self._cached_bytes <= _LEAD_BYTES and not largest.cuts_bands):
            return None
        if len(largest) == self._length:  # A grain may be only a part of what must be decoded.
            rows = max(rows, min(largest.bands.size, self._length))
        lead = max(2, _LEAD_BYTES * self._length // (rows * self._cached_bytes))
        return lead if lead < count or largest.cuts_bands else None

    def thrashes(self, order: Order, run: int, window: int | None) -> bool:
        """Whether a shuffle of runs of rows would decode the same chunks over and over."""
        for column in self.rotating:
            entry = self.entry_rows(column)
            if entry == 1 or column.is_kept_on_disk or (window is None and run >= entry):
                continue
            if window is not None:
                entries = min(window, len(order)) // run * math.ceil(run / entry)
            elif isinstance(order, Whole):
                entries = len(order) // entry
            else:
                entries = int(np.count_nonzero(np.bincount(order.rows() // entry)))
            needed = entries * entry * column.nbytes / self._length
            if needed > self._grains_held(CACHE_SHARE) * self._grain_bytes(column):
                return True
        return False
