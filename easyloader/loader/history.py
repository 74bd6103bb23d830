"""Which of a loader's loops its ``ids`` and its state speak of.

That is the one that began or gave a batch last. But a callback may peek at a batch in the middle of
an epoch, so a loop that was dropped gives way to a running one that had come at least as far.
"""

import weakref
from typing import Any

from easyloader.loader.cursor import Cursor


class History:
    def __init__(self) -> None:
        #: Loops set this at every batch.
        self.latest: Cursor | None = None
        self._loops: weakref.WeakKeyDictionary[Any, Cursor] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return History, ()

    def add(self, loop: Any, cursor: Cursor) -> None:
        self.latest = self._loops[loop] = cursor

    def forget(self) -> None:
        self.latest = None
        self._loops.clear()

    def current(self) -> Cursor | None:
        latest, alive = self.latest, list(self._loops.values())
        if latest is None or latest.is_over or latest in alive:
            return latest
        further = [one for one in alive if not one.is_over and one.position >= latest.position]
        return further[-1] if further else latest
