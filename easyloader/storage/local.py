"""Local files: few open at a time, reopened on demand, and never trusted once they have changed.

Touching a mapping past the end of its file kills the process with SIGBUS, so each copy from one is
guarded. Linux grants a *lease*, which makes a writer wait until the copy has ended. The next read
then finds the file changed. Without a lease, the file is checked before the copy, and threads that
read ahead do not use the mapping. A loop that truncates its own file then still gets an error.

A file that cannot be mapped is read by position, with many reads in flight. So is a file on a
network disk, except for the short rows that a mapping serves from the page cache.
"""

import os
import stat
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from easyloader import system
from easyloader.columns.base import Array
from easyloader.columns.memory import Bytes
from easyloader.errors import DataFileError
from easyloader.order.grid import Ints, offsets_of
from easyloader.storage.sources import MANY_IN_FLIGHT, ByteSource, Identity, merge_ranges
from easyloader.threads import abandoned
from easyloader.tuning import FEW_READS, GAP_BYTES

#: An open file takes up to three descriptors, and the program needs its own.
_DESCRIPTORS_PER_FILE, _MOST_OPEN = 8, 4096
#: Advice is skipped if a sample of this many of its ranges is in the page cache.
_PROBES = 8


class Stamp(NamedTuple):
    """What tells one state of a file from another, on any machine that mounts it."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, file: str | int) -> "Stamp":
        status = os.stat(file)
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


def version_of(path: str) -> Identity:
    """A file's stamp and its ``ctime``, which reveals a copy that kept the old file's times."""
    return *Stamp.of(path), os.stat(path).st_ctime_ns


def identity_of(path: str) -> Identity:
    return os.path.realpath(path), *version_of(path)


def advise_ranges(descriptor: int, starts: Ints, stops: Ints) -> None:
    """Have the kernel start on some ranges of a file, unless they seem to be cached."""
    probes = (stops[:: max(1, len(stops) // _PROBES)] - 1).tolist()
    if all(system.is_cached(descriptor, address) for address in probes):
        return
    ascending = np.argsort(starts)
    starts, stops = starts[ascending], stops[ascending]
    for first, end in merge_ranges(starts, stops, 4 * GAP_BYTES, int(stops.max()) + 1):
        system.will_need(descriptor, int(starts[first]), int(stops[end - 1]))


def _joined(slices: list[slice], memory: Bytes) -> Bytes:
    return np.frombuffer(b"".join(map(memory.data.__getitem__, slices)), np.uint8)


class OpenFiles:
    """Limits how many files are open, by calling ``let_go`` on the one that opened first."""

    def __init__(self, most: int, let_go: Callable[[Any], None]) -> None:
        self._most, self._let_go = most, let_go
        self._holders: OrderedDict[weakref.ref[Any], None] = OrderedDict()
        self._new_lock()
        system.on_fork(in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def admit(self, holder: object) -> None:
        """Make room for an object that is about to open its file."""
        most = min(max(system.most_descriptors() // _DESCRIPTORS_PER_FILE, 2), self._most)
        reference = weakref.ref(holder, lambda dead: self._holders.pop(dead, None))
        with self._lock:
            self._holders.pop(reference, None)
            while len(self._holders) >= most:
                if (oldest := self._holders.popitem(last=False)[0]()) is not None:
                    self._let_go(oldest)
            self._holders[reference] = None


_open_files = OpenFiles(_MOST_OPEN, methodcaller("release"))


class _Handle:
    """One process's descriptor and mapping. They stay open for as long as a read refers to them."""

    def __init__(self, path: str) -> None:
        self.descriptor, self.pid = system.open_to_read(path), os.getpid()
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self.mapping: Bytes | None = None
        #: The threads that share the lease, which belongs to the descriptor.
        self._copying: set[int] = set()
        self._lock = threading.Lock()
        self.is_leased = self.was_leased = False

    def begin_copy(self) -> None:
        with self._lock:
            if not self._copying:
                self.is_leased = system.take_lease(self.descriptor)
                self.was_leased |= self.is_leased
            self._copying.add(threading.get_ident())

    def end_copy(self) -> None:
        with self._lock:
            self._copying.discard(threading.get_ident())
            if not self._copying and self.was_leased:
                system.end_lease(self.descriptor)


