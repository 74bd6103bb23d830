"""Telling the kernel which rows come next, for as long as the disk is being read."""

import resource
from collections.abc import Sequence

from easyloader.columns.base import Column
from easyloader.order.orders import Order, Whole
from easyloader.prefetch import Prefetcher

_STRETCH_BYTES = 1 << 25
#: Each scattered row brings in a whole page.
_STRETCH_ROWS = 1 << 16


def _disk_activity() -> tuple[int, int]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_majflt, usage.ru_inblock


class Hints:
    """Costs a loop over cached pages next to nothing."""

    def __init__(self, columns: Sequence[Column], order: Order, thread: Prefetcher) -> None:
        self._columns, self._order, self._thread = columns, order, thread
        row_bytes = sum(column.row_bytes for column in columns)
        most_rows = len(order) if isinstance(order, Whole) else _STRETCH_ROWS
        self._stretch = max(1, min(_STRETCH_BYTES // row_bytes, most_rows))
        self._hinted, self._activity = 0, _disk_activity()

    def reach(self, position: int) -> None:
        """The loop is about to read from this position."""
        order = self._order
        wanted = order.needed_with(min(order.needed_with(position) + self._stretch, len(order)) - 1)
        if wanted < min(self._hinted + self._stretch // 2, len(order)) or wanted <= self._hinted:
            return
        activity, self._activity = self._activity, _disk_activity()
        if activity == self._activity:
            return
        start = max(self._hinted, position)
        while start < wanted:  # Nearest first, and a window at a time.
            stop = order.needed_with(min(start + self._stretch, wanted) - 1)
            self._thread.submit(self._advise, start, stop)
            start = stop
        self._hinted = wanted

    def _advise(self, start: int, stop: int) -> None:
        starts, stops = self._order.runs(start, stop)
        for column in self._columns:
            column.advise(starts, stops)
