"""Reading through h5py, in as few slices as the rows allow."""

import importlib
import io
import math
from contextlib import suppress
from functools import cache
from typing import Any

import h5py
import numpy as np

from easyloader.columns.base import Array
from easyloader.columns.converted import each_item
from easyloader.errors import DataFileError
from easyloader.storage.cache import measured_row_bytes
from easyloader.storage.chunks import SlicedArray
from easyloader.storage.hdf5.companions import Companions
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.layout import filters_of
from easyloader.storage.sources import Identity

#: Data without chunks is read this much at a time, which costs about as much as asking h5py for
#: anything at all. Seeded orders under "auto" depend on it, and on the sampling below.
_BAND_BYTES = 1 << 15
_SAMPLED_PLACES, _SAMPLED_ROWS = 8, 8


def _always_skipped(dataset: h5py.Dataset, bit: int) -> bool:
    """Whether every chunk skipped filter number ``bit``, as happens if the writer lacked it too."""
    masks: set[int] = set()
    dataset.id.chunk_iter(lambda chunk: masks.add(chunk.filter_mask))
    return bool(masks) and all(mask >> bit & 1 for mask in masks)


def require_filters(dataset: h5py.Dataset, what: str) -> None:
    """Load the plugins that a dataset's filters need, or say what to install."""
    for bit, one in enumerate(filters_of(dataset)):
        if not h5py.h5z.filter_avail(one.code):
            with suppress(ImportError):
                importlib.import_module("hdf5plugin")
            if not h5py.h5z.filter_avail(one.code) and not _always_skipped(dataset, bit):
                raise DataFileError(
                    f"{what} needs the {one} filter, which HDF5 lacks here; "
                    "most come with: pip install hdf5plugin"
                )


@cache
def _mislabels_byte_order() -> bool:
    """Whether h5py returns variable-length rows of the other byte order unswapped, as native."""
    foreign = np.dtype("i2").newbyteorder()
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset("probe", (1,), h5py.vlen_dtype(foreign))
        dataset[0] = np.ones(2, foreign)
        return bool(dataset[:][0][0] != 1)


def ragged_type(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """The type of the values in variable-length rows; None for text and for anything else."""
    inner = h5py.check_vlen_dtype(dtype)
    return None if inner is None or inner in (str, bytes) else np.dtype(inner)


def mend_byte_order(values: Array, dtype: np.dtype[Any]) -> None:
    """Put right, in place, the variable-length rows that h5py read from a dataset of this type."""
    for name in dtype.names or ():
        mend_byte_order(values[name], dtype[name].base)
    inner = ragged_type(dtype)
    if inner is not None and not inner.isnative and not inner.names and _mislabels_byte_order():
        values[...] = each_item(lambda row: row.view(inner), values)


class Stored:
    """A dataset that h5py reads by its key, in any process, checking that no file has changed."""

    def __init__(self, file: DataFile, key: str, dataset: h5py.Dataset, home: DataFile) -> None:
        self.file, self.key, self._dtype = file, key, dataset.dtype.base
        self._ndim = dataset.ndim
        self._companions = Companions(dataset, f"key {key!r} in {file.path}", file, home)
        address, others = h5py.h5g.get_objinfo(dataset.id).objno, self._companions.identity
        self.identity: Identity | None = file.identity and (*file.identity, *address, *others)

    def read(self, region: tuple[slice, ...]) -> Array:
        rows = region[0]
        what = f"rows {rows.start} to {rows.stop - 1} of key {self.key!r}"
        opened = self.file.opened()

        def find() -> h5py.Dataset:
            dataset = opened.h5[self.key]
            require_filters(dataset, f"key {self.key!r} in {self.file.path}")
            return dataset

        with self.file.naming_faults(what):
            if self._companions.are_too_many_to_open:
                values = self._companions.read_in_parts(find, region)
            elif self._dtype.names and self._dtype.hasobject:
                # This one is not kept open. HDF5 would share it with other openings of the file,
                # and crash on its variable-length fields once the first of those was closed.
                values = find()[region[: self._ndim]]
            else:
                if (dataset := opened.datasets.get(self.key)) is None:
                    dataset = opened.datasets[self.key] = find()
                values = dataset[region[: self._ndim]]
            self.file.check()  # h5py reads what was cut off as zeros.
            self._companions.check(find)
        if values.dtype.hasobject:
            mend_byte_order(values, self._dtype)
        return values


def geometry(dataset: h5py.Dataset) -> tuple[tuple[int, ...], np.dtype[Any], tuple[int, ...]]:
    """A dataset's shape, type and chunk shape, with an array type's axes added to the shapes."""
    inner = dataset.dtype.shape
    return dataset.shape + inner, dataset.dtype.base, (dataset.chunks or dataset.shape) + inner


class SlicedDataset(SlicedArray):
    """Any dataset that h5py can read."""

    def __init__(self, stored: Stored, dataset: h5py.Dataset) -> None:
        shape, dtype, chunk_shape = geometry(dataset)
        self._stored, self.may_change = stored, stored.file.values_may_change
        self.identity = stored.identity
        row_bytes = max(1, math.prod(shape[1:]) * dtype.itemsize)
        if dtype.hasobject and dataset.size:
            row_bytes = self._sample_row_bytes(len(dataset))
        if not dataset.chunks or (dtype.hasobject and not filters_of(dataset)):
            chunk_shape = max(1, _BAND_BYTES // row_bytes), *chunk_shape[1:]
        super().__init__(shape, dtype, chunk_shape)
        self.row_bytes = row_bytes

    def _sample_row_bytes(self, length: int) -> int:
        last = max(length - _SAMPLED_ROWS, 0)
        starts = np.unique(np.linspace(0, last, _SAMPLED_PLACES).astype(np.int64)).tolist()
        samples = [self.read_region((slice(start, start + _SAMPLED_ROWS),)) for start in starts]
        return sum(map(measured_row_bytes, samples)) // len(samples)

    def read_region(self, region: tuple[slice, ...]) -> Array:
        return self._stored.read(region)
