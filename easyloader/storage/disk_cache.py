"""Decoded rows in a local folder, shared by every process and run of one user.

Each column has one file, named by a hash of its sources' identities, so that a source that changes
gets another file. The file holds a body, and after it a byte for each band that marks it as stored.

A process stores a band in this order: lock it, decode it, write it, wait for the disk, mark it.
So a marked band is whole, however the process or the machine stops, and the system frees the locks.
Locks only keep two processes from decoding the same band, since both would write the same bytes.
Nothing is written through a mapping, where a full disk would kill the process.
"""

import hashlib
import os
import struct
import threading
import time
import warnings
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from easyloader import system
from easyloader.columns.base import Array
from easyloader.columns.gather import gather
from easyloader.columns.memory import as_bytes
from easyloader.order.grid import Grid, Ints, distinct, offsets_of
from easyloader.storage.cache import Decode, Entries
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.local import advise_ranges
from easyloader.storage.packing import Unpackable, pack, unpack
from easyloader.storage.remote import is_url, without_secrets
from easyloader.threads import abandoned, in_pieces

#: Part of every file's name. Raise it whenever the layout or the meaning of the values changes.
_FORMAT = 1
#: The most bytes and bands that are locked and decoded before one wait for the disk.
_GROUP_BYTES, _GROUP_BANDS = 32 << 20, 1024
_POLL_SECONDS = 0.005
#: Locks lie this far beyond the body, since on Windows a locked byte cannot be read.
_LOCKS_OFFSET = 1 << 40

#: A lock for each file among this process's threads, since the system's locks are by process.
_thread_locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
system.on_fork(in_child=_thread_locks.clear)


def cache_folder(cache_dir: Any) -> str:
    if not isinstance(cache_dir, str | os.PathLike) or not os.fspath(cache_dir):
        raise TypeError(f"cache_dir must be the path of a folder, not {cache_dir!r:.80}")
    if isinstance(cache_dir, str) and is_url(cache_dir):
        raise ValueError(f"cache_dir must be a local folder, not {without_secrets(cache_dir)}")
    folder = os.path.abspath(os.path.expanduser(cache_dir))
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise NotADirectoryError(f"cache_dir must be a folder, but {folder} is a file")
    return folder


def file_for(folder: str, name: str, arrays: Sequence[ChunkedArray], layout: str) -> str:
    """The path of the file for some arrays. ``name`` is how an error refers to them."""
    if any(array.identity is None or array.may_change for array in arrays):
        raise ValueError(
            f"cache_dir cannot keep {name}, since nothing would show that its source has "
            "changed; it needs a path, or a URL with an ETag or a time of change"
        )
    facts = [(one.identity, one.shape, one.chunk_shape, repr(one.dtype)) for one in arrays]
    digest = hashlib.sha256(ascii((_FORMAT, system.user_id(), layout, facts)).encode())
    return os.path.join(folder, f"{digest.hexdigest()}.rows")


class _Handle:
    """One process's descriptor and mapping. They stay open for as long as a read refers to them."""

    def __init__(self, path: str, bands: int) -> None:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        self.descriptor, self.pid = system.open_private(path), os.getpid()
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self.thread_lock = _thread_locks.setdefault(path, threading.RLock())
        #: The marks, as last seen.
        self.stored = np.zeros(bands, bool)
        self.is_complete = self.has_tried_mapping = False
        self.mapping: Array | None = None


