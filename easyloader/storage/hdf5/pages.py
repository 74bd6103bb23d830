"""Bringing parts of a file into the page cache in huge pages.

The kernel serves hints in small pages, at twenty times the processor time a byte.
"""

import mmap
import os
from contextlib import ExitStack

import numpy as np

from easyloader.order.grid import Ints, distinct

PAGE_BYTES = 1 << 21
_PAGES_A_CALL = 256


def read_pages(descriptor: int, pages: Ints) -> bool:
    """Wait for these pages. False if the system has none, or the file has been cut short."""
    try:
        with ExitStack() as stack:
            # A mapping of its own, since the advice holds for every fault.
            mapping = mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
            mapping.madvise(mmap.MADV_HUGEPAGE)
            # Else the kernel stops reading ahead after 100 misses. It also adds the next page.
            mapping.madvise(mmap.MADV_SEQUENTIAL)
            view, pipe = memoryview(mapping), os.pipe()
            for end in pipe:
                stack.callback(os.close, end)
            bytes_of = [view[at : at + 1] for at in (pages * PAGE_BYTES).tolist()]
            for first in range(0, len(pages), _PAGES_A_CALL):
                # Past the file's end, the kernel's own touch gives an error where ours would kill.
                os.read(pipe[0], os.writev(pipe[1], bytes_of[first : first + _PAGES_A_CALL]))
    except (AttributeError, OSError, ValueError):
        return False
    return True


class WantedPages:
    """Reads each page of a range of bytes when it is first wanted, and never again.

    A page holds more than was asked for, so if memory is too short to keep it, hints take over.
    """

    def __init__(self, start: int, stop: int) -> None:
        self.pending = stop - start >= 2 * PAGE_BYTES
        self._first, self._end = start // PAGE_BYTES, -(-stop // PAGE_BYTES)
        self._read: set[int] = set()

    @property
    def is_under_way(self) -> bool:
        return self.pending and bool(self._read)

    def read(self, descriptor: int, addresses: Ints) -> None:
        """Wait for the pages that hold these bytes and, once that is most of them, for the rest."""
        pages = set(distinct(addresses // PAGE_BYTES).tolist())
        if 2 * len(pages | self._read) > self._end - self._first:
            pages, self.pending = set(range(self._first, self._end)), False
        unread = sorted(pages - self._read)
        self._read |= pages
        if unread and not read_pages(descriptor, np.array(unread)):
            self.pending = False
