"""Parts of the members that a key with ``*`` stands for, read without the rest of them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from easyloader.columns.base import Array, Column, Spec
from easyloader.columns.casts import checked_cast
from easyloader.columns.composed import concatenated
from easyloader.order.grid import Ints, expand
from easyloader.storage.boxes import ChunkedBoxes, read_contiguous_boxes
from easyloader.storage.cached import Cached
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.hdf5.chunked import DirectChunks
from easyloader.storage.hdf5.index import INDIRECT
from easyloader.storage.hdf5.routes import choose_route
from easyloader.storage.hdf5.sliced import SlicedDataset, Stored
from easyloader.storage.mapped import Fetched, Mapped

if TYPE_CHECKING:
    from easyloader.storage.hdf5.members import Members


def _as_type(values: Array, dtype: np.dtype[Any], name: str) -> Array:
    """A member's values, ready to be assigned to an array of the type that all members share."""
    return checked_cast(values, dtype, name, exact=True) if dtype.kind in "biufc" else values


class _Retyped(ChunkedArray):
    """A member that is stored in another type than the one that all members share."""

    def __init__(self, stored: ChunkedArray, dtype: np.dtype[Any], name: str) -> None:
        super().__init__(stored.shape, dtype, stored.chunk_shape)
        self._stored, self._name, self.may_change = stored, name, stored.may_change
        self.identity, self.in_flight = stored.identity, stored.in_flight

    def read_chunks(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        decoded = np.zeros((len(chunks), *self.chunk_shape), self._stored.dtype)
        self._stored.read_chunks(chunks, decoded)
        for buffer, values in zip(buffers, decoded, strict=True):
            buffer[...] = _as_type(values, self.dtype, self._name)


def _open(scan: "Members", row: int, dtype: np.dtype[Any]) -> ChunkedArray:
    """One member as an array of its own."""
    file, path = scan.file, scan.paths[row]
    what = f"{path!r} in {file.path}"
    if file.bytes is not None and file.is_remote and scan.addresses[row] != INDIRECT:
        own_type, shape = scan.forms[scan.form_numbers[row]]
        spec, address = Spec.plain(own_type, shape[1:]), int(scan.addresses[row])
        fetched = Fetched(file.bytes, shape[0], spec, address)
        return fetched if own_type == dtype else _Retyped(fetched, dtype, what)
    with file.naming_faults(repr(path)):
        dataset = file.h5()[path]
        stored = Stored(file, path, dataset, file)
        is_at_home = dataset.id.fileno == file.h5().id.fileno
        index = choose_route(dataset, file, what).chunks if is_at_home else None
        array = (
            SlicedDataset(stored, dataset)
            if index is None or file.bytes is None
            else DirectChunks(stored, file.bytes, dataset, index)
        )
    return array if array.dtype == dtype else _Retyped(array, dtype, what)


def _shapes(scan: "Members") -> Ints:
    """A line for each member, with its shape."""
    return np.array([shape for _, shape in scan.forms], np.int64)[scan.form_numbers]


class MemberRows(Cached):
    """A row from each member.

    Whole rows are cached one to an entry. Boxes, and the items that ``explode`` asks for, are read
    straight from a contiguous member, and otherwise through a cache of the members' own chunks.
    """

    def __init__(
        self,
        name: str,
        arrays: Sequence[ChunkedArray],
        room: int,
        scans: Sequence["Members"],
        dtype: np.dtype[Any],
    ) -> None:
        super().__init__(name, arrays, room)
        self._scans, self._value_type, self._room = scans, dtype, room
        self._is_remote = any(scan.file.is_remote for scan in scans)
        self._folder: str | None = None

    def keep_in(self, folder: str) -> None:
        super().keep_in(folder)
        self._folder = folder

    def release(self) -> None:
        super().release()
        if "_chunked" in vars(self):
            self._chunked[1].release()

    @cached_property
    def _shapes(self) -> Ints:
        return np.concatenate([_shapes(scan) for scan in self._scans])

    def shapes(self, rows: Ints) -> Ints:
        return self._shapes[rows]

    @cached_property
    def _members(self) -> list[tuple["Members", int]]:
        return [(scan, row) for scan in self._scans for row in range(len(scan.paths))]

    @cached_property
    def _addresses(self) -> Ints:
        return np.concatenate([scan.addresses for scan in self._scans])

    @cached_property
    def _is_chunked(self) -> Array:
        """Marks the rows that are remote, or do not lie in their file in one piece."""
        return (self._addresses == INDIRECT) | self._is_remote

    @cached_property
    def _chunked(self) -> tuple[Ints, ChunkedBoxes]:
        """The rows that ``_is_chunked`` marks, and the reader of their boxes."""
        rows = np.flatnonzero(self._is_chunked)
        reader = ChunkedBoxes(self._opened(rows))
        if self._folder is not None:
            reader.keep_in(self._folder, self.name)
        return rows, reader

    def _opened(self, rows: Ints) -> list[ChunkedArray]:
        members = [self._members[row] for row in rows.tolist()]
        return [_open(scan, row, self._value_type) for scan, row in members]

    def read_boxes(self, rows: Ints, corners: Ints, out: Array) -> None:
        is_chunked = self._is_chunked[rows]
        if is_chunked.any():
            known, reader = self._chunked
            boxes = out if is_chunked.all() else np.empty_like(out[is_chunked])
            numbers = known.searchsorted(rows[is_chunked])
            reader.read(self._current_cache(), numbers, corners[is_chunked], boxes)
            if boxes is not out:
                out[is_chunked] = boxes
        for place in np.flatnonzero(~is_chunked).tolist():
            self._read_contiguous(rows[place], corners[place : place + 1], out[place : place + 1])

    def _read_contiguous(self, row: int, corner: Ints, out: Array) -> None:
        scan, own = self._members[row]
        dtype, shape = scan.forms[scan.form_numbers[own]]
        box = out if dtype == out.dtype else np.empty(out.shape, dtype)
        assert scan.file.bytes is not None  # A member has an address only if its file has bytes.
        read_contiguous_boxes(scan.file.bytes, [int(scan.addresses[own])], [shape], corner, box)
        if box is not out:
            out[...] = _as_type(box, out.dtype, f"{scan.paths[own]!r} in {scan.file.path}")

    def items(self) -> Column | None:
        return self._items

    @cached_property
    def _items(self) -> Column | None:
        """It is made once, so that all datasets that explode this column share its cache."""
        shapes, dtype = self._shapes, self._value_type
        if not shapes.all(axis=1).any() or (shapes[:, 1:] != shapes[0, 1:]).any():
            return None
        filled = np.flatnonzero(shapes[:, 0])
        types = {form[0] for scan in self._scans for form in scan.forms if math.prod(form[1])}
        if types != {dtype} or self._is_chunked[filled].any():
            items = Cached(self.name, self._opened(filled), self._room)
            if self._folder is not None:
                items.keep_in(self._folder)
            return items
        spec = Spec.plain(dtype, tuple(shapes[0, 1:].tolist()))
        scans = [scan for scan in self._scans if _shapes(scan)[:, 0].any()]
        return concatenated([self._mapped_items(scan, spec) for scan in scans])

    def _mapped_items(self, scan: "Members", spec: Spec) -> Column:
        lengths, item_bytes = _shapes(scan)[:, 0], math.prod(spec.shape) * spec.dtype.itemsize
        within = expand(np.zeros_like(lengths), lengths) * item_bytes
        starts = np.repeat(scan.addresses, lengths) + within
        assert scan.file.bytes is not None
        return Mapped(self.name, scan.file.bytes, len(starts), spec, starts, extent_rows=1)
