"""The objects of an aligned file as columns, from disk or from memory."""

import os
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from easyloader.aligned.file import File, object_keys
from easyloader.aligned.layout import Header
from easyloader.aligned.memory import read_all
from easyloader.columns.arrays import ArrayColumn, Counting
from easyloader.columns.axes import Cells
from easyloader.columns.base import Array, Column, Kind, Spec, objects, whole
from easyloader.columns.composed import Lookup
from easyloader.columns.converted import Converted, cast, decoded, ragged
from easyloader.columns.fields import presentable
from easyloader.columns.objects import object_column
from easyloader.columns.sparse import SparseRows
from easyloader.errors import DataFileError, listing
from easyloader.storage.hdf5.source import Source


def _as_text(block: Array) -> Array:
    return block.astype(str).astype(object)


def _loaded(column: Column, dtype: np.dtype[Any]) -> Column:
    """A column in the type that its samples are to have."""
    column = presentable(column)
    holds_bytes = column.spec.dtype.kind in "SO"
    if dtype.kind == "U" and holds_bytes:
        return decoded(column)
    if dtype.kind == "U" and not column.spec.nests:
        return Converted(column, _as_text, Spec(Kind.TEXT, np.dtype(object), column.spec.shape))
    if holds_bytes != (dtype.kind in "SU"):
        raise DataFileError(
            f"{column.name} is saved as {column.spec}, and cannot be loaded as {dtype}"
        )
    return column if holds_bytes else cast(column, dtype)


class Objects:
    """The objects of an aligned file, given as a path, an open file or a ``to_dict()`` result."""

    def __init__(self, file: Any, in_memory: bool, budget: int) -> None:
        self._source: Source | None = None
        self._file: Any = None
        if isinstance(file, Mapping) and not isinstance(file, h5py.Group):
            self._file = file
            return
        if not isinstance(file, str | os.PathLike | h5py.File):
            raise TypeError(f"file must be a path, a File or a to_dict() result, not {file!r:.80}")
        self._source = source = Source(file, None, budget)
        only = source.only_file()
        if in_memory:
            try:
                self._file, self._source = read_all(only.h5()), None
            finally:
                source.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_file": None if self._source else self._file}

    @property
    def file(self) -> Any:
        """The open ``File``, or the dict."""
        if self._source is not None:
            h5 = self._source.files[0].h5()
            if self._file is None or self._file.id is not h5.id:
                self._file = File(h5.id)
        return self._file

    def release(self) -> None:
        if self._source is not None:
            self._file = None
            self._source.release()

    def close(self) -> None:
        if self._source is not None:
            self._source.close()
            self.release()

    def keys(self, axis: int | None = None) -> list[str]:
        return object_keys(self.file, axis)

    def header(self, key: str) -> Header:
        if not isinstance(key, str) or key.strip("/") not in self.keys():
            where = self._source.files[0].path if self._source else "the file"
            raise ValueError(
                f"there is no object {key!r} in {where}, which has {listing(self.keys())}"
            )
        header = Header.of(self.file[key], key)
        if header.filled < header.shape[0]:
            raise ValueError(
                f"only {header.filled} of the {header.shape[0]} rows reserved for {key!r} are "
                "filled; append the rest first"
            )
        return header

    def _stored(self, key: str) -> Column:
        if self._source is not None:
            return self._source.stored(key)
        return ArrayColumn(f"key {key!r}", np.asarray(self._file[key]))

    def _separate(self, key: str, count: int) -> Column:
        if not count:
            return ArrayColumn(f"key {key!r}", np.empty(0, self.header(key).saved))
        if self._source is not None:
            return self._source.members(key, [f"{key}/{number}" for number in range(count)])
        group = self._file[key]
        arrays = [np.asarray(group[str(number)]) for number in range(count)]
        if len({array.shape for array in arrays}) == 1:
            return ArrayColumn(f"key {key!r}", np.stack(arrays))
        if arrays[0].dtype.kind != "S":
            return object_column(f"key {key!r}", objects(arrays, (count,)))
        held = ArrayColumn(f"key {key!r}", objects(arrays, (count,)))
        return ragged(
            held, np.result_type(*{array.dtype for array in arrays}), (None,) * arrays[0].ndim
        )

    def rows(self, key: str) -> Column:
        """An object's rows or, for a "coo" one, its stored values."""
        header = self.header(key)
        if header.mode == "coo":
            return _loaded(self._stored(f"{key}/data"), header.loaded)
        if header.mode == "csr":
            column: Column = SparseRows(
                f"key {key!r}",
                data=_loaded(self._stored(f"{key}/data"), header.loaded),
                indices=presentable(self._stored(f"{key}/indices")),
                indptr=whole(self._stored(f"{key}/indptr")),
                width=header.shape[1],
                dense=not header.load_sparse,
            )
        elif header.mode == "separate":
            column = _loaded(self._separate(key, header.shape[0]), header.loaded)
        elif header.mode == "vlen":
            column = _loaded(ragged(self._stored(key), header.saved, (None,)), header.loaded)
        else:
            column = _loaded(self._stored(key), header.loaded)
        shape = (len(column), *column.spec.shape)
        if len(column) != header.shape[0] or (header.mode == "N-D" and shape != header.shape):
            raise DataFileError(f"{key!r} declares the shape {header.shape}, but holds {shape}")
        return column

    def coordinates(self, key: str) -> list[Column]:
        """Where each stored value of a "coo" object lies, along each axis."""
        indices = presentable(self._stored(f"{key}/indices"))
        cells, count = Cells(indices), indices.spec.shape[0]
        return [
            Lookup(cells, Counting(range(first, first + count)))
            for first in np.arange(len(indices)) * count
        ]
