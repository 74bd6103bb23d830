"""PyTables' bools, which are bitfields of one byte.

h5py gives such a bitfield as uint8. Since PyTables 3.12 only one of its bits counts, and HDF5 then
has no way to convert it, so h5py cannot read it at all.
"""

from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5t

from easyloader.columns.base import Array
from easyloader.storage.chunks import SlicedArray
from easyloader.storage.hdf5.conventions.base import Meaning, Site
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.sliced import SlicedDataset


def _with_bools(file_type: h5t.TypeID) -> np.dtype[Any]:
    """NumPy's type for a stored one, with bool for each bitfield of one byte."""
    dtype = file_type.dtype
    match file_type.get_class():
        case h5t.BITFIELD if dtype.itemsize == 1:
            return np.dtype(bool)
        case h5t.ARRAY:
            return np.dtype((_with_bools(file_type.get_super()), dtype.shape))
        case h5t.COMPOUND if dtype.names:
            members = map(file_type.get_member_type, range(len(dtype.names)))
            return np.dtype(list(zip(dtype.names, map(_with_bools, members), strict=True)))
    return dtype


def _has_bools(dataset: h5py.h5d.DatasetID) -> bool:
    file_type = dataset.get_type()
    return bool(file_type.detect_class(h5t.BITFIELD)) and not file_type.dtype.hasobject


def h5py_cannot_read(dataset: h5py.h5d.DatasetID) -> bool:
    if not _has_bools(dataset):
        return False
    try:
        h5py.Dataset(dataset)[(slice(1),) * dataset.rank]
    except OSError:
        return True
    return False


@dataclass(frozen=True)
class _Bools:
    dtype: np.dtype[Any]

    def __call__(self, stored: Array, out: Array) -> None:
        out[...] = stored


def meaning(site: Site) -> Meaning | None:
    if site.is_group or not site.has("CLASS") or not _has_bools(site.id):
        return None
    return Meaning("bitfields, as bools", decoder=_Bools(_with_bools(site.id.get_type()).base))


class Unconverted(SlicedArray):
    """A dataset that is read in the file's own type, so that HDF5 has nothing to convert."""

    def __init__(self, file: DataFile, key: str, sliced: SlicedDataset) -> None:
        super().__init__(sliced.shape, sliced.dtype, sliced.chunk_shape)
        self._file, self._key = file, key
        self.may_change, self.identity = sliced.may_change, sliced.identity

    def read_region(self, region: tuple[slice, ...]) -> Array:
        with self._file.naming_faults(f"key {self._key!r}"):
            dataset = self._file.h5()[self._key]
            spans = [range(size) for size in dataset.shape]
            for axis, part in enumerate(region[: dataset.ndim]):
                spans[axis] = spans[axis][part]
            shape, selection = tuple(map(len, spans)), dataset.id.get_space()
            selection.select_hyperslab(tuple(span.start for span in spans), shape)
            values = np.zeros(shape, dataset.dtype)
            dataset.id.read(h5s.create_simple(shape), selection, values, dataset.id.get_type())
            self._file.check()
        return values
