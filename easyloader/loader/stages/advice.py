"""Telling the kernel which rows of a file come next, for as long as the disk is being read."""

from collections.abc import Sequence

from easyloader import system
from easyloader.columns.base import Column
from easyloader.order.orders import Order, Whole
from easyloader.prefetch import Prefetcher
from easyloader.tuning import ADVISED_BYTES, ADVISED_ROWS


class Advice:
    """Asks the kernel, on a thread of its own, to fetch the rows that a loop will soon read.

    It acts only if the process has read from a disk since the last advice. Otherwise the file is in
    the page cache, and advice would be wasted.
    """

    def __init__(self, columns: Sequence[Column], order: Order, thread: Prefetcher) -> None:
        self._columns, self._order, self._thread = columns, order, thread
        row_bytes = sum(column.row_bytes for column in columns)
        most_rows = len(order) if isinstance(order, Whole) else ADVISED_ROWS
        self._stretch = max(1, min(ADVISED_BYTES // row_bytes, most_rows))
        self._advised, self._activity = 0, system.disk_activity()

    def reach(self, position: int) -> None:
        """The loop is about to read from this position."""
        activity = system.disk_activity()
        if activity == self._activity:
            return
        order = self._order
        wanted = order.needed_with(min(order.needed_with(position) + self._stretch, len(order)) - 1)
        if wanted < min(self._advised + self._stretch // 2, len(order)) or wanted <= self._advised:
            return
        start, self._activity = max(self._advised, position), activity
        while start < wanted:  # Nearest first, and a window at a time.
            stop = order.needed_with(min(start + self._stretch, wanted) - 1)
            self._thread.submit(self._advise, start, stop)
            start = stop
        self._advised = wanted

    def _advise(self, start: int, stop: int) -> None:
        starts, stops = self._order.runs(start, stop)
        for column in self._columns:
            column.advise(starts, stops)
