"""Reading through h5py, in as few slices as the rows allow."""

import importlib
import io
import math
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from typing import Any

import h5py
import numpy as np

from easyloader.columns.base import Array
from easyloader.columns.converted import each_item
from easyloader.errors import DataFileError
from easyloader.order.grid import Ints
from easyloader.storage.cached import Reader, measured_row_bytes
from easyloader.storage.hdf5.files import DataFile, Stamp
from easyloader.storage.hdf5.layout import filters_of
from easyloader.threads import Task

#: Reading this much costs about as much as asking h5py for anything at all.
_BAND_BYTES = 1 << 15
_SLICE_BYTES = 1 << 23
_SAMPLED_PLACES, _SAMPLED_ROWS = 8, 8


def require_filters(dataset: h5py.Dataset, what: str) -> None:
    """Load the plugins that a dataset's filters need, or say what to install."""
    for one in filters_of(dataset):
        if not h5py.h5z.filter_avail(one.code):
            with suppress(ImportError):
                importlib.import_module("hdf5plugin")
            if not h5py.h5z.filter_avail(one.code):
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
    """A dataset, found again in each process, and the files whose change would falsify it."""

    def __init__(self, file: DataFile, key: str, others: list[str]) -> None:
        self.file, self.key = file, key
        self._others = {} if file.volatile else {path: Stamp.of(path) for path in others}

    def read(self, *selection: slice) -> Array:
        rows = selection[0]
        what = f"rows {rows.start} to {rows.stop - 1} of key {self.key!r}"
        handle = self.file.open()
        with self.file.naming_faults(what):
            h5 = self.file.h5(handle)
            if (dataset := handle.datasets.get(self.key)) is None:
                dataset = h5[self.key]
                require_filters(dataset, f"key {self.key!r} in {self.file.path}")
                handle.datasets[self.key] = dataset
            values: Array = dataset[selection]
            self.file.check(handle)  # h5py reads what was cut off as zeros.
            for path, stamp in self._others.items():
                if Stamp.of(path) != stamp:
                    raise DataFileError(f"{path}, which holds {what}, changed after it was opened")
        if values.dtype.hasobject:
            mend_byte_order(values, dataset.dtype.base)
        return values


def describe(reader: Reader, dataset: h5py.Dataset) -> None:
    """Give a reader the geometry of a dataset."""
    reader.length, reader.dtype = len(dataset), dataset.dtype.base
    reader.shape = dataset.shape[1:] + dataset.dtype.shape
    reader.row_bytes = max(1, math.prod(reader.shape) * reader.dtype.itemsize)
    if dataset.chunks:
        reader.band_rows = dataset.chunks[0]
        across = zip(dataset.shape[1:], dataset.chunks[1:], strict=True)
        reader.band_chunks = max(1, math.prod(-(-size // chunk) for size, chunk in across))


class SliceReader(Reader):
    """Any dataset that h5py can read."""

    def __init__(self, stored: Stored, dataset: h5py.Dataset) -> None:
        describe(self, dataset)
        self._stored, self.volatile = stored, stored.file.volatile
        if self.dtype.hasobject and dataset.size:
            self.row_bytes = self._sample_row_bytes()
        if not dataset.chunks or (self.dtype.hasobject and not filters_of(dataset)):
            self.band_rows = max(1, _BAND_BYTES // self.row_bytes)

    def _sample_row_bytes(self) -> int:
        last = max(self.length - _SAMPLED_ROWS, 0)
        starts = np.unique(np.linspace(0, last, _SAMPLED_PLACES).astype(np.int64)).tolist()
        samples = [self._stored.read(slice(start, start + _SAMPLED_ROWS)) for start in starts]
        return sum(map(measured_row_bytes, samples)) // len(samples)

    def tasks(self, starts: Ints, stops: Ints, out: Array, targets: Ints) -> list[Task]:
        limit = max(
            self.band_rows, _SLICE_BYTES // self.row_bytes // self.band_rows * self.band_rows
        )
        bands = starts // self.band_rows
        # Runs within one band share a slice, so that its chunks are decoded once.
        shares = (bands[1:] == bands[:-1]) & (self.band_rows * self.row_bytes <= 8 * _SLICE_BYTES)
        adjoins = (starts[1:] == stops[:-1]) & (starts[1:] // limit == starts[:-1] // limit)
        bounds = np.flatnonzero(np.concatenate([[True], ~(shares | adjoins), [True]])).tolist()
        runs = list(zip(starts.tolist(), stops.tolist(), targets.tolist(), strict=True))
        return [partial(self._read, runs[first:end], out) for first, end in pairwise(bounds)]

    def _read(self, runs: list[tuple[int, int, int]], out: Array) -> None:
        first = runs[0][0]
        values = self._stored.read(slice(first, runs[-1][1]))
        for start, stop, target in runs:
            out[target : target + stop - start] = values[start - first : stop - first]
