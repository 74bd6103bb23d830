"""The other files that hold a dataset's values: virtual sources, external storage, links' targets.

HDF5 reads a source that it cannot find or open as fill values, in silence. So each is looked for
here as HDF5 would look, and checked after every read. HDF5 also keeps each source open until the
dataset is closed, so a dataset with many is read in parts, and closed after each.
"""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import h5py
import numpy as np

from easyloader import system
from easyloader.columns.base import Array
from easyloader.errors import DataFileError
from easyloader.order.grid import Ints
from easyloader.storage.hdf5.files import DataFile, locking_of
from easyloader.storage.local import Stamp, identity_of

#: One read aims for the first share of the process's descriptors, and is refused past the second.
_USUAL_SHARE, _LARGEST_SHARE = 1 / 4, 3 / 4
#: Virtual datasets that are nested deeper than this refer to themselves.
_DEEPEST = 32


class _Source(NamedTuple):
    """The box of a dataset that comes from elsewhere, and the files that it needs."""

    starts: tuple[int, ...]
    stops: tuple[int, ...]
    paths: list[str]


class Companions:
    """The other files that one dataset of ``file`` needs, and their state when it was opened.

    ``home`` is the file that holds the dataset, if known. An external link makes it another file.
    """

    def __init__(
        self, dataset: h5py.Dataset, what: str, file: DataFile, home: DataFile | None = None
    ) -> None:
        if file.is_remote and dataset.external:
            raise DataFileError(f"{what} is stored in other files, which needs all to be local")
        self._what, self._sources = what, _sources(dataset, what)
        self._paths = _paths(self._sources)
        self._folder = os.getcwd() if self._paths else None
        watched = list(self._paths)
        if home is not file and dataset.id.fileno != file.h5().id.fileno:
            watched.append(home.path if home else os.path.abspath(dataset.file.filename))
        self._stamps = {} if file.may_change else {path: Stamp.of(path) for path in watched}
        self.identity = tuple(part for path in self._stamps for part in identity_of(path))
        self.are_too_many_to_open = (
            len(self._paths) > system.most_descriptors() * _USUAL_SHARE and dataset.is_virtual
        )
        if self.are_too_many_to_open:
            self._starts = np.array([source.starts for source in self._sources])
            self._stops = np.array([source.stops for source in self._sources])

    def check(self, find: Callable[[], h5py.Dataset]) -> None:
        """Raise if a file has changed, or HDF5 would now look for it in another place."""
        for path, stamp in self._stamps.items():
            if Stamp.of(path) != stamp:
                raise DataFileError(
                    f"{path}, which holds {self._what}, changed after it was opened"
                )
        if self._folder is not None and self._folder != os.getcwd():
            if moved := set(self._paths) - set(_paths(_sources(find(), self._what))):
                raise DataFileError(
                    f"{min(moved)}, which holds {self._what}, was found through the working "
                    "directory, which has changed"
                )
            self._folder = os.getcwd()

    def read_in_parts(self, find: Callable[[], h5py.Dataset], region: tuple[slice, ...]) -> Array:
        """Read a region of a virtual dataset, opening it anew for each few of its sources."""
        dataset = find()
        shape, dtype = dataset.shape, dataset.dtype
        del dataset
        slices = (*region, *[slice(None)] * len(shape))[: len(shape)]
        first, end, _ = np.array(list(map(slice.indices, slices, shape))).T
        values = np.empty((end - first).tolist(), dtype)
        for starts, stops in self._parts(first, end):
            target = tuple(map(slice, starts - first, stops - first))
            values[target] = find()[tuple(map(slice, starts, stops))]
        return values

    def _parts(self, starts: Ints, stops: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Boxes that together make this one, and each need few files."""
        touched = np.flatnonzero(((self._starts < stops) & (self._stops > starts)).all(axis=1))
        paths = _paths([self._sources[at] for at in touched.tolist()])
        edges = [
            np.unique(along[along > start])
            for along, start in zip(self._starts[touched].T, starts, strict=True)
        ]
        axis = int(np.argmax(list(map(len, edges))))
        if len(paths) > system.most_descriptors() * _USUAL_SHARE and len(edges[axis]):
            middle_stops, middle_starts = stops.copy(), starts.copy()
            middle_stops[axis] = middle_starts[axis] = edges[axis][len(edges[axis]) // 2]
            yield from self._parts(starts, middle_stops)
            yield from self._parts(middle_starts, stops)
        elif len(paths) > system.most_descriptors() * _LARGEST_SHARE:
            raise DataFileError(
                f"{self._what} needs {len(paths):,} sources open at once, such as {paths[-1]}; "
                "raise the limit on open files (ulimit -n)"
            )
        else:
            yield starts, stops


def _paths(sources: list[_Source]) -> list[str]:
    return sorted({path for source in sources for path in source.paths})


def _sources(dataset: h5py.Dataset, what: str, depth: int = 0) -> list[_Source]:
    """The parts of a dataset that are stored elsewhere. One that is missing is an error."""
    origin = (0,) * dataset.ndim
    if not dataset.is_virtual:
        return (
            [_Source(origin, dataset.shape, _external(dataset, what))] if dataset.external else []
        )
    if depth > _DEEPEST:
        raise DataFileError(f"{what} is virtual, and is its own source")
    sources, found = [], {}
    for space, name, key, _ in dataset.virtual_sources():
        if (name, key) not in found:
            found[name, key] = _virtual_source(dataset, name, key, what, depth)
        starts, stops = origin, dataset.shape
        if space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and None not in dataset.maxshape:
            starts, lasts = space.get_select_bounds()
            stops = tuple(last + 1 for last in lasts)
        sources.append(_Source(starts, stops, found[name, key]))
    return sources


def _external(dataset: h5py.Dataset, what: str) -> list[str]:
    """The files of a dataset's external storage, each checked to be long enough."""
    paths, needed = [], dataset.size * dataset.id.get_type().get_size()
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    for name, offset, size in dataset.external:
        path = os.path.abspath(os.path.join(prefix, name))
        if needed > 0:
            if not os.path.isfile(path) or os.path.getsize(path) < offset + min(size, needed):
                raise DataFileError(f"{what} is stored in {path}, which is missing or cut short")
            paths.append(path)
        needed -= size
    return paths


def _virtual_source(dataset: h5py.Dataset, name: str, key: str, what: str, depth: int) -> list[str]:
    """The files that one virtual source needs, searched for in the places where HDF5 would."""
    h5 = dataset.file
    if name != "." and h5.driver == "fileobj":  # HDF5 would take this file for the source.
        raise DataFileError(f"{what} is virtual, and its source {name} needs both to be local")
    if "%b" in name + key:  # A numbered series ends at its first gap, so none can be missing.
        return []
    name, key = name.replace("%%", "%"), key.replace("%%", "%")
    if name == ".":
        return _files_behind(h5, key, what, depth)
    folder = os.path.dirname(os.path.abspath(h5.filename))
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(os.pathsep)
    relative = os.path.basename(name) if os.path.isabs(name) else name
    places = [os.path.join(prefix, relative) for prefix in (*filter(None, prefixes), folder, "")]
    path = next(filter(os.path.isfile, [name, *places] if os.path.isabs(name) else places), None)
    if path is None:
        raise DataFileError(f"{what} is virtual, and its source file {name} is gone")
    try:
        source = h5py.File(path, "r", locking=locking_of(h5))
    except OSError as error:
        raise DataFileError(
            f"{what} is virtual, and its source {key!r} in {path} cannot be read: {error}"
        ) from None
    with source:
        return [os.path.abspath(path), *_files_behind(source, key, what, depth)]


def _files_behind(h5: h5py.File, key: str, what: str, depth: int) -> list[str]:
    """The further files that a source needs if it is itself a link, virtual or external."""
    source = h5.get(key)
    is_linked = source is not None and source.id.fileno != h5.id.fileno
    if not isinstance(source, h5py.Dataset) or (is_linked and h5.driver == "fileobj"):
        raise DataFileError(f"{what} is virtual, and its source {key!r} in {h5.filename} is gone")
    paths = _paths(_sources(source, what, depth + 1))
    return [os.path.abspath(source.file.filename), *paths] if is_linked else paths
