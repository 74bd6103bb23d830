"""An HDF5 file: h5py for its structure, and a byte source for the data that is read directly.

An ``h5py.File`` that the user gives is opened again by its path if it is a plain file that is open
only for reading. Any other is *lent*: it is read only through the user's own object. Rows from a
lent file are cached only if it is open for reading, since otherwise they may change.

A file that is given by its path, but that this process also has open for writing, is likewise read
only through h5py, and never cached.

h5py reads a remote file through a :class:`Stream`.
"""

import atexit
import gc
import io
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.context import get_spawning_popen
from operator import methodcaller
from typing import Any

import h5py
from h5py import h5f

from easyloader import system
from easyloader.errors import DataFileError
from easyloader.storage.hdf5.stream import Stream
from easyloader.storage.local import LocalFile, OpenFiles, Stamp
from easyloader.storage.sources import ByteSource, Identity

#: h5py's names for the driver of ordinary files.
PLAIN_DRIVERS = ("sec2", "windows")

#: HDF5 takes about half a megabyte for each open file.
_open_in_h5py = OpenFiles(64, methodcaller("forget"))
#: The files that may be open for writing, and the remote ones that h5py has opened.
_written: weakref.WeakSet["DataFile"] = weakref.WeakSet()
_streamed: weakref.WeakSet["DataFile"] = weakref.WeakSet()


def _flush_written() -> None:
    """Flush files before a fork, so that the child inherits no unwritten chunks.

    A child that reads would write those out, at addresses that the parent then uses for other data.
    """
    for file in list(_written):
        with suppress(OSError, ValueError):
            file.flush()


system.on_fork(before=_flush_written)


@atexit.register
def _close_streamed() -> None:
    """Close remote files at exit. HDF5 would do so after Python has shut down, and then crash."""
    for file in list(_streamed):
        file.close()


def locking_of(h5: h5py.File) -> bool | str:
    """A file's ``locking`` option, which HDF5 requires a second opening in one process to match."""
    locks, optional = h5.id.get_access_plist().get_file_locking()
    return "best-effort" if locks and optional else bool(locks)


def _file_under(h5: h5py.File) -> tuple[str, int] | None:
    """The path and descriptor of the plain file that an ``h5py.File`` reads, if it is one."""
    if h5.id.get_intent() != h5f.ACC_RDONLY:
        return None
    if h5.driver in PLAIN_DRIVERS:
        return h5.filename, h5.id.get_vfd_handle()
    if h5.driver != "fileobj" or not h5.filename.startswith(("<_io.BufferedReader", "<_io.FileIO")):
        return None
    # h5py names the file after the object's repr, and offers no other way back to the object.
    objects = [one for one in gc.get_objects() if type(one) in (io.BufferedReader, io.FileIO)]
    raws = [getattr(one, "raw", one) for one in objects if ascii(one) == h5.filename]
    plain = [raw for raw in raws if type(raw) is io.FileIO and not raw.closed]
    if len(plain) < len(raws) or len({Stamp.of(raw.fileno()) for raw in plain}) != 1:
        return None
    return (plain[0].name, plain[0].fileno()) if isinstance(plain[0].name, str) else None


class _Opened:
    """An open ``h5py.File`` and its datasets. It stays open for as long as a read refers to it."""

    def __init__(self, h5: h5py.File) -> None:
        self.h5, self.pid = h5, os.getpid()
        self.datasets: dict[str, h5py.Dataset] = {}


