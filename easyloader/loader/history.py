"""Which of a loader's loops ``ids`` and ``state_dict`` describe.

It is the loop that last began or gave a batch, with one exception. A callback may peek at a batch
in the middle of an epoch, so if the last loop has been dropped, and a running one has come at least
as far, it is the running one.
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
        if latest is None or latest.place.is_over or latest in alive:
            return latest
        further = [
            one
            for one in alive
            if not one.place.is_over and one.place.position >= latest.place.position
        ]
        return further[-1] if further else latest
