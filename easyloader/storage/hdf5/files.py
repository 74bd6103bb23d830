"""Open files: few at a time, reopened on demand, and never trusted once they have changed."""

import fcntl
import mmap
import os
import stat
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import methodcaller
from typing import Any, NamedTuple

import h5py
import numpy as np

from easyloader.columns.base import Array
from easyloader.errors import DataFileError

#: An open file takes up to three descriptors, and the program needs its own.
_DESCRIPTORS_PER_FILE, _MOST_OPEN = 8, 4096
#: HDF5 takes about half a megabyte for each.
_MOST_OPEN_IN_H5PY = 64
#: Of a file that the user has lent, which only h5py reads.
_NO_DESCRIPTOR = -1


class Stamp(NamedTuple):
    """What tells one state of a file from another, on any machine that mounts it."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, file: str | int) -> "Stamp":
        status = os.stat(file)
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class Handle:
    """One process's hold on a file. Readers keep it alive, so letting go of it is always safe."""

    def __init__(self, descriptor: int, h5: h5py.File | None = None) -> None:
        self.descriptor, self.h5, self.pid = descriptor, h5, os.getpid()
        self.datasets: dict[str, h5py.Dataset] = {}
        self._memory: Array | None = None
        if descriptor != _NO_DESCRIPTOR:
            weakref.finalize(self, os.close, descriptor).atexit = False

    def forget_h5(self) -> None:
        self.h5, self.datasets = None, {}

    @property
    def is_mapped(self) -> bool:
        return self._memory is not None

    @property
    def memory(self) -> Array:
        """The whole file, mapped."""
        if self._memory is None:
            self._memory = np.frombuffer(
                mmap.mmap(self.descriptor, 0, prot=mmap.PROT_READ), np.uint8
            )
        return self._memory


