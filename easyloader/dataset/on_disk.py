"""The arrays that ``ArrayDataset`` reads in place, a chunk at a time."""

from dataclasses import replace
from typing import Any

import numpy as np

from easyloader.columns.base import Kind
from easyloader.columns.converted import Elementwise, ragged
from easyloader.columns.fields import presentable
from easyloader.dataset.arguments import is_a
from easyloader.storage.cached import Cached
from easyloader.storage.foreign import ForeignArray, NetcdfVariable, ReadByCaller
from easyloader.storage.grains import cache_room
from easyloader.storage.hdf5.source import Source
from easyloader.storage.zarr import ZarrArray, fastest_reader
from easyloader.tree import Tree

#: An array that has one of these exposes its memory, so it needs no cache.
_IN_MEMORY = ("__array_interface__", "__array_struct__", "__dlpack__")


def is_on_disk(array: Any) -> bool:
    """Whether an array has ``shape``, ``dtype`` and slicing, but does not lie in memory."""
    kind = type(array)
    if any(hasattr(kind, name) for name in _IN_MEMORY) or not hasattr(kind, "__getitem__"):
        return False
    if any(base.__module__.partition(".")[0] in ("pandas", "polars") for base in kind.__mro__):
        return False
    is_loaded_xarray = getattr(kind, "_in_memory", None) is not None and array._in_memory
    return hasattr(array, "shape") and hasattr(array, "dtype") and not is_loaded_xarray


class OnDisk:
    """Makes columns of such arrays, and keeps the HDF5 files that it opens for them."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        #: By HDF5's number for the file.
        self._sources: dict[Any, Source] = {}

    def field(self, name: str, array: Any) -> Tree:
        if not array.shape:
            raise ValueError(f"{name} is a single value, with no rows")
        if is_a(array, "h5py", "Dataset") and array.name and array.file.get(array.name) == array:
            return self._hdf5(array)
        room = cache_room(self._budget)
        if is_a(array, "netCDF4", "Variable"):
            stored: ForeignArray = NetcdfVariable(name, array)
            column: Cached = ReadByCaller(name, [stored], room)
        elif is_a(array, "zarr", "Array") and hasattr(array, "metadata"):  # zarr 2 has none.
            stored = ZarrArray(name, array)
            column = Cached(name, [fastest_reader(stored)], room)
        else:
            stored = ForeignArray(name, array)
            column = Cached(name, [stored], room)
        if isinstance(example := stored.example, np.ndarray):
            return presentable(ragged(column, example.dtype, (None,) * example.ndim))
        if isinstance(example, str | bytes):
            return Elementwise(column, np.asarray, replace(column.spec, kind=Kind.TEXT))
        return presentable(column)

    def _hdf5(self, dataset: Any) -> Tree:
        """An ``h5py.Dataset``, with the values that h5py gives but read as ``H5Dataset`` reads."""
        file = dataset.file
        if (number := file.id.fileno) not in self._sources:
            self._sources[number] = Source(file, None, self._budget, raw=True)
        return self._sources[number].field(dataset.name)

    def release(self) -> None:
        for source in self._sources.values():
            source.release()

    def close(self) -> None:
        for source in self._sources.values():
            source.close()