class LocalFile(ByteSource):
    """A file by its path. With ``locks``, it keeps HDF5's writers out while it is open."""

    def __init__(self, path: str, locks: bool = True) -> None:
        self.name, self._locks = os.path.abspath(path), locks
        if not stat.S_ISREG(os.stat(self.name).st_mode):
            raise DataFileError(f"{self.name} is not a file")
        self._stamp, self.identity = Stamp.of(self.name), identity_of(self.name)
        self.size, self._can_map = self._stamp.size, True
        if system.is_on_network(self.name):
            self.in_flight = MANY_IN_FLIGHT
        self._handle: _Handle | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_handle": None}

    def _open(self) -> _Handle:
        handle = self._handle
        if handle is None or handle.pid != os.getpid():
            self._handle = None
            _open_files.admit(self)
            handle = _Handle(self.name)
            self.compare(handle.descriptor)
            if self._locks:  # The lock only warns writers off. Reads are guarded by the stamp.
                system.lock_shared(handle.descriptor)
            self._handle = handle
        return handle

    def compare(self, file: str | int) -> None:
        """Raise unless a path or a descriptor is of this file, unchanged."""
        status = os.stat(file)
        if (status.st_ino, status.st_size, status.st_mtime_ns) != self._stamp:
            raise DataFileError(
                f"{self.name} was changed, cut short or replaced after it was opened; "
                "build the dataset again"
            )

    def check(self) -> None:
        self.compare(self._open().descriptor)

    def _fill(self, handle: _Handle, buffer: memoryview, start: int) -> None:
        if system.read_at(handle.descriptor, buffer, start) < len(buffer):
            self.compare(handle.descriptor)
            raise DataFileError(f"{self.name} ends before byte {start + len(buffer):,}")

    def fetch(self, start: int, stop: int) -> memoryview:
        data = np.empty(stop - start, np.uint8).data
        self._fill(self._open(), data, start)
        return data

    def read(self, starts: Ints, stops: Ints) -> Iterator[memoryview]:
        """Many short ranges are copied out of the mapping, which saves a system call for each."""
        lengths = stops - starts
        are_many_and_short = len(starts) > FEW_READS and lengths.mean() < GAP_BYTES
        if self.in_flight == 1 and are_many_and_short and stops.max() <= self.size:
            slices = list(map(slice, starts.tolist(), stops.tolist()))
            if (joined := self.with_mapping(partial(_joined, slices))) is not None:
                bounds = offsets_of(lengths).tolist()
                return map(joined.data.__getitem__, map(slice, bounds, bounds[1:]))
        return super().read(starts, stops)

    def read_into(self, starts: Sequence[int], buffers: Sequence[Bytes] | Array) -> None:
        if self.in_flight > 1 and len(starts) > 1:
            super().read_into(starts, buffers)
            return
        handle = self._open()
        for start, buffer in zip(starts, buffers, strict=True):
            self._fill(handle, buffer.data, start)
        self.compare(handle.descriptor)

    def with_mapping(self, copy: Callable[[Bytes], Array], *, open: bool = True) -> Array | None:
        handle = self._open()
        if handle.mapping is None and not (open and self._can_map):
            return None
        try:
            handle.begin_copy()
            is_safe = handle.is_leased or system.MAPPINGS_KEEP_THEIR_FILE
            # Without a lease, stay off the mapping if one was granted before, since a writer has
            # then come, and on a thread that reads ahead, which is where ``abandoned`` is set.
            if not is_safe and (handle.was_leased or abandoned.get() is not None):
                return None
            self.compare(handle.descriptor)
            if handle.mapping is None:
                if (mapping := system.map_file(handle.descriptor)) is None:
                    self._can_map, self.in_flight = False, MANY_IN_FLIGHT
                    return None
                handle.mapping = np.frombuffer(mapping, np.uint8)
            copied = copy(handle.mapping)
            if not handle.is_leased:
                self.compare(handle.descriptor)
            return copied
        finally:
            handle.end_copy()

    def advise(self, starts: Ints, stops: Ints) -> None:
        handle = self._open()
        advise_ranges(handle.descriptor, starts, stops)

    def release(self) -> None:
        self._handle = None

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None and handle.pid == os.getpid():
            # A forked child shares the lock, and would keep it for as long as it lives.
            system.unlock(handle.descriptor)