class _Holders:
    """Has the oldest holder let go when there would otherwise be too many."""

    def __init__(self, most: int, let_go: Callable[[Any], None]) -> None:
        self._most, self._let_go = most, let_go
        self._holders: OrderedDict[weakref.ref[Any], None] = OrderedDict()
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def admit(self, holder: object) -> None:
        most = min(max(os.sysconf("SC_OPEN_MAX") // _DESCRIPTORS_PER_FILE, 2), self._most)
        reference = weakref.ref(holder, lambda dead: self._holders.pop(dead, None))
        with self._lock:
            self._holders.pop(reference, None)
            while len(self._holders) >= most:
                if (oldest := self._holders.popitem(last=False)[0]()) is not None:
                    self._let_go(oldest)
            self._holders[reference] = None


_open_files = _Holders(_MOST_OPEN, methodcaller("release"))
_open_in_h5py = _Holders(_MOST_OPEN_IN_H5PY, Handle.forget_h5)


def read_only_on_disk(h5: h5py.File) -> bool:
    """Whether the bytes on disk are all there is to the file."""
    return bool(h5.driver == "sec2" and h5.id.get_intent() == h5py.h5f.ACC_RDONLY)


class DataFile:
    """An HDF5 file, known by its path and its stamp, or lent by the user as an ``h5py.File``."""

    def __init__(self, source: str | h5py.File, locking: bool | str | None = None) -> None:
        self._locking = locking
        self._handle: Handle | None = None
        self._lent: Handle | None = None
        self._stamp: Stamp | None = None
        #: Whether only h5py can read it, as when this process may write to it; known after ``h5``.
        self.volatile = self._has_opened = False
        if isinstance(source, str):
            self.path = os.path.abspath(source)
            if not stat.S_ISREG(os.stat(self.path).st_mode):
                raise DataFileError(f"{self.path} is not a file")
            self._stamp = Stamp.of(self.path)
        else:
            self._borrow(source)

    def _borrow(self, h5: h5py.File) -> None:
        if not h5:
            raise ValueError("the h5py.File is closed")
        self.path, self._driver = os.path.abspath(h5.filename), h5.driver
        if read_only_on_disk(h5) and os.path.exists(self.path):
            self._stamp = Stamp.of(h5.id.get_vfd_handle())
            if self._stamp == Stamp.of(self.path):
                # A second opening in one process must ask for the locking of the first.
                locks, optional = h5.id.get_access_plist().get_file_locking()
                self._locking = "best-effort" if locks and optional else bool(locks)
                return
        self._lent, self.volatile, self._stamp = Handle(_NO_DESCRIPTOR, h5), True, None

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_handle": None, "_lent": None}
        if self._lent is not None:
            if self._driver != "sec2":
                raise TypeError(
                    f"{self.path} is open with the {self._driver!r} driver, which other processes "
                    "cannot share; give its path instead"
                )
            self.h5().flush()
        if self.volatile:
            state["_writer"] = os.getpid()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("_writer", os.getpid()) != os.getpid():
            state["_locking"] = False  # The process that pickled it may hold the writer's lock.
        vars(self).update(state)

    def open(self) -> Handle:
        handle = self._lent or self._handle
        if handle is None or (handle.pid != os.getpid() and not self.volatile):
            self._handle = None
            _open_files.admit(self)
            handle = Handle(os.open(self.path, os.O_RDONLY))
            self.check(handle)
            if self._locking is not False and not self.volatile:
                with suppress(OSError):  # Only a courtesy to writers: the stamp guards the reads.
                    fcntl.flock(handle.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            self._handle = handle
        return handle

    def check(self, handle: Handle | None = None) -> None:
        """Refuse to go on if the open file, or else the one at the path, has changed."""
        if self._stamp is not None:
            self._compare(self.path if handle is None else handle.descriptor)

    def _compare(self, file: str | int) -> None:
        status = os.stat(file)
        if (status.st_ino, status.st_size, status.st_mtime_ns) != self._stamp:
            raise DataFileError(
                f"{self.path} was changed, cut short or replaced after it was opened; "
                "build the dataset again"
            )

    @property
    def size(self) -> int:
        return self._stamp.size if self._stamp else 0

    def h5(self, handle: Handle | None = None) -> h5py.File:
        handle = handle or self.open()
        if h5 := handle.h5:
            return h5
        if handle is self._lent:
            raise DataFileError(f"{self.path} was given as an open h5py.File and has been closed")
        handle.forget_h5()
        _open_in_h5py.admit(handle)
        try:
            h5 = h5py.File(self.path, "r", driver="sec2", locking=self._locking)
        except OSError as error:
            self.check()
            self.release()
            raise DataFileError(f"{self.path} cannot be opened as HDF5: {error}") from None
        if self._stamp is not None:
            if h5.id.get_intent() == h5py.h5f.ACC_RDONLY:
                self._compare(h5.id.get_vfd_handle())
            elif not self._has_opened:  # HDF5 has shared the state of a writer in this process.
                self.volatile, self._stamp = True, None
        handle.h5, self._has_opened = h5, True
        return h5

    def release(self) -> None:
        """Let go of the file, which closes it once no read is under way."""
        self._handle = None

    def close(self) -> None:
        """Close the file now, even if a traceback still refers to its objects."""
        handle, self._handle = self._handle, None
        if handle is None:
            return
        # A forked child shares these locks, and would keep them for as long as it lives.
        locked = [handle.descriptor]
        if handle.h5 and h5py.h5f.get_obj_count(handle.h5.id, h5py.h5f.OBJ_FILE) == 1:
            locked.append(handle.h5.id.get_vfd_handle())
        for descriptor in locked if handle.pid == os.getpid() and not self.volatile else ():
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        if handle.h5 is not None:
            handle.h5.close()

    @contextmanager
    def naming_faults(self, what: str) -> Iterator[None]:
        """Give whatever h5py raises over damage a message that names the file and the place."""
        try:
            yield
        except DataFileError:
            raise
        except (OSError, RuntimeError, KeyError) as error:
            self.check(self._handle)
            raise DataFileError(f"cannot read {what} in {self.path}: {error}") from error
