"""A column that is costly to read, served from decoded blocks of rows."""

import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from easyloader.columns.base import Access, Array, Column, Selector, Spec
from easyloader.columns.gather import gather
from easyloader.order.grid import Grid, Ints, distinct, equal_runs, expand
from easyloader.threads import Task, run_all

_BOOKKEEPING_BYTES = 24
_PARALLEL_BYTES = 1 << 19
_COPY_BYTES = 1 << 22
_RUN_BYTES = 1 << 17
#: A window mixes well from about this many blocks; cutting a band finer costs a decode a cut.
_BLOCKS_WANTED, _BLOCKS_NEEDED, _MOST_CUTS = 64, 4, 8
_HARMLESS_BYTES = 1 << 24
_STREAMED_BANDS = 4


class Reader(ABC):
    """Decodes the rows of one stored array."""

    length: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    #: The memory of one decoded row, with that of the objects in it.
    row_bytes: int
    #: A band is the run of rows that can only be decoded together, from this many chunks.
    band_rows: int
    band_chunks: int = 1
    #: How many threads can usefully run its tasks.
    threads: int = 1
    #: Whether the rows may change, so that none may be kept.
    volatile: bool = False

    @abstractmethod
    def tasks(self, starts: Ints, stops: Ints, out: Array, targets: Ints) -> list[Task]:
        """Work that copies each run of rows to ``out`` at its target.

        The runs ascend, and each lies within one band.
        """


