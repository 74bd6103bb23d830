"""Parquet, whose columns already have types: one file, or a folder of them read end to end."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from easyloader.convert.fields import Batch, Piece, TableFile, flatten, name_of, unheld
from easyloader.convert.folders import PARQUET_SUFFIXES
from easyloader.errors import listing
from easyloader.storage.folders import files_in

_BATCH_BYTES = 1 << 24
_MOST_ROWS = 1 << 17


@contextmanager
def _open(path: Path, int96_unit: str = "ns") -> Iterator[Any]:
    options = {"coerce_int96_timestamp_unit": int96_unit, "page_checksum_verification": True}
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, **options) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


def _int96_unit(path: Path) -> str:
    """Nanoseconds, unless some time lies beyond them, which Arrow would wrap round in silence."""
    with _open(path, "us") as file:
        leaves = [one.path for one in file.schema if one.physical_type == "INT96"]
        for batch in file.iter_batches(columns=leaves) if leaves else ():
            for _, piece in flatten(batch.to_struct_array(), (), ()):
                try:
                    piece.values.cast(pa.timestamp("ns"))
                except pa.ArrowInvalid:
                    return "us"
    return "ns"


def _batches_of(path: Path) -> Iterator[pa.RecordBatch]:
    with _open(path, _int96_unit(path)) as file:
        # The sizes in the metadata are of encoded values, so a few rows are measured.
        if (probe := next(file.iter_batches(64), None)) is None:
            yield pa.RecordBatch.from_pylist([], file.schema_arrow)
        else:
            rows = _BATCH_BYTES * len(probe) // max(probe.get_total_buffer_size(), 1)
            yield from file.iter_batches(max(1, min(rows, _MOST_ROWS)))


def _named_ranges(path: Path) -> dict[str, range]:
    """A named ``RangeIndex``, such as of years, which pandas keeps only in the file's metadata."""
    with _open(path) as file:
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        ranges = {
            str(one["name"]): range(one["start"], one["stop"], one["step"])
            for one in indexes
            if isinstance(one, dict) and one["name"] is not None
        }
        return {name: one for name, one in ranges.items() if len(one) == file.metadata.num_rows}


def _require_float_holds(name: str, decimals: pa.Array) -> None:
    """Raise if float64 would not give back the digits of one of these decimals, given as text."""
    digits = pc.ascii_trim(pc.replace_substring(decimals, ".", ""), "-0")
    is_long = pc.and_(pc.greater(pc.binary_length(digits), 15), pc.match_substring(decimals, "."))
    for text in decimals.filter(is_long).to_pylist():
        if Decimal(repr(float(text))) != Decimal(text):
            raise unheld(name, f"column {name!r} holds {text}, which float64 cannot hold")


def _partition(name: str) -> dict[str, str]:
    """The columns that a file's folders give it, as ``year=2024/part.parquet`` does."""
    pairs = (unquote(folder).partition("=") for folder in name.split("/")[:-1])
    return {
        key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value
        for key, sign, value in pairs
        if sign
    }


class ParquetFile(TableFile):
    has_times = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        pa.array(pd.PeriodIndex([], freq="D").array)  # This has pandas teach Arrow its periods.
        self._files: dict[Path, dict[str, str]] = {path: {}}
        if path.is_dir():
            # Spark and Delta Lake keep their own records under names that start with "_".
            names = [name for name in files_in(path) if "/_" not in f"/{name}"]
            if (path / "_delta_log").exists():
                raise ValueError(f"{path} is a Delta table, whose files may hold deleted rows")
            if others := [name for name in names if not name.lower().endswith(PARQUET_SUFFIXES)]:
                self.notes.append(f"skipped, as not Parquet: {listing(others)}")
            self._files = {path / name: _partition(name) for name in names if name not in others}
        self._done, rows = 0, self._count_rows()
        self.progress = lambda: (self._done, rows)

    def _count_rows(self) -> int:
        """Check on the way that the files have the same columns, of types that can be joined."""
        rows, first, joined = 0, None, pa.schema([])
        for path, partition in self._files.items():
            with _open(path) as file:
                rows, schema = rows + file.metadata.num_rows, file.schema_arrow
                plain = [
                    one.with_type(one.type.value_type) if pa.types.is_dictionary(one.type) else one
                    for one in schema
                ]
                joined = pa.unify_schemas([joined, pa.schema(plain)], promote_options="permissive")
            self.untyped |= partition.keys() - set(schema.names)
            first = first or (path, {*schema.names, *partition})
            if differing := first[1] ^ {*schema.names, *partition}:
                raise ValueError(f"{path} and {first[0]} differ in columns: {listing(differing)}")
        return rows

    def batches(self) -> Iterator[Batch]:
        self._done = 0
        for path, partition in self._files.items():
            ranges, first = _named_ranges(path), self._done
            for batch in _batches_of(path):
                rows = slice(self._done - first, self._done - first + len(batch))
                self._done += len(batch)
                columns = {key: pa.repeat(value, len(batch)) for key, value in partition.items()}
                columns |= {key: pa.array(one[rows], pa.int64()) for key, one in ranges.items()}
                columns |= dict(zip(batch.schema.names, batch.columns, strict=True))
                pieces = {
                    field: Piece(levels, self._without_decimals(name_of(field), values))
                    for name, column in columns.items()
                    for field, (levels, values) in flatten(column, (name,), self.whole)
                }
                yield Batch(len(batch), pieces)

    def _without_decimals(self, name: str, values: pa.Array) -> pa.Array:
        """Decimals, and what shares a column with them, are read from their digits."""
        if pa.types.is_decimal(values.type):
            self.untyped.add(name)
            if name not in self.wanted:
                _require_float_holds(name, values.cast(pa.string()))
        is_text = name in self.untyped and not pa.types.is_temporal(values.type)
        return values.cast(pa.string()) if is_text else values
