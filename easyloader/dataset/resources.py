"""The files, memory and threads that datasets hold, and when they are let go."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from easyloader.storage.ledger import Ledger


class Closable(Protocol):
    def close(self) -> None: ...


class Files(Closable, Protocol):
    def release(self) -> None:
        """Let go of the files without disturbing reads that are under way."""


@contextmanager
def closed_on_failure(files: Closable) -> Iterator[None]:
    """Close the files if building a dataset fails, since the traceback would keep them open."""
    try:
        yield
    except BaseException:
        files.close()
        raise


class Resources:
    """What a dataset and its subsets hold together: memory, files, threads and workers."""

    def __init__(self, ledger: Ledger, files: Files | None) -> None:
        self.ledger, self._files = ledger, files
        #: The datasets that have not been closed.
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()
        #: The threads, workers and buffers of the loops over them.
        self.held: weakref.WeakSet[Closable] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        return Resources, (self.ledger, self._files)

    def leave(self, user: Any) -> None:
        """Release what can be had again, and close the files if this was the last dataset."""
        self.users.discard(user)
        for one in list(self.held):  # A running loop carries on without them.
            one.close()
        if not self.users:
            self.ledger.release()
        if self._files is not None:
            (self._files.release if self.users else self._files.close)()