class _DiskCache(ABC):
    """Locks, fills and marks the bands of one file. Subclasses lay out its body."""

    def __init__(self, path: str, bands: Grid, entries: Entries, body_bytes: int) -> None:
        self._path, self._bands, self._entries, self._body_bytes = path, bands, entries, body_bytes
        self._first_lock = body_bytes + _LOCKS_OFFSET
        #: Once a write has failed, what is stored is still used, and nothing is added.
        self.has_failed = False
        self._handle: _Handle | None = None
        self._open()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_handle": None}

    def release(self) -> None:
        self._handle = None

    def _open(self) -> _Handle:
        handle = self._handle
        if handle is None or handle.pid != os.getpid():
            handle, end = _Handle(self._path, len(self._bands)), self._body_bytes + len(self._bands)
            if os.fstat(handle.descriptor).st_size <= end and not self.has_failed:
                with self._warning_on_failure():  # Extend it by a byte that lies past the marks.
                    system.write_at(handle.descriptor, b"\0", end)
            self._refresh(handle, 0, len(self._bands))
            self._handle = handle
        return handle

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, Unpackable) as error:
            self.has_failed = True
            folder = os.path.dirname(self._path)
            warnings.warn(f"cache_dir {folder} can take no more rows: {error}", stacklevel=2)

    def _refresh(self, handle: _Handle, first: int, end: int) -> None:
        """Read the marks of a range of bands again, since another process may have set some."""
        marks = np.zeros(end - first, np.uint8)
        system.read_at(handle.descriptor, marks.data, self._body_bytes + first)
        handle.stored[first:end] |= marks == 1
        handle.is_complete = bool(handle.stored.all())

    def _missing(self, handle: _Handle, bands: Ints) -> Ints:
        """Those of some ascending bands that no process has stored."""
        if len(bands):
            self._refresh(handle, bands.item(0), bands.item(-1) + 1)
        return bands[~handle.stored[bands]]

    def _fill(self, handle: _Handle, rows: Ints, decode: Decode, room: int = 0) -> bool:
        """Store the bands of some rows, or wait for whoever does. False if the disk has failed."""
        bands = self._bands.cells_of(rows)
        missing = distinct(bands[~handle.stored[bands]])
        while len(missing) and not self.has_failed:
            if (flag := abandoned.get()) is not None and flag.is_set:
                raise CancelledError
            with handle.thread_lock, ExitStack() as locks:
                locked = self._lock_some(handle, self._missing(handle, missing), locks)
                if len(own := self._missing(handle, locked)):
                    self._store(handle, own, decode, max(room, _GROUP_BYTES))
                    self._mark(handle, own)
            missing = self._missing(handle, missing)
            if len(missing) and not len(locked):
                time.sleep(_POLL_SECONDS)
        return not len(missing)

    def _lock_some(self, handle: _Handle, bands: Ints, locks: ExitStack) -> Ints:
        """Lock one group's worth of these bands, skipping those that another process holds."""
        most = min(_GROUP_BYTES // (self._bands.size * self._entries.row_bytes), _GROUP_BANDS)
        locked = []
        for band in bands.tolist():
            if system.lock_byte(handle.descriptor, self._first_lock + band):
                locks.callback(system.unlock_byte, handle.descriptor, self._first_lock + band)
                locked.append(band)
                if len(locked) >= most:
                    break
        return np.array(locked, np.int64)

    def _mark(self, handle: _Handle, bands: Ints) -> None:
        if not self.has_failed:
            with self._warning_on_failure():
                system.sync_data(handle.descriptor)
                for band in bands.tolist():
                    system.write_at(handle.descriptor, b"\1", self._body_bytes + band)

    def _decoded(self, starts: Ints, stops: Ints, decode: Decode) -> list[Array]:
        offsets = offsets_of(stops - starts)
        # Zeroed, since a chunk at an edge would carry old memory to the disk.
        values = np.zeros((offsets[-1], *self._entries.row_shape), self._entries.dtype)
        decode(starts, stops, values, offsets[:-1])
        return np.split(values, offsets[1:-1])

    @abstractmethod
    def _store(self, handle: _Handle, bands: Ints, decode: Decode, room: int) -> None:
        """Decode and write some bands, in about so much memory."""


class DiskArray(_DiskCache):
    """Rows of a fixed size. The body is the whole column, as it would lie in memory."""

    def __init__(self, path: str, bands: Grid, entries: Entries) -> None:
        self._shape = bands.first_rows.item(-1), *entries.row_shape
        self._row_bytes = entries.dtype.itemsize * int(np.prod(entries.row_shape))
        super().__init__(path, bands, entries, self._shape[0] * self._row_bytes)

    def _store(self, handle: _Handle, bands: Ints, decode: Decode, room: int) -> None:
        starts, stops = self._bands.bounds(bands)
        step = max(1, room // self._row_bytes)  # A band that exceeds the room is decoded in parts.
        for offset in range(0, int((stops - starts).max()), step):
            firsts = starts[starts + offset < stops] + offset
            ends = np.minimum(firsts + step, stops[starts + offset < stops])
            blocks = self._decoded(firsts, ends, decode)
            with self._warning_on_failure():
                for first, block in zip(firsts.tolist(), blocks, strict=True):
                    system.write_at(
                        handle.descriptor, as_bytes(block).data, first * self._row_bytes
                    )
            if self.has_failed:
                return
            del blocks, block

    def _mapping(self, handle: _Handle) -> Array | None:
        """The whole column, of which only stored rows may be touched; None if it cannot be had."""
        if not handle.has_tried_mapping:
            if (memory := system.map_file(handle.descriptor, self._body_bytes)) is not None:
                handle.mapping = np.ndarray(self._shape, self._entries.dtype, memory)
            handle.has_tried_mapping = True
        return handle.mapping

    def whole(self) -> Array | None:
        handle = self._open()
        return self._mapping(handle) if handle.is_complete else None

    def mapped(self, rows: Ints, decode: Decode, room: int) -> Array | None:
        """The mapping, once these rows are stored; None if they cannot be stored or mapped."""
        handle = self._open()
        return self._mapping(handle) if self._fill(handle, rows, decode, room) else None

    def read(self, rows: Ints, out: Array, decode: Decode, room: int) -> bool:
        """Copy rows out, storing any that are missing first. False if that could not be done."""
        handle = self._open()
        if not self._fill(handle, rows, decode, room):
            return False
        if (values := self._mapping(handle)) is not None:
            in_pieces(
                lambda some: gather(values, rows[some], out[some]), len(rows), self._row_bytes
            )
            return True
        buffers = as_bytes(out).reshape(len(rows), -1)
        return all(
            system.read_at(handle.descriptor, buffer.data, row * self._row_bytes) == len(buffer)
            for row, buffer in zip(rows.tolist(), buffers, strict=True)
        )

    def advise(self, starts: Ints, stops: Ints) -> None:
        handle = self._open()
        if handle.is_complete and len(starts):
            advise_ranges(handle.descriptor, starts * self._row_bytes, stops * self._row_bytes)


class DiskObjects(_DiskCache):
    """Text and ragged rows. Each band is a record at the file's end, and the body says where."""

    #: A record's address, length and checksum.
    _PLACE = struct.Struct("<QQI")

    def __init__(self, path: str, bands: Grid, entries: Entries) -> None:
        super().__init__(path, bands, entries, len(bands) * self._PLACE.size)

    def _store(self, handle: _Handle, bands: Ints, decode: Decode, room: int) -> None:
        blocks = self._decoded(*self._bands.bounds(bands), decode)
        descriptor, end_lock = handle.descriptor, self._first_lock - 1
        with self._warning_on_failure(), ExitStack() as locks:
            while not system.lock_byte(descriptor, end_lock):
                time.sleep(_POLL_SECONDS)
            locks.callback(system.unlock_byte, descriptor, end_lock)
            for band, record in zip(bands.tolist(), map(pack, blocks), strict=True):
                address = os.fstat(descriptor).st_size
                system.write_at(descriptor, record, address)
                place = self._PLACE.pack(address, len(record), zlib.crc32(record, band))
                system.write_at(descriptor, place, band * self._PLACE.size)

    def _band(self, band: int, length: int) -> Array | None:
        handle, place = self._open(), bytearray(self._PLACE.size)
        system.read_at(handle.descriptor, memoryview(place), band * self._PLACE.size)
        address, size, checksum = self._PLACE.unpack(place)
        if not handle.stored[band] or not 0 < size <= os.fstat(handle.descriptor).st_size - address:
            return None
        record = bytearray(size)
        system.read_at(handle.descriptor, memoryview(record), address)
        if zlib.crc32(record, band) != checksum:
            return None
        return unpack(record, (length, *self._entries.row_shape), self._entries.dtype)

    def load(self, starts: Ints, stops: Ints, out: Array, targets: Ints, decode: Decode) -> None:
        """Do what ``decode`` does, but call it only for runs that are not stored or are damaged."""
        self._fill(self._open(), starts, decode)
        bands = self._bands.cells_of(starts)
        runs = np.column_stack([bands, *self._bands.bounds(bands), starts, stops, targets])
        left = []
        for at, (band, first, end, start, stop, target) in enumerate(runs.tolist()):
            if (values := self._band(band, end - first)) is None:
                left.append(at)
            else:
                out[target : target + stop - start] = values[start - first : stop - first]
        if left:
            decode(starts[left], stops[left], out, targets[left])
