"""Where a file's bytes come from.

Readers of formats know a file only as a :class:`ByteSource`: its size, its identity, many ranges at
once, and a mapping if it has one. Descriptors, system calls and requests stay behind it.

A source never gives other bytes than those that the file had when the source was made. If it
cannot be sure of that, it raises ``DataFileError``. It is thread-safe and picklable, opens what it
needs when it is read, and opens it again after ``release`` or in another process.

A subclass writes ``fetch``, for one range. ``read`` merges ranges that lie close together, and
where ``in_flight`` allows, fetches many at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from easyloader.columns.base import Array
from easyloader.columns.memory import Bytes
from easyloader.order.grid import Ints
from easyloader.threads import run_waiting
from easyloader.tuning import GAP_BYTES, MERGED_BYTES

#: Tells one state of one source from any other, in any process and any later run.
Identity: TypeAlias = tuple[str | int, ...]

#: The reads in flight from storage that is slow to answer. At 30 ms and 100 kB each, so many
#: deliver 100 MB a second (benchmark S1).
MANY_IN_FLIGHT = 32


class ByteSource(ABC):
    #: How errors refer to it.
    name: str
    size: int
    #: None if a change to the file between two runs could go unnoticed.
    identity: Identity | None
    #: How many reads are worth having under way at once.
    in_flight = 1
    #: Whether every read is a request to a server, so that rows are worth keeping.
    is_remote = False
    #: Ranges within ``gap_bytes`` of each other are fetched as one, of up to ``merged_bytes``.
    gap_bytes, merged_bytes = GAP_BYTES, MERGED_BYTES

    @abstractmethod
    def fetch(self, start: int, stop: int) -> memoryview:
        """The bytes of one range, which can be trusted once ``check`` has passed."""

    def read(self, starts: Ints, stops: Ints) -> Iterator[memoryview]:
        """The bytes of each range in turn. They can be trusted once the iterator has ended."""
        start_of, stop_of = starts.tolist(), stops.tolist()
        groups = merge_ranges(starts, stops, self.gap_bytes, self.merged_bytes)
        spans = [(start_of[first], stop_of[end - 1]) for first, end in groups]
        for (first, end), data in zip(groups, self._fetch_all(spans), strict=True):
            base = start_of[first]
            for at in range(first, end):
                yield data[start_of[at] - base : stop_of[at] - base]
        self.check()

    def _fetch_all(self, spans: list[tuple[int, int]]) -> Iterator[memoryview]:
        if self.in_flight == 1:
            return (self.fetch(*span) for span in spans)
        fetched: dict[int, memoryview] = {}

        def fetch(at: int) -> None:
            fetched[at] = self.fetch(*spans[at])

        run_waiting([partial(fetch, at) for at in range(len(spans))], self.in_flight)
        return map(fetched.pop, range(len(spans)))

    def read_into(self, starts: Sequence[int], buffers: Sequence[Bytes] | Array) -> None:
        """Fill each buffer with the bytes from its start."""
        ascending = np.argsort(starts)
        firsts, lengths = np.array(starts, np.int64), np.array(list(map(len, buffers)), np.int64)
        ranges = self.read(firsts[ascending], (firsts + lengths)[ascending])
        for data, at in zip(ranges, ascending.tolist(), strict=True):
            buffers[at][:] = data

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
