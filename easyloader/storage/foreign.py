"""Arrays that another library keeps on disk, and slices for us as NumPy would."""

import math
import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from easyloader import system
from easyloader.columns.base import Array
from easyloader.columns.masked import type_with_gaps, with_gaps
from easyloader.errors import require
from easyloader.storage.cache import measured_row_bytes
from easyloader.storage.cached import Cached
from easyloader.storage.chunks import SlicedArray

#: An array without chunks is read this much at a time. Seeded orders under "auto" depend on it.
_BAND_BYTES = 1 << 18
#: The attributes of a netCDF variable by which netCDF4 masks values.
_MASKING = {"_FillValue", "missing_value", "valid_min", "valid_max", "valid_range"}

#: Calls to other libraries take turns, since they may not be thread-safe. netCDF4 is not.
_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


system.on_fork(in_child=_new_lock)


def _chunk_shape(array: Any, shape: tuple[int, ...], row_bytes: int) -> tuple[int, ...]:
    if hasattr(type(array), "chunking"):  # netCDF4
        chunks = array.chunking()
    else:  # xarray knows the chunks of a file only from its encoding.
        encoding = getattr(array, "encoding", None)
        stored = encoding.get("chunksizes") if isinstance(encoding, dict) else None
        chunks = getattr(array, "chunks", None) or stored
    if isinstance(chunks, list | tuple) and len(chunks) == len(shape):
        return tuple(int(np.max(size)) for size in chunks)  # Dask lists every chunk's size.
    return max(1, min(_BAND_BYTES // row_bytes, shape[0])), *shape[1:]


class ForeignArray(SlicedArray):
    """Anything with ``shape``, ``dtype`` and slicing. Masked values become NaN."""

    def __init__(self, name: str, array: Any) -> None:
        self.name, self.array = name, array
        shape = tuple(map(int, array.shape))
        # The declared type is the stored one, which the library may unpack into another.
        first = self._slice(tuple(slice(min(size, 1)) for size in shape))
        dtype = first.dtype
        if np.ma.isMaskedArray(first) and self._may_have_gaps():
            dtype = type_with_gaps(dtype)
        item_bytes = dtype.itemsize
        if dtype.kind in "OT":
            dtype = np.dtype(object)
            item_bytes = measured_row_bytes(first.astype(object).ravel()) if first.size else 1
        row_bytes = max(1, math.prod(shape[1:]) * item_bytes)
        super().__init__(shape, dtype, _chunk_shape(array, shape, row_bytes))
        self.row_bytes = row_bytes
        #: Where the values are Python's objects, the first of them shows what they are.
        self.example: Any = first.flat[0] if dtype.hasobject and first.size else None

    def _may_have_gaps(self) -> bool:
        return True

    def _guard(self) -> AbstractContextManager[Any]:
        return _lock

    def _slice(self, region: tuple[slice, ...]) -> Array:
        with self._guard():
            return np.asanyarray(self.array[region])

    def read_region(self, region: tuple[slice, ...]) -> Array:
        values = self._slice(region)
        wanted = (*(part.stop - part.start for part in region), *self.shape[len(region) :])
        if values.shape != wanted:
            raise ValueError(
                f"{self.name} gave the shape {values.shape} for a slice of shape {wanted}; has it "
                "changed since the dataset was built?"
            )
        if not np.ma.is_masked(values):
            return np.asarray(values)
        if self.dtype.kind not in "fcO":
            raise ValueError(
                f"{self.name} has masked values, which {self.dtype} cannot hold; netCDF4 masks "
                "what was never written, so give the variable a _FillValue"
            )
        return with_gaps(np.asarray(values), np.ma.getmaskarray(values), self.name)


class NetcdfVariable(ForeignArray):
    """A netCDF4 variable. It cannot be pickled, so another process opens its file again."""

    def _may_have_gaps(self) -> bool:
        return not _MASKING.isdisjoint(self.array.ncattrs())

    def __getstate__(self) -> dict[str, Any]:
        variable = self.array
        if isinstance(variable, _Reopened):
            return vars(self)
        group = variable.group()
        key = f"{group.path.rstrip('/')}/{variable.name}"
        return {**vars(self), "array": _Reopened(group.filepath(), key, variable)}


class _Reopened:
    """Stands for a netCDF4 variable in a pickle, and opens its file when it is first sliced."""

    def __init__(self, path: str, key: str, variable: Any) -> None:
        self._path, self._key = path, key
        self._settings = variable.mask, variable.scale, variable.chartostring
        self._variable: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_variable": None}

    def __getitem__(self, region: tuple[slice, ...]) -> Any:
        if self._variable is None:
            netcdf = require("netCDF4", "netCDF4", "reading a netCDF4 variable")
            variable = netcdf.Dataset(self._path)[self._key]
            mask, scale, chartostring = self._settings
            variable.set_auto_mask(mask)
            variable.set_auto_scale(scale)
            variable.set_auto_chartostring(chartostring)
            self._variable = variable
        return self._variable[region]


class ReadByCaller(Cached):
    """Rows that are never read ahead, since the user may be calling the same unsafe library."""

    is_volatile = True
