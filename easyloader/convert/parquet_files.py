"""Parquet, whose columns already have types: one file, or a folder of them read end to end."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from easyloader.convert.fields import flatten
from easyloader.convert.folders import PARQUET_SUFFIXES
from easyloader.convert.tables import Batch, TableFile
from easyloader.errors import listing
from easyloader.storage.folders import files_in

_BATCH_BYTES = 1 << 24
_MOST_ROWS = 1 << 17


def _open(path: Path, int96_unit: str = "ns") -> Any:
    return pyarrow.parquet.ParquetFile(
        path,
        buffer_size=1 << 20,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
    )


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


def _without_periods(field: pa.Field, values: pa.Array) -> pa.Array:
    """pandas stores a period as a count, which is given here as the time at which it starts."""
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == "pandas.period":
        frequency, values = field.type.freq, values.storage
    elif metadata.get(b"ARROW:extension:name") == b"pandas.period":  # pandas has not registered it.
        frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    else:
        return values
    import pandas as pd

    counts = values.fill_null(pd.NaT.value).to_numpy()
    return pa.array(pd.arrays.PeriodArray(counts, dtype=pd.PeriodDtype(frequency)).to_timestamp())


def _partition(name: str) -> dict[str, str]:
    """The columns that a file's folders give it, as ``year=2024/part.parquet`` does."""
    pairs = (unquote(folder).partition("=") for folder in name.split("/")[:-1])
    return {
        key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value
        for key, sign, value in pairs
        if sign
    }


class ParquetFile(TableFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._files: dict[Path, dict[str, str]] = {path: {}}
        if path.is_dir():
            # Spark and Delta Lake keep their own records under names that start with "_".
            names = [name for name in files_in(path) if "/_" not in f"/{name}"]
            if (path / "_delta_log").exists():
                raise ValueError(f"{path} is a Delta table, whose files may hold deleted rows")
            if others := [name for name in names if not name.lower().endswith(PARQUET_SUFFIXES)]:
                self.notes.append(f"skipped, as not Parquet: {listing(others)}")
            self._files = {path / name: _partition(name) for name in names if name not in others}

    def _count_rows(self) -> int:
        """Check on the way that the files have the same columns, of types that can be joined."""
        rows, first, joined = 0, None, pa.schema([])
        for path, partition in self._files.items():
            try:
                with _open(path) as file:
                    rows, schema = rows + file.metadata.num_rows, file.schema_arrow
                if len(set(schema.names)) < len(schema.names):
                    twice = next(name for name in schema.names if schema.names.count(name) > 1)
                    raise ValueError(f"{path} has two columns named {twice!r}")
                plain = [
                    one.with_type(one.type.value_type) if pa.types.is_dictionary(one.type) else one
                    for one in schema
                ]
                joined = pa.unify_schemas([joined, pa.schema(plain)], promote_options="permissive")
            except pa.ArrowException as error:
                raise ValueError(f"{path} cannot be read: {error}") from None
            self.untyped |= partition.keys() - set(schema.names)
            first = first or (path, {*schema.names, *partition})
            if differing := first[1] ^ {*schema.names, *partition}:
                raise ValueError(f"{path} and {first[0]} differ in columns: {listing(differing)}")
        return rows

    def batches(self) -> Iterator[tuple[Batch, int, int]]:
        done, total = 0, self._count_rows()
        for path, partition in self._files.items():
            for batch in self._batches_of(path):
                done += len(batch)
                columns = {key: pa.repeat(value, len(batch)) for key, value in partition.items()}
                own = map(_without_periods, batch.schema, batch.columns)
                columns |= dict(zip(batch.schema.names, own, strict=True))
                yield list(columns.items()), done, total

    @staticmethod
    def _batches_of(path: Path) -> Iterator[pa.RecordBatch]:
        try:
            with _open(path, _int96_unit(path)) as file:
                # The sizes in the metadata are of encoded values, so a few rows are measured.
                probe = next(file.iter_batches(64), None)
                if probe is None:
                    schema = file.schema_arrow
                    yield pa.record_batch([pa.nulls(0, one.type) for one in schema], schema=schema)
                    return
                rows = _BATCH_BYTES * len(probe) // max(probe.get_total_buffer_size(), 1)
                yield from file.iter_batches(max(1, min(rows, _MOST_ROWS)))
        except (OSError, pa.ArrowException) as error:
            raise ValueError(f"{path} cannot be read: {error}") from None
