"""A column over chunked arrays, served from the cache of decoded chunks.

With ``cache_dir``, rows of a fixed size are gathered from a mapping of the disk cache, and the
cache in memory is used only if the disk fails. Rows of objects go through both caches.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property

import numpy as np

from easyloader.columns.base import Access, Array, Column, Selector, Spec, copy_boxes
from easyloader.columns.gather import gather
from easyloader.order.grid import Grid, Ints, distinct, equal_runs
from easyloader.storage.boxes import ChunkedBoxes
from easyloader.storage.cache import BOOKKEEPING_BYTES, NEGLIGIBLE_BYTES, ChunkCache, Entries, Slots
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.disk_cache import DiskArray, DiskObjects, file_for
from easyloader.threads import Task, in_pieces, run_all
from easyloader.tuning import LONG_ROW_BYTES, PIECE_BYTES

#: A window of mixing should hold the first number of entries, and must hold the second. To that end
#: a band is cut into entries, usually no more than the third, since each decodes the whole band.
#: Seeded orders under "auto" depend on these.
_ENTRIES_WANTED, _ENTRIES_NEEDED, _MOST_CUTS = 64, 4, 8

#: The caches of the loop that is reading, for the columns whose own cache another loop is using.
private_caches: ContextVar[Mapping[Column, ChunkCache] | None] = ContextVar("caches", default=None)


def _entry_rows(array: ChunkedArray, room: int, fits: bool) -> int:
    """The rows in one entry: a band, or a part of one if too few whole bands fit in the room."""
    rows = max(1, min(array.band_rows, len(array)))
    band_bytes = rows * array.row_bytes
    if fits:
        return rows
    cuts = min(-(-band_bytes * _ENTRIES_WANTED // room), _MOST_CUTS, array.band_chunks)
    cuts = max(cuts, -(-band_bytes // max(room // _ENTRIES_NEEDED, NEGLIGIBLE_BYTES)))
    return -(-rows // cuts)


class Cached(Column):
    """The rows of some chunked arrays, end to end. A read decodes each chunk that it needs once."""

    def __init__(self, name: str, arrays: Sequence[ChunkedArray], room: int) -> None:
        first, lengths = arrays[0], [len(array) for array in arrays]
        nbytes = sum(len(array) * array.row_bytes for array in arrays)
        spec, row_bytes = Spec.plain(first.dtype, first.shape[1:]), nbytes / max(sum(lengths), 1)
        super().__init__(sum(lengths), spec, name=name, row_bytes=row_bytes)
        self.arrays, self.cache = arrays, ChunkCache(room)
        self._may_change = any(array.may_change for array in arrays)
        self.bands = Grid(lengths, [array.band_rows for array in arrays])
        self.grid = self.bands.cut([_entry_rows(one, room, nbytes <= room) for one in arrays])
        #: Whether entries, which ``grid`` lays out, are smaller than bands.
        self.cuts_bands = len(self.grid) > len(self.bands)
        #: The memory that all of it needs.
        self.nbytes = nbytes + BOOKKEEPING_BYTES * len(self.grid)
        self.entries = Entries(self.grid, first.dtype, spec.shape, self.row_bytes)
        self._disk_array: DiskArray | None = None
        self._disk_objects: DiskObjects | None = None

    def keep_in(self, folder: str) -> None:
        """Keep decoded rows in a folder, for other processes and later runs too."""
        path, dtype = file_for(folder, self.name, self.arrays, "rows"), self.entries.dtype
        if dtype.hasobject:
            self._disk_objects = DiskObjects(path, self.bands, self.entries)
        elif math.prod(self.spec.shape) * dtype.itemsize:
            self._disk_array = DiskArray(path, self.bands, self.entries)

    @property
    def is_kept_on_disk(self) -> bool:
        disk = self._disk_array or self._disk_objects
        return disk is not None and not disk.has_failed

    def release(self) -> None:
        """Let go of memory and of the disk cache's file."""
        self.cache.clear()
        if disk := self._disk_array or self._disk_objects:
            disk.release()

    def _whole(self) -> Array | None:
        """The whole column as one array, once the disk cache or memory holds all of it."""
        if self._disk_array is not None and (values := self._disk_array.whole()) is not None:
            return values
        slots = self.cache.slots
        is_whole = slots is not None and slots.entries is self.entries and slots.is_complete
        return slots.values if slots is not None and is_whole else None

    @property
    def access(self) -> Access:
        if self._whole() is None:
            return Access.DECODE
        if self._disk_array is None or self._disk_array.whole() is None:
            return Access.MEMORY
        return Access.READ if self.row_bytes >= LONG_ROW_BYTES else Access.MAPPED

    def advise(self, starts: Ints, stops: Ints) -> None:
        if self._disk_array is not None:
            self._disk_array.advise(starts, stops)

    def select(self, selector: Selector) -> Array | None:
        values = self._whole()
        return None if values is None else selector(values)

    def _current_cache(self) -> ChunkCache:
        return (private_caches.get() or {}).get(self, self.cache)

    def read(self, rows: Ints, out: Array) -> None:
        if (values := self._whole()) is not None:
            gather(values, rows, out)
            return
        if (disk := self._disk_array) and disk.read(rows, out, self._decode_rows, self.cache.room):
            return
        entries = self.grid.cells_of(rows)
        with self._current_cache().holding(self.entries, keep=not self._may_change) as slots:
            missing = slots.missing(entries)
            if self.cuts_bands and len(missing):
                missing = self._with_rest_of_bands(slots, entries, missing)
            for positions in slots.visit(entries, missing, self._load_rows):
                self._copy_out(slots, rows, entries, positions, out)

    def _copy_out(
        self, slots: Slots, rows: Ints, entries: Ints, positions: Ints | None, out: Array
    ) -> None:
        chosen = slice(None) if positions is None else positions
        places = slots.places(rows[chosen], entries[chosen])

        def copy(some: slice) -> None:
            if positions is None:
                gather(slots.values, places[some], out[some])
            else:
                out[positions[some]] = slots.values[places[some]]

        in_pieces(copy, len(places), 0 if out.dtype.hasobject else self.row_bytes)

    def _with_rest_of_bands(self, slots: Slots, needed: Ints, missing: Ints) -> Ints:
        """If consecutive entries are needed, also load the rest of their bands, which is free."""
        needed = distinct(needed)
        if needed[-1] - needed[0] >= len(needed):
            return missing
        starts, stops = self.bands.bounds(self.bands.cells_of(self.grid.bounds(needed)[0]))
        first, last = self.grid.cells_of(np.array([starts[0], stops[-1] - 1]))
        entries = np.arange(first if last - first < slots.count else needed[0], last + 1)
        return np.union1d(missing, slots.missing(entries[: slots.count]))

    def _by_array(self, grid: Grid, rows: Ints) -> Iterator[tuple[ChunkedArray, int, slice]]:
        """Split ascending rows by array, as the array, its first row and a slice of ``rows``."""
        for number, place in equal_runs(grid.segments_of(rows)):
            yield self.arrays[number], grid.first_rows[number], place

    def _run(self, tasks: list[Task], nbytes: int) -> None:
        first = self.arrays[0]
        run_all(tasks, first.threads if nbytes >= PIECE_BYTES // 2 or first.in_flight > 1 else 1)

    def _load_rows(self, starts: Ints, stops: Ints, out: Array, targets: Ints) -> None:
        if self._disk_objects is None:
            self._decode_rows(starts, stops, out, targets)
        else:
            self._disk_objects.load(starts, stops, out, targets, self._decode_rows)

    def _decode_rows(self, starts: Ints, stops: Ints, out: Array, targets: Ints) -> None:
        tasks = []
        for array, first, at in self._by_array(self.bands, starts):
            tasks += array.row_tasks(starts[at] - first, stops[at] - first, out, targets[at])
        self._run(tasks, len(starts) * self.entries.entry_bytes)

    @cached_property
    def _boxes(self) -> ChunkedBoxes:
        return ChunkedBoxes(self.arrays)

    def read_boxes(self, rows: Ints, corners: Ints, out: Array) -> None:
        """Decode only the chunks under the boxes, if rows are large or lie in several chunks."""
        disk = self._disk_array
        if disk and (values := disk.mapped(rows, self._decode_rows, self.cache.room)) is not None:
            copy_boxes(values, rows, corners, out)
            return
        is_tiled = any(array.band_chunks > 1 for array in self.arrays)
        is_large = bool(self.spec.shape) and self.row_bytes >= PIECE_BYTES  # Too large to copy out.
        if not (is_tiled or is_large) or self._whole() is not None:
            super().read_boxes(rows, corners, out)
            return
        numbers = self.bands.segments_of(rows)
        corners = np.column_stack([rows - self.bands.first_rows[numbers], corners])
        self._boxes.read(self._current_cache(), numbers, corners, out[:, None])
