"""Where a file's bytes come from.

Readers of formats know a file only as a :class:`ByteSource`: its size, its identity, many ranges at
once, and a mapping if it has one. Descriptors, system calls and requests stay behind it.

A source never gives other bytes than those that the file had when the source was made. If it
cannot be sure of that, it raises ``DataFileError``. It is thread-safe and picklable, opens what it
needs when it is read, and opens it again after ``release`` or in another process.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from easyloader.columns.base import Array
from easyloader.columns.memory import Bytes
from easyloader.order.grid import Ints


class ByteSource(ABC):
    #: How errors refer to it.
    name: str
    size: int
    #: What tells this state of this file from any other.
    identity: Hashable

    @abstractmethod
    def read(self, starts: Ints, stops: Ints) -> Iterator[memoryview]:
        """The bytes of each range in turn. They can be trusted once the iterator has ended."""

    def read_into(self, starts: Sequence[int], buffers: Sequence[Bytes] | Array) -> None:
        """Fill each buffer with the bytes from its start."""
        stops = [start + len(buffer) for start, buffer in zip(starts, buffers, strict=True)]
        ranges = self.read(np.array(starts, np.int64), np.array(stops, np.int64))
        for data, buffer in zip(ranges, buffers, strict=True):
            buffer[:] = data

    def with_mapping(self, copy: Callable[[Bytes], Array], *, open: bool = True) -> Array | None:
        """What a function copies out of the whole file; None if that cannot be safely mapped.

        With ``open=False``, it is None unless the file is mapped already.
        """
        return None

    def advise(self, starts: Ints, stops: Ints) -> None:  # noqa: B027
        """A hint that these ranges will soon be read."""

    @abstractmethod
    def check(self) -> None:
        """Raise ``DataFileError`` if the file has changed."""

    def release(self) -> None:  # noqa: B027
        """Let go of the file without disturbing reads that are under way."""

    def close(self) -> None:
        """Let go of the file, so that it can be written at once."""
        self.release()


def merge_ranges(starts: Ints, stops: Ints, gap: int, longest: int) -> list[tuple[int, int]]:
    """Groups of ranges that one read covers, each as its first range and the one after its last.

    A range joins the one before it if it starts at most ``gap`` bytes after that one's end, and in
    the same stretch of ``longest`` bytes.
    """
    if len(starts) < 2:
        return [(0, 1)] if len(starts) else []
    gaps, stretches = starts[1:] - stops[:-1], starts // longest
    apart = (gaps < 0) | (gaps > gap) | (stretches[1:] != stretches[:-1])
    return list(pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(starts)]))
