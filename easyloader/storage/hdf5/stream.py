"""A remote file as the file object through which h5py reads its structure.

HDF5 asks for a few hundred bytes at a time, and each request would cost a round trip. So small
reads are served from a cache of pages, which is filled ahead of HDF5 in two cases: while it moves
forward through the file, and when it opens a node of a chunk index, whose children it wants next.
A wrong guess costs only a fetch.
"""

import gc
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from easyloader.storage.sources import ByteSource

_PAGE_BYTES = 1 << 12
#: A longer read is taken to be of a dataset's values, which are cached elsewhere.
_SHORT_BYTES = 1 << 16
#: The most pages to fetch ahead at once, and to keep.
_MOST_AHEAD, _MOST_PAGES = 64, 512
#: A version 1 B-tree node for chunks: how it starts, its header's length and its usual capacity.
_NODE, _NODE_HEADER_BYTES, _NODE_CHILDREN = b"TREE\x01", 24, 64


def _children(node: memoryview) -> list[int]:
    """The addresses of the nodes below this one, if it is an inner node of a chunk index."""
    keys_bytes = len(node) - _NODE_HEADER_BYTES - 8 * _NODE_CHILDREN
    key_bytes, rest = divmod(keys_bytes, _NODE_CHILDREN + 1)
    if node[:5] != _NODE or key_bytes <= 0 or rest or not node[5]:
        return []
    count = min(int.from_bytes(node[6:8], "little"), _NODE_CHILDREN)
    return np.ndarray(count, "<u8", node, _NODE_HEADER_BYTES + key_bytes, key_bytes + 8).tolist()


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector, which could otherwise cause a deadlock.

    h5py holds its lock while it waits for our threads to fetch. If a collection on one of those
    threads freed an h5py object, that thread would wait for the same lock.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Stream(io.RawIOBase):
    """A byte source as a file object. It needs no lock, since h5py calls it under its own."""

    def __init__(self, source: ByteSource) -> None:
        self._source, self._position = source, 0
        self._pages: dict[int, bytes] = {}
        #: The page after the last that was fetched, and how many were fetched ahead then.
        self._next, self._ahead = 0, 1

    def __repr__(self) -> str:
        return self._source.name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start = self._position
        out = memoryview(buffer).cast("B")[: max(self._source.size - start, 0)]
        with _without_garbage_collection():
            if len(out) > _SHORT_BYTES:
                self._source.read_into([start], [np.frombuffer(out, np.uint8)])
            elif out:
                out[:] = self._cached(start, len(out))
                self._load(page for at in _children(out) for page in self._under(at, len(out)))
        self._position += len(out)
        return len(out)

    def _under(self, start: int, size: int) -> range:
        """The pages that hold a range of bytes."""
        return range(start // _PAGE_BYTES, -(-min(start + size, self._source.size) // _PAGE_BYTES))

    def _cached(self, start: int, size: int) -> bytes:
        pages = self._under(start, size)
        if missing := [page for page in pages if page not in self._pages]:
            is_onward = 0 <= missing[0] - self._next <= self._ahead
            self._ahead = min(2 * self._ahead + 1, _MOST_AHEAD) if is_onward else 0
            wanted = self._under(start, size + self._ahead * _PAGE_BYTES)
            self._load(wanted)
            self._next = wanted.stop
        offset = start % _PAGE_BYTES
        return b"".join(self._pages[page] for page in pages)[offset : offset + size]

    def _load(self, pages: Iterable[int]) -> None:
        wanted = set(pages)
        if not (missing := sorted(wanted - self._pages.keys())):
            return
        starts = np.array(missing) * _PAGE_BYTES
        fetched = list(
            self._source.read(starts, np.minimum(starts + _PAGE_BYTES, self._source.size))
        )
        for page in list(self._pages)[:-_MOST_PAGES]:
            if page not in wanted:
                del self._pages[page]
        self._pages.update(zip(missing, map(bytes, fetched), strict=True))
