"""Reading a range of a file in huge pages, for a loop that is going to want all of it."""

import mmap

import numpy as np

from easyloader.order.grid import Ints

_PAGE_BYTES = 1 << 21


class HugePages:
    """Brings each page into the page cache when it is first wanted, and never again.

    The kernel serves hints in small pages, at twenty times the processor time a byte. But a huge
    page holds more than was asked for, so if memory is too short to keep it, hints take over.
    """

    def __init__(self, start: int, stop: int) -> None:
        self._first = start // _PAGE_BYTES
        self._unread = np.ones(-(-stop // _PAGE_BYTES) - self._first, bool)
        self.pending = stop - start >= 2 * _PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE")

    def read(self, descriptor: int, addresses: Ints) -> None:
        """Wait for the pages that hold these bytes and, once that is most of them, for the rest."""
        unread = self._unread.copy()
        self._unread[addresses // _PAGE_BYTES - self._first] = False
        if 2 * np.count_nonzero(self._unread) < len(unread):
            self._unread[:] = self.pending = False
        pages = np.flatnonzero(unread & ~self._unread) + self._first
        if not len(pages):
            return
        # A mapping of its own, since the advice holds for every fault.
        mapping = mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
        try:
            mapping.madvise(mmap.MADV_HUGEPAGE)
        except OSError:  # This kernel was built without them.
            self.pending = False
            return
        # Else the kernel gives up on reading ahead after 100 misses. It also adds the next page.
        mapping.madvise(mmap.MADV_SEQUENTIAL)
        np.frombuffer(mapping, np.uint8).take(pages * _PAGE_BYTES)
