"""The files that a dataset's method reads, and what is kept of them from one loop to the next.

What is kept is found by the dataset's identity, so the dataset is neither changed nor kept alive.
"""

import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar

import h5py

from easyloader.columns.arrays import Counting
from easyloader.columns.base import Column
from easyloader.dataset.resources import Resources
from easyloader.storage.hdf5.files import PLAIN_DRIVERS
from easyloader.storage.hdf5.source import Source
from easyloader.storage.ledger import Ledger
from easyloader.storage.local import Stamp

T = TypeVar("T")

_kept: dict[int, dict[Hashable, Any]] = {}


def is_fixed(file: h5py.File) -> bool:
    """Whether it is a plain file that is open only for reading."""
    return bool(file.driver in PLAIN_DRIVERS and file.id.get_intent() == h5py.h5f.ACC_RDONLY)


class Files:
    """The files of one attempt.

    Attributes:
        opened: The files that the method opened itself.
    """

    def __init__(self, dataset: Any, budget: int) -> None:
        self._dataset, self.budget = dataset, budget
        self._earlier = _kept.get(id(dataset), {})
        self._used: dict[Hashable, Any] = {}
        self.opened: list[Any] = []
        self._can_keep = True

    def has_opened(self, node: h5py.HLObject) -> bool:
        number = node.id.fileno
        return any(isinstance(one, h5py.File) and one.id.fileno == number for one in self.opened)

    def kept(self, file: h5py.File, key: Hashable, make: Callable[[], T]) -> T:
        """Something made from a file, which is made again only if the file may have changed."""
        if is_fixed(file):
            return self._once((Stamp.of(file.id.get_vfd_handle()), file.filename, key), make)
        self._can_keep = False
        return self._once((file.id.fileno, key), make)

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._used:
            self._used[key] = self._earlier[key] if key in self._earlier else make()
        return self._used[key]

    def source(self, file: h5py.File) -> Source:
        return self.kept(file, Source, lambda: Source(file, None, self.budget))

    def _sources(self) -> "_Sources":
        return _Sources([one for one in self._used.values() if isinstance(one, Source)])

    def resources(self, length: int) -> tuple[Resources, ...]:
        """One budget for all the columns that were asked for."""
        columns = [one for one in self._used.values() if isinstance(one, Column)]
        if not columns:
            return ()
        sources = self._sources()

        def make() -> Resources:
            resources = Resources(Ledger(self.budget, [Counting(range(length)), *columns]), sources)
            resources.held = _Loops(sources.release)
            return resources

        return (self._once((length, self.budget, *columns), make),)

    def keep(self) -> None:
        """Keep this attempt's columns and caches for the next loop, and drop any older ones."""
        key = id(self._dataset)
        if self._used and key not in _kept:
            with suppress(TypeError):  # Not every object has weak references.
                weakref.finalize(self._dataset, _kept.pop, key, None)
                _kept[key] = {}
        if key in _kept:
            _kept[key] = self._used if self._can_keep else {}

    def release(self) -> None:
        """Close the files that the evaluation opened. Columns reopen them when read."""
        self._sources().release()
        for file in self.opened:
            if isinstance(file, h5py.File) and is_fixed(file):
                file.close()
        self.opened.clear()


class _Loops(weakref.WeakSet[Any]):
    """The running loops. Files are released when one ends, as the user cannot close our handles."""

    def __init__(self, release: Callable[[], None]) -> None:
        super().__init__()
        self._release = release

    def add(self, item: Any) -> None:
        super().add(item)
        weakref.finalize(item, self._release).atexit = False


class _Sources:
    """Several files that are released and closed together."""

    def __init__(self, sources: list[Source]) -> None:
        self._sources = sources

    def release(self) -> None:
        for source in self._sources:
            source.release()

    def close(self) -> None:
        for source in self._sources:
            source.close()