def _block_rows(reader: Reader, room: int, fits: bool) -> int:
    """A band, or a part of one where the room holds too few bands to mix or even to hold."""
    rows = max(1, min(reader.band_rows, reader.length))
    band_bytes = rows * reader.row_bytes
    if fits:
        return rows
    cuts = min(-(-band_bytes * _BLOCKS_WANTED // room), _MOST_CUTS, reader.band_chunks)
    cuts = max(cuts, -(-band_bytes // max(room // _BLOCKS_NEEDED, _HARMLESS_BYTES)))
    return -(-rows // cuts)


def _weight(values: Array) -> int:
    """The memory of the Python objects in a block."""
    if values.dtype.names:
        return sum(_weight(values[name]) for name in values.dtype.names)
    if not values.dtype.hasobject:
        return 0
    items = values.ravel().tolist()
    if items and type(items[0]) is bytes:
        return sum(map(len, items)) + sys.getsizeof(b"") * len(items)
    views = items and isinstance(items[0], np.ndarray) and not items[0].flags.owndata
    return sum(map(sys.getsizeof, items)) + (sum(item.nbytes for item in items) if views else 0)


def measured_row_bytes(values: Array) -> int:
    return max(1, (values.nbytes + _weight(values)) // max(len(values), 1))


class _Arena:
    """Room for decoded blocks in one array, so that any rows come out in one gather.

    With room for all, each row has its own place. Otherwise new blocks replace the oldest.
    """

    def __init__(self, spec: Spec, grid: Grid, slots: int) -> None:
        self.slots, self.holds_all = slots, slots >= len(grid)
        length = grid.first_rows[-1] if self.holds_all else slots * grid.size
        self.values = np.empty((length, *spec.shape), spec.dtype)
        self.loaded = np.zeros(len(grid), bool)
        self.complete = False
        #: What to add to a row of each block to find it in ``values``.
        self.shifts = np.zeros(len(grid), np.int64)
        self.rows_read = self.bytes_read = 0
        self._owners = np.full(0 if self.holds_all else slots, -1)
        self._oldest, self._slot_rows = 0, grid.size

    def make_room(self, blocks: Ints, starts: Ints) -> Ints:
        """Where in ``values`` each block is to start."""
        if self.holds_all:
            return starts
        slots = (self._oldest + np.arange(len(blocks))) % self.slots
        self._oldest = (self._oldest + len(blocks)) % self.slots
        evicted = self._owners[slots]
        self.loaded[evicted[evicted >= 0]] = False
        self._owners[slots] = blocks
        self.shifts[blocks] = slots * self._slot_rows - starts
        return slots * self._slot_rows

    def gather(self, rows: Ints, blocks: Ints) -> Array:
        return gather(self.values, rows if self.holds_all else rows + self.shifts[blocks])


class Cached(Column):
    """The rows of some readers, end to end. A take decodes each block that it needs once."""

    def __init__(self, name: str, readers: Sequence[Reader], room: int) -> None:
        first = readers[0]
        lengths = [reader.length for reader in readers]
        nbytes = sum(reader.length * reader.row_bytes for reader in readers)
        spec = Spec.plain(first.dtype, first.shape)
        super().__init__(name, sum(lengths), spec, row_bytes=nbytes / max(sum(lengths), 1))
        self._readers = readers
        self.bands = Grid(lengths, [reader.band_rows for reader in readers])
        self.grid = self.bands.cut([_block_rows(one, room, nbytes <= room) for one in readers])
        self.cuts_bands = len(self.grid) > len(self.bands)
        self._volatile = any(reader.volatile for reader in readers)
        #: The memory that all of it needs, and the memory that it may use.
        self.nbytes = nbytes + _BOOKKEEPING_BYTES * len(self.grid)
        self.room = room
        #: How much heavier than estimated its objects have turned out.
        self._excess = 1.0
        self._reset()

    def _reset(self) -> None:
        self._arena: _Arena | None = None
        self._lock, self._pid = threading.Lock(), os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_arena": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    def release(self) -> None:
        self._arena = None

    @property
    def block_bytes(self) -> int:
        return self.grid.size * self.row_bytes + _BOOKKEEPING_BYTES

    @property
    def slots(self) -> int:
        """How many blocks the room holds."""
        room = self.room / self._excess
        if self._volatile:
            room = min(room, _HARMLESS_BYTES)
        return len(self.grid) if room >= self.nbytes else max(1, int(room // self.block_bytes))

    @property
    def access(self) -> Access:
        arena = self._arena
        return Access.MEMORY if arena is not None and arena.complete else Access.DECODE

    def take(self, rows: Ints) -> Array:
        arena = self._arena
        if arena is not None and arena.complete:
            return gather(arena.values, rows)
        if self._pid != os.getpid():
            if self._lock.locked():  # By a thread that the fork left behind, in mid-write.
                self._reset()
            self._pid = os.getpid()
        with self._lock:
            if self._arena is None or self._arena.slots != self.slots:
                self._arena = None
                self._arena = _Arena(self.spec, self.grid, self.slots)
            arena = self._arena
            try:
                return self._take(arena, rows)
            finally:
                if self._volatile:
                    self._arena = None

    def between(self, start: int, stop: int) -> Array:
        """Where not all can be kept, the bands within a long run go straight to the caller."""
        if self.slots >= len(self.grid) or stop - start < _STREAMED_BANDS * self.bands.size:
            return self.take(np.arange(start, stop))
        first, last = self.bands.cells_of(np.array([start, stop - 1]))
        starts, stops = self.bands.bounds(np.arange(first + 1, last))
        out = self.empty(stop - start)
        out[: starts[0] - start] = self.take(np.arange(start, starts[0]))
        self._decode(starts, stops, out, starts - start)
        out[stops[-1] - start :] = self.take(np.arange(stops[-1], stop))
        return out

    def _take(self, arena: _Arena, rows: Ints) -> Array:
        blocks = self.grid.cells_of(rows)
        present = arena.loaded[blocks]
        if present.all():
            return arena.gather(rows, blocks)
        missing = blocks if len(blocks) == 1 else distinct(blocks[~present])
        if self.cuts_bands:
            missing = self._with_neighbours(arena, blocks, missing)
        elif arena.holds_all and self.all_wanted and not self._volatile:
            try:
                self._load(arena, self._in_runs(arena, missing))
                return arena.gather(rows, blocks)
            except OSError:  # Damage to a neighbour is not these rows' fault.
                self.all_wanted = False
        if arena.holds_all or (len(missing) <= arena.slots and not present.any()):
            self._load(arena, missing)
            return arena.gather(rows, blocks)
        out = self.empty(len(rows))

        def serve(positions: Ints) -> None:
            step = max(1, _COPY_BYTES // self.row_bytes)
            for start in range(0, len(positions), step):
                some = positions[start : start + step]
                out[some] = arena.gather(rows[some], blocks[some])

        serve(np.flatnonzero(present))  # First, since loading may evict them.
        for start in range(0, len(missing), arena.slots):
            group = missing[start : start + arena.slots]
            self._load(arena, group)
            serve(np.flatnonzero(~present & (blocks >= group[0]) & (blocks <= group[-1])))
        return out

    def _in_runs(self, arena: _Arena, missing: Ints) -> Ints:
        """Add the small blocks around the missing ones, since one read brings them all."""
        run = max(1, _RUN_BYTES // self.block_bytes)
        blocks = (distinct(missing // run)[:, None] * run + np.arange(run)).ravel()
        blocks = blocks[blocks < len(self.grid)]
        return blocks[~arena.loaded[blocks]]

    def _with_neighbours(self, arena: _Arena, needed: Ints, missing: Ints) -> Ints:
        """For rows that come in order, add the blocks that are decoded along with theirs."""
        needed = distinct(needed)
        if needed[-1] - needed[0] >= len(needed):
            return missing
        starts, stops = self.bands.bounds(self.bands.cells_of(self.grid.bounds(needed)[0]))
        first, last = self.grid.cells_of(np.array([starts[0], stops[-1] - 1]))
        blocks = np.arange(first if last - first < arena.slots else needed[0], last + 1)
        blocks = blocks[: arena.slots]
        return np.union1d(missing, blocks[~arena.loaded[blocks]])

    def _by_reader(self, starts: Ints) -> Iterable[tuple[int, slice]]:
        if len(self._readers) == 1:
            return [(0, slice(None))]
        return equal_runs(self.bands.segments_of(starts))

    def _decode(self, starts: Ints, stops: Ints, out: Array, targets: Ints) -> None:
        tasks = []
        for number, place in self._by_reader(starts):
            first = self.bands.first_rows[number]
            own_starts, own_stops = starts[place] - first, stops[place] - first
            tasks += self._readers[number].tasks(own_starts, own_stops, out, targets[place])
        worthwhile = len(starts) * self.block_bytes >= _PARALLEL_BYTES
        run_all(tasks, self._readers[0].threads if worthwhile else 1)

    def _load(self, arena: _Arena, blocks: Ints) -> None:
        starts, stops = self.grid.bounds(blocks)
        targets = arena.make_room(blocks, starts)
        try:
            self._decode(starts, stops, arena.values, targets)
        except BaseException:
            if not arena.holds_all:  # Its slots now name blocks that they do not hold.
                self._arena = None
            raise
        arena.loaded[blocks] = True
        arena.rows_read += int((stops - starts).sum())
        arena.complete = arena.holds_all and arena.rows_read == len(self) and not self._volatile
        if self.spec.dtype.hasobject:
            self._weigh(arena, expand(targets, stops - starts))

    def _weigh(self, arena: _Arena, places: Ints) -> None:
        """Shrink the next arena if the objects read so far would overfill this one."""
        arena.bytes_read += measured_row_bytes(arena.values[places]) * len(places)
        row_bytes = arena.bytes_read / arena.rows_read
        if row_bytes * min(arena.rows_read, len(arena.values)) > self.room + _HARMLESS_BYTES:
            self._excess = max(self._excess, 1.25 * row_bytes / self.row_bytes)
            arena.complete = False

    def select(self, selector: Selector) -> Array | None:
        arena = self._arena
        return selector(arena.values) if arena is not None and arena.complete else None