class DataFile:
    """An HDF5 file, given by its path, by its bytes or as an ``h5py.File``.

    Attributes:
        bytes: Its bytes; None if only h5py can read it. That is known once it has been opened.
    """

    def __init__(
        self, source: str | ByteSource | h5py.File, locking: bool | str | None = None
    ) -> None:
        self._locking, self._swmr = locking, False
        self._opened: _Opened | None = None
        #: The driver of a lent file.
        self._lent_driver: str | None = None
        self._has_opened = self._is_lent_to_read = False
        self.bytes: ByteSource | None = None
        if isinstance(source, str):
            self._use_path(source)
        elif isinstance(source, ByteSource):
            self.bytes, self.path = source, source.name
        else:
            self._borrow(source)

    def _use_path(self, path: str) -> None:
        self.bytes = LocalFile(path, locks=self._locking is not False)
        self.path = self.bytes.name

    def _borrow(self, h5: h5py.File) -> None:
        if not h5:
            raise ValueError("the h5py.File is closed")
        under = _file_under(h5)
        if under and os.path.exists(under[0]) and Stamp.of(under[0]) == Stamp.of(under[1]):
            if h5.driver in PLAIN_DRIVERS:
                self._locking = locking_of(h5)
            self._use_path(under[0])
            return
        self.path = h5.filename if h5.driver == "fileobj" else os.path.abspath(h5.filename)
        self._opened, self._lent_driver = _Opened(h5), h5.driver
        self._is_lent_to_read = h5.id.get_intent() == h5f.ACC_RDONLY
        self._swmr = bool(h5.id.get_intent() & (h5f.ACC_SWMR_READ | h5f.ACC_SWMR_WRITE))
        _written.add(self)

    @property
    def may_change(self) -> bool:
        """Whether nothing checks that the file stays the same, so that only h5py may read it."""
        return self.bytes is None

    @property
    def values_may_change(self) -> bool:
        """Whether rows must be read anew each time, and not cached."""
        return self.may_change and not self._is_lent_to_read

    @property
    def is_remote(self) -> bool:
        return self.bytes is not None and self.bytes.is_remote

    @property
    def identity(self) -> Identity | None:
        return None if self.bytes is None else self.bytes.identity

    def require_own(self, found: h5py.h5d.DatasetID, what: str) -> None:
        """Refuse an external link from a file object, where HDF5 would open the wrong file."""
        if self.h5().driver == "fileobj" and found.fileno != self.h5().id.fileno:
            raise DataFileError(f"{what} links to another file, which needs both to be local")

    @property
    def size(self) -> int:
        return 0 if self.bytes is None else self.bytes.size

    def flush(self) -> None:
        if (opened := self._opened) and opened.h5 and opened.h5.mode != "r":
            opened.h5.flush()

    def _unshareable(self) -> TypeError:
        return TypeError(
            f"{self.path} is open with the {self._lent_driver!r} driver, which other processes "
            "cannot share; give its path instead, or load it with easyloader.DataLoader"
        )

    def __getstate__(self) -> dict[str, Any]:
        # A worker of our own loader gets a copy of the dataset, but never reads it.
        if self._lent_driver not in (None, *PLAIN_DRIVERS) and get_spawning_popen() is None:
            raise self._unshareable()
        self.flush()
        return {**vars(self), "_opened": None, "_pickled_by": os.getpid()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("_pickled_by") != os.getpid() and state["bytes"] is None:
            state["_locking"] = False  # The process that pickled it may hold the writer's lock.
        if state["_lent_driver"] in PLAIN_DRIVERS:
            state["_lent_driver"] = None
        vars(self).update(state)

    def opened(self) -> _Opened:
        """The file in h5py, which is opened again after ``forget`` or in a forked process."""
        opened = self._opened
        if self._lent_driver is not None:
            return self._lent(opened)
        if opened is None or not opened.h5 or (opened.pid != os.getpid() and not self.may_change):
            self._opened = opened = None
            _open_in_h5py.admit(self)
            self._opened = opened = _Opened(self._open_h5())
        return opened

    def _lent(self, opened: _Opened | None) -> _Opened:
        # These drivers seek and then read, and forked processes would share the file's position.
        seeks = self._lent_driver in ("fileobj", "stdio") and "_io.BytesIO" not in self.path
        if opened is None or (seeks and opened.pid != os.getpid()):
            raise self._unshareable()
        if not opened.h5:
            raise DataFileError(f"{self.path} was given as an open h5py.File and has been closed")
        return opened

    def _open_h5(self) -> h5py.File:
        self.check()
        try:
            if self.bytes is not None and self.bytes.is_remote:
                _streamed.add(self)
                return h5py.File(Stream(self.bytes), "r")
            h5 = h5py.File(self.path, "r", driver="sec2", locking=self._locking, swmr=self._swmr)
        except DataFileError:
            raise
        except OSError as error:
            self.check()
            self.release()
            raise DataFileError(f"{self.path} cannot be opened as HDF5: {error}") from None
        if isinstance(self.bytes, LocalFile):
            if h5.id.get_intent() == h5f.ACC_RDONLY:
                self.bytes.compare(h5.id.get_vfd_handle())
            elif not self._has_opened:  # HDF5 has shared the state of a writer in this process.
                self.bytes = None
        if self.may_change:
            _written.add(self)
        self._has_opened = True
        return h5

    def h5(self) -> h5py.File:
        return self.opened().h5

    def check(self) -> None:
        """Refuse to go on if the file has changed."""
        if self.bytes is not None:
            self.bytes.check()

    def forget(self) -> None:
        """Let go of h5py's file, which closes it once no read is under way."""
        if self._lent_driver is None:
            self._opened = None

    def release(self) -> None:
        self.forget()
        if self.bytes is not None:
            self.bytes.release()

    def close(self) -> None:
        """Close the file now, even if a traceback still refers to its objects."""
        opened = self._opened
        self.forget()
        if self.bytes is not None:
            self.bytes.close()
        if opened is None or self._lent_driver is not None or not opened.h5:
            return
        is_only_opening = h5f.get_obj_count(opened.h5.id, h5f.OBJ_FILE) == 1
        if is_only_opening and opened.pid == os.getpid() and isinstance(self.bytes, LocalFile):
            # A forked child shares the lock, and would keep it for as long as it lives.
            system.unlock(opened.h5.id.get_vfd_handle())
        opened.h5.close()

    @contextmanager
    def naming_faults(self, what: str) -> Iterator[None]:
        """Give whatever h5py raises over damage a message that names the file and the place."""
        try:
            yield
        except DataFileError:
            raise
        except (OSError, RuntimeError, KeyError) as error:
            self.check()
            raise DataFileError(f"cannot read {what} in {self.path}: {error}") from error
