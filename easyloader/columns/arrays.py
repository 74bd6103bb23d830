"""Columns over NumPy arrays."""

import mmap
import os
from typing import Any

import numpy as np

from easyloader.columns.base import Access, Array, Column, Selector, Spec
from easyloader.columns.gather import gather
from easyloader.errors import DataFileError
from easyloader.order.grid import Ints


class ArrayColumn(Column):
    """An array, left where it is."""

    def __init__(
        self, name: str, array: Array, spec: Spec | None = None, row_bytes: float | None = None
    ) -> None:
        spec = spec or Spec.plain(array.dtype, array.shape[1:])
        super().__init__(len(array), spec, name=name, row_bytes=row_bytes)
        self.array = np.asarray(array)
        flags = self.array.flags
        self._is_dense = flags.c_contiguous and flags.aligned and not array.dtype.hasobject
        mapped = _memmap_under(array)
        self._file = None if mapped is None else _identity(str(mapped.filename))

    def read(self, rows: Ints, out: Array) -> None:
        if self._is_dense:  # Spares each small batch the checks in ``gather``.
            self.array.take(rows, 0, out, "clip")
        else:
            gather(self.array, rows, out)

    def row(self, row: int) -> Any:
        array = self.array
        return array[row].copy() if array.ndim > 1 or array.dtype.kind == "V" else array[row]

    def select(self, selector: Selector) -> Array:
        return selector(self.array)

    @property
    def access(self) -> Access:
        return Access.MEMORY if self._file is None else Access.MAPPED

    @property
    def is_volatile(self) -> bool:
        return self._file is not None  # The user may write to the file, or cut it short.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "array": _InPlace(self.array, self._file)}


class Counting(Column):
    """The values of a range, such as the rows' own numbers."""

    access = Access.MEMORY

    def __init__(self, values: range) -> None:
        super().__init__(len(values), np.int64, name="the row numbers")
        self._values = values

    def read(self, rows: Ints, out: Array) -> None:
        values = self._values
        out[...] = (
            rows if values.start == 0 and values.step == 1 else rows * values.step + values.start
        )


def _memmap_under(array: Any) -> np.memmap[Any, Any] | None:
    """The memmap that an array is a view of, if its file holds what the array shows."""
    while (base := getattr(array, "base", None)) is not None and not isinstance(base, mmap.mmap):
        array = base
    shared = isinstance(array, np.memmap) and array.filename and array.mode != "c"
    return array if shared else None


def _identity(path: str) -> tuple[int, int] | None:
    """Not the time of the last change: writes through a mapping are meant to be seen."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size


class _InPlace:
    """Pickles a memmap as its file's name, and overlapping rows as the memory that they share."""

    def __init__(self, array: Array, file: tuple[int, int] | None) -> None:
        self._array, self._file = array, file

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        if not array.size or array.dtype.hasobject:
            return np.asarray, (array,)
        mapped = _memmap_under(array)
        if (
            mapped is not None
            and self._file
            and _identity(path := str(mapped.filename)) == self._file
        ):
            offset = mapped.offset + array.ctypes.data - mapped.ctypes.data
            return _remap, (
                path,
                self._file,
                array.shape,
                array.dtype,
                offset,
                array.strides,
            )
        reaches = [
            stride * (size - 1) for stride, size in zip(array.strides, array.shape, strict=True)
        ]
        span = sum(map(abs, reaches)) + array.itemsize
        if span >= array.nbytes:
            return np.asarray, (array,)
        lowest = array[tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)]
        memory = np.lib.stride_tricks.as_strided(lowest.reshape(1).view(np.uint8), (span,), (1,))
        offset = -sum(reach for reach in reaches if reach < 0)
        return np.ndarray, (array.shape, array.dtype, memory, offset, array.strides)


def _remap(
    path: str, file: tuple[int, int], shape: Any, dtype: Any, offset: int, strides: tuple[int, ...]
) -> Array:
    if _identity(path) != file:
        raise DataFileError(f"{path} was replaced after it was mapped")
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r"), offset, strides)
