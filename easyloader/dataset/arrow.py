"""Tables in Arrow's format, of which only the columns that are asked for are read."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from easyloader.dataset.frames import Frame
from easyloader.dataset.series import labels_of
from easyloader.errors import DataFileError
from easyloader.storage.folders import files_in
from easyloader.storage.local import Stamp

#: Without these, an integer column with a gap would be rounded to floats.
_NULLABLE = {
    pa.type_for_alias(name.lower()): pd.api.types.pandas_dtype(name)
    for bits in (8, 16, 32, 64)
    for name in (f"Int{bits}", f"UInt{bits}")
}


class ArrowSource(Protocol):
    """A table whose columns can be read one by one."""

    schema: pa.Schema

    def read(self, names: list[str]) -> pa.Table:
        """These columns, in this order. With no names, it still has all the rows."""


class InMemory:
    def __init__(self, table: pa.Table) -> None:
        self._table, self.schema = table, table.schema

    def read(self, names: list[str]) -> pa.Table:
        return self._table.select(names)


class HuggingFace:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self.schema = dataset, dataset.data.schema

    def read(self, names: list[str]) -> pa.Table:
        if not names:
            return pa.table({"rows": pa.nulls(len(self._dataset))}).select([])
        # Its ``data`` has every row in the stored order; only indexing follows a selection.
        return self._dataset.with_format("arrow").select_columns(names)[:].select(names)


class Parquet:
    """A Parquet file, or a folder of them as one table that has the columns of every file."""

    def __init__(self, path: Any) -> None:
        self._path = os.path.abspath(os.path.expanduser(path))
        if os.path.exists(os.path.join(self._path, "_delta_log")):
            raise ValueError(f"{self._path} is a Delta table, whose files may hold deleted rows")
        dataset = self._open()
        if not dataset.files:
            raise ValueError(f"{self._path} holds no Parquet files")
        self._stamps = self._stamps_of(dataset)
        try:  # Arrow alone would cast every file to the types of the first, and drop other columns.
            schemas = [dataset.schema, *(part.physical_schema for part in dataset.fragments)]
            self.schema = pa.unify_schemas(schemas, promote_options="permissive")
        except (OSError, pa.ArrowException) as error:
            raise DataFileError(f"{self._path} cannot be read as one table: {error}") from None

    @staticmethod
    def _stamps_of(dataset: Any) -> dict[str, Stamp]:
        return {file: Stamp.of(file) for file in dataset.files}

    def _open(self, int96_unit: str = "ns") -> Any:
        try:
            return pyarrow.parquet.ParquetDataset(
                self._path, page_checksum_verification=True, coerce_int96_timestamp_unit=int96_unit
            )
        except pa.ArrowInvalid as error:
            raise DataFileError(f"{self._path} cannot be read as Parquet: {error}") from None

    def read(self, names: list[str]) -> pa.Table:
        dataset = self._open()
        if self._stamps_of(dataset) != self._stamps:
            raise DataFileError(f"{self._path} changed after it was opened")
        try:
            self._refuse_distant_times(names)
            return self._in_order(dataset).to_table(columns=names)
        except (OSError, pa.ArrowException) as error:
            raise DataFileError(f"{self._path} cannot be read: {error}") from None

    def _in_order(self, dataset: Any) -> Any:
        """The files in natural order, since Arrow would read ``part-10`` before ``part-2``."""
        root, parts = Path(self._path), dataset.fragments
        if root.is_dir():
            places = {root / name: place for place, name in enumerate(files_in(root))}
            parts = sorted(parts, key=lambda part: places[Path(part.path)])
        return pyarrow.dataset.FileSystemDataset(
            parts, self.schema, parts[0].format, dataset.filesystem
        )

    def _refuse_distant_times(self, names: list[str]) -> None:
        """Raise if one of Spark's INT96 times does not fit in nanoseconds.

        Arrow's reader lets such a time overflow in silence. Its cast does check, so the column is
        read in microseconds and then cast.
        """
        times = [name for name in names if pa.types.is_timestamp(self.schema.field(name).type)]
        coarse = self._open("us") if times else None
        for name in times:
            if coarse and coarse.schema.field(name).type != (fine := self.schema.field(name).type):
                coarse.read([name]).column(0).cast(fine)


def _without_extension(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Hugging Face's arrays as the nested lists that they are stored as."""
    if not getattr(column.type, "extension_name", "").startswith("datasets."):
        return column
    return pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)


class ArrowFrame(Frame):
    """An Arrow source, with the labels and the index that pandas would give it."""

    def __init__(self, source: ArrowSource) -> None:
        self._source, schema = source, source.schema
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        stored_index = [name for name in indexes if name in schema.names]
        self._names = [name for name in schema.names if name not in stored_index]
        if len(set(self._names)) < len(self._names):
            twice = next(name for name in self._names if self._names.count(name) > 1)
            raise ValueError(f"the table has two columns named {twice!r}")
        index = source.read(stored_index)
        has_metadata = schema.pandas_metadata is not None
        self.index = index.to_pandas().index if has_metadata else pd.RangeIndex(len(index))
        self.labels = (
            schema.empty_table().to_pandas().columns if has_metadata else pd.Index(self._names)
        )
        self._loaded: dict[int, pd.Series[Any]] = {}

    def _read(self, places: list[int]) -> "dict[int, pd.Series[Any]]":
        if not places:
            return {}
        table = self._source.read([self._names[place] for place in places])
        return {
            place: _without_extension(column).to_pandas(
                types_mapper=_NULLABLE.get if column.null_count else None,
                integer_object_nulls=True,
            )
            for place, column in zip(places, table.columns, strict=True)
        }

    def load(self, places: Iterable[int]) -> None:
        self._loaded = self._read(sorted(set(places)))

    def series(self, place: int) -> "pd.Series[Any]":
        return (self._loaded if place in self._loaded else self._read([place]))[place]

    def block(self, places: list[int]) -> None:
        return None  # Arrow keeps each column apart.

    def categories(self) -> "dict[Any, pd.Index[Any]]":
        return {
            self.labels[place]: labels_of(series.dtype, self.labels[place])
            for place, series in self._loaded.items()
            if isinstance(series.dtype, pd.CategoricalDtype)
        }
