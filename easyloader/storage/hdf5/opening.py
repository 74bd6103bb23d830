"""From a ``data_path`` to files, and from a dataset in one of them to the way that it is read."""

import io
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import h5py
import numpy as np

from easyloader.columns.base import Column, Spec
from easyloader.order.grid import Ints
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.hdf5.chunked import DirectChunks
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.layout import ReadPath, extent_of
from easyloader.storage.hdf5.paths import PathLike, expand_pattern
from easyloader.storage.hdf5.routes import choose_route
from easyloader.storage.hdf5.sliced import SlicedDataset, Stored, require_filters
from easyloader.storage.mapped import Fetched, Held, Mapped
from easyloader.storage.remote import connect_all, expand_url, is_url
from easyloader.storage.sources import ByteSource

DataPath: TypeAlias = PathLike | h5py.File | Iterable[PathLike | h5py.File]

#: More files than this are kept in memory if they fit, as every slab would have to visit them all.
_MANY_FILES = 8


def _sources(entry: Any, storage_options: Mapping[str, Any] | None) -> list[Any]:
    if isinstance(entry, h5py.File | ByteSource):
        return [entry]
    return expand_url(entry, storage_options or {}) if is_url(entry) else expand_pattern(entry)


class FileSet:
    """The files that a ``data_path`` names, and those that their links lead to."""

    def __init__(
        self,
        data_path: DataPath,
        locking: bool | str | None,
        budget: int,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.files: list[DataFile] = []
        self._linked: dict[str, DataFile] = {}
        self.read_paths: dict[str, ReadPath] = {}
        single = isinstance(data_path, str | bytes | os.PathLike | h5py.File | ByteSource)
        if not single and (
            not isinstance(data_path, Iterable) or isinstance(data_path, h5py.HLObject | io.IOBase)
        ):
            raise TypeError(
                f"data_path must be a path, paths or an h5py.File, not {data_path!r:.80}"
            )
        entries: Any = [data_path] if single else data_path
        sources: list[Any] = []
        for entry in entries:
            sources += _sources(entry, storage_options)
        connect_all(sources)
        self.files.extend(DataFile(source, locking) for source in sources)
        if not self.files:
            raise ValueError("data_path lists no files")
        self._keeps_files_in_memory = len(self.files) > _MANY_FILES and (
            sum(file.size for file in self.files) <= budget
        )

    def release(self) -> None:
        for file in (*self.files, *self._linked.values()):
            file.release()

    def close(self) -> None:
        for file in (*self.files, *self._linked.values()):
            file.close()

    def only_file(self) -> DataFile:
        if len(self.files) > 1:
            self.close()
            raise ValueError(
                f"one file is needed, but {len(self.files)} match: {self.files[0].path}, ..."
            )
        return self.files[0]

    def open_dataset(
        self, file: DataFile, key: str, found: h5py.h5d.DatasetID
    ) -> Column | ChunkedArray:
        """The fastest reader of a dataset. The choice is recorded in ``read_paths``."""
        what = f"key {key!r} in {file.path}"
        file.require_own(found, what)
        home = self._home(file, found)
        if home.bytes is not None and found.rank and (extent := extent_of(found, home.size)):
            address, dtype, shape = extent
            if home.is_remote:
                self.read_paths.setdefault(key, ReadPath("chunked", "it is contiguous and remote"))
                return Fetched(home.bytes, shape[0], Spec.plain(dtype, shape[1:]), address)
            self.read_paths.setdefault(key, ReadPath("mapped", "it is contiguous"))
            return self._mapped(key, home.bytes, dtype, shape, np.array([address]), shape[0])
        dataset = h5py.Dataset(found, readonly=not home.may_change)
        if not dataset.shape:
            raise ValueError(f"{what} is a single value, with no rows")
        try:
            dtype = dataset.dtype
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} has a type that NumPy lacks: {error}") from None
        stored = Stored(file, key, dataset, home)
        read_path, index = choose_route(dataset, home, what)
        if key not in self.read_paths or read_path.path == "h5py":
            self.read_paths[key] = read_path
        if index is None or home.bytes is None:
            require_filters(dataset, what)
            return SlicedDataset(stored, dataset)
        if read_path.path == "mapped":
            shape = dataset.shape + dtype.shape
            return self._mapped(
                key, home.bytes, dtype.base, shape, index.addresses, dataset.chunks[0]
            )
        return DirectChunks(stored, home.bytes, dataset, index)

    def _mapped(
        self,
        key: str,
        source: ByteSource,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        addresses: Ints,
        extent_rows: int,
    ) -> Column | ChunkedArray:
        spec = Spec.plain(dtype, shape[1:])
        mapped = Mapped(f"key {key!r}", source, shape[0], spec, addresses, extent_rows)
        return Held(mapped) if self._keeps_files_in_memory else mapped

    def _home(self, file: DataFile, found: h5py.h5d.DatasetID) -> DataFile:
        """The file that holds a dataset: this one, or the target of an external link."""
        if file.may_change or found.fileno == file.h5().id.fileno:
            return file
        linked = h5py.Dataset(found).file
        if linked.filename not in self._linked:
            self._linked[linked.filename] = DataFile(linked)
        return self._linked[linked.filename]
