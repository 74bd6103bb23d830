"""From a file of records to one dataset for each column."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path as FilePath
from typing import IO, Any

import numpy as np
import pyarrow as pa

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Kind
from easyloader.columns.composed import Stacked
from easyloader.convert import cells, meaning
from easyloader.convert.fields import (
    Field,
    Packed,
    Path,
    Piece,
    Spool,
    flatten,
    name_of,
    text_buffers,
)
from easyloader.convert.outputs import Output, family
from easyloader.convert.writer import Writer
from easyloader.errors import listing
from easyloader.prefetch import Prefetcher
from easyloader.threads import usable_cores

_SPOOL_BUFFER_BYTES = 1 << 20

#: Named columns of equal length.
Batch = list[tuple[str, pa.Array]]


class TableFile(ABC):
    """A source of batches of rows."""

    most_columns = 50_000

    def __init__(self, path: FilePath) -> None:
        self.path = path
        #: Fields that come as text that may stand for anything; the others' text is text or times.
        self.untyped: set[str] = set()
        #: Fields that are to be kept as text whatever they hold, nested ones as JSON.
        self.whole: set[str] = set()
        #: The decimal mark, if the format fixes it or the first rows show it.
        self.decimal: str | None = "."
        #: Fields whose points may part thousands.
        self.unclear: set[str] = set()

    @abstractmethod
    def batches(self) -> Iterator[tuple[Batch, int, int]]:
        """Each batch, with how much of the file is read and how much there is."""

    def locate(self, row: int) -> str:
        return f"record {row + 1}"

    def notes(self) -> list[str]:
        """What the user should know, once the file has been read."""
        return []

    def is_filler(self, field: Field) -> bool:
        """Whether a field is only an artefact of how the file was saved."""
        return False


class _Pass:
    """One reading of a table into a spool."""

    def __init__(
        self, table: TableFile, file: IO[bytes], as_text: set[str], decimal: str | None
    ) -> None:
        file.seek(0)
        file.truncate()
        self._table, self._as_text, self._decimal = table, as_text, decimal
        self.spool = Spool(file)
        self.fields: dict[Path, Field] = {}

    def run(self, writer: Writer) -> None:
        with closing(Prefetcher(usable_cores())) as prefetcher:
            for (batch, done, total), pieces in prefetcher.map(
                self._packed, self._table.batches(), usable_cores()
            ):
                for path, piece in pieces:
                    if path not in self.fields:
                        self.fields[path] = Field(path, self.spool)
                    self.fields[path].add(len(self.spool.batches), piece)
                if len(self.fields) > self._table.most_columns:
                    raise ValueError(
                        f"{self._table.path} has more columns than the limit of "
                        f"{self._table.most_columns}"
                    )
                self.spool.batches.append(len(batch[0][1]))
                writer.progress("reading", done, total)

    def _packed(self, job: tuple[Batch, int, int]) -> list[tuple[Path, Packed]]:
        """Each piece is packed as soon as it is typed, while it is in cache."""
        return [
            (path, Packed(Piece(piece.levels, self._typed(name_of(path), piece.values))))
            for name, array in job[0]
            for path, piece in flatten(array, (name,), self._table.whole)
        ]

    def _typed(self, name: str, values: pa.Array) -> pa.Array:
        if pa.types.is_decimal(values.type):
            self._table.untyped.add(name)
            values = values.cast(pa.string())
        if name not in self._table.untyped or not pa.types.is_string(values.type):
            return values
        offsets, _ = text_buffers(values)
        if offsets[0] == offsets[-1]:
            return pa.nulls(len(values))
        numbers = None if name in self._as_text else cells.plain_numbers(values, self._decimal)
        if numbers is None:
            self._as_text.add(name)
        return values if numbers is None else numbers

    def conflicts(self) -> set[str]:
        """The fields that were one kind of value in some batches and another in others."""
        return {
            field.name for field in self.fields.values() if len(set(map(family, field.types))) > 1
        }

    def leaves(self) -> list[Field]:
        parents = {path[:depth] for path in self.fields for depth in range(1, len(path))}
        for path, field in self.fields.items():
            if (field.count and path in parents) or field.value_depths - {field.depth}:
                raise ValueError(
                    f"column {field.name!r} is nested more deeply in some records than in others; "
                    f"pass --dtype {field.name}=str to keep it as JSON"
                )
        return [
            field
            for path, field in self.fields.items()
            if path not in parents and not self._table.is_filler(field)
        ]


def _wanted_type(name: str, given: Any) -> Any:
    """``str``, a date format, or a numeric type."""
    if given is str or given in ("str", "string", "text"):
        return str
    if isinstance(given, str) and "%" in given:
        return given
    try:
        dtype = np.dtype(given)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype.kind not in "biuf":
        raise ValueError(
            f"--dtype {name}={given} must be str, a numeric type such as float32, "
            f"or a date format such as %d/%m/%Y"
        )
    return dtype


def _reading(
    table: TableFile, field: Field, wanted: Any, decimal: str | None
) -> cells.Reading | None:
    if wanted is str or not any(map(pa.types.is_string, field.types)):
        return None
    if isinstance(wanted, str):
        return meaning.choose(field, [cells.time_reading(wanted)], table.locate, required=True)
    readings = cells.time_readings(meaning.examples(field))
    if wanted is not None or field.name in table.untyped:
        exact = wanted is None or wanted.kind != "f"
        marks = decimal or ("." + "," * (field.name in table.unclear or meaning.has_commas(field)))
        readings += [*(cells.number_reading(mark, exact) for mark in marks), cells.TRUTH]
    return meaning.choose(field, readings, table.locate, required=wanted is not None)


def _readings(
    table: TableFile, fields: list[Field], wanted: Mapping[str, Any], decimal: str | None
) -> dict[Path, cells.Reading | None]:
    """Where the decimal mark is not known, the clear columns settle it for the others."""
    readings, unclear = {}, []
    for field in fields:
        try:
            readings[field.path] = _reading(table, field, wanted.get(field.name), decimal)
        except meaning.Ambiguous:
            unclear.append(field)
    pointed = [field.name for field in fields if any(map(pa.types.is_floating, field.types))]
    commas = [
        name_of(path) for path, reading in readings.items() if reading and reading.form == ","
    ]
    if decimal is None and pointed and commas:
        raise ValueError(
            f"column {commas[0]!r} seems to have decimal commas, but {pointed[0]!r} points; "
            "pass --decimal . or --decimal ,"
        )
    decimal = decimal or ("," if commas else "." if pointed else None)
    return readings | {
        field.path: _reading(table, field, wanted.get(field.name), decimal) for field in unclear
    }


def _read(
    table: TableFile,
    writer: Writer,
    file: IO[bytes],
    wanted: Mapping[str, Any],
    decimal: str | None,
) -> dict[Path, Output]:
    """Guess types from the first rows on, and read again only if a guess has lost some text."""
    table.whole = {name for name, kind in wanted.items() if kind is str}
    as_text = {name for name, kind in wanted.items() if kind is str or isinstance(kind, str)}
    table.untyped |= as_text
    decimal = decimal or table.decimal
    if decimal is None:
        as_text |= table.unclear
    while True:
        reading = _Pass(table, file, as_text, decimal)
        reading.run(writer)
        if not (conflicts := reading.conflicts()):
            break
        as_text |= conflicts
        table.untyped |= conflicts
    fields = reading.leaves()
    readings = _readings(table, fields, wanted, decimal)
    types = {name: kind for name, kind in wanted.items() if not isinstance(kind, str)}
    return {
        field.path: Output(field, readings[field.path], types.get(field.name), table.locate)
        for field in fields
    }


def _keys(paths: Sequence[Path], notes: list[str]) -> dict[Path, str]:
    """A key for each field that HDF5 accepts and that no other has."""
    keys: dict[Path, str] = {(): ""}
    nodes = list(dict.fromkeys(path[:depth] for path in paths for depth in range(1, len(path) + 1)))
    taken: set[str] = set()

    def cleaned(name: str) -> str:
        name = name.strip().replace("/", "_").replace("\0", "_")
        return "_" if name in ("", ".") else name

    # Parents first, and of siblings, those that need no new name.
    for node in sorted(nodes, key=lambda node: (len(node), cleaned(node[-1]) != node[-1])):
        key = wanted = f"{keys[node[:-1]]}/{cleaned(node[-1])}".lstrip("/")
        number = 1
        while key in taken:
            number += 1
            key = f"{wanted}_{number}"
        if key.rsplit("/", 1)[-1] != node[-1].strip():
            notes.append(f"column {name_of(node)!r} is stored as {key!r}")
        keys[node] = key
        taken.add(key)
    return keys


def _write_stack(writer: Writer, key: str, rows: int, outputs: list[Output], wanted: Any) -> None:
    for output in outputs:
        if output.spec.kind is not Kind.NUMBERS:
            raise ValueError(f"--stack needs numbers, but {output.name} is {output.spec}")
    if wanted is str or isinstance(wanted, str):
        raise ValueError(f"--dtype {key} must be a numeric type, since it is a matrix")
    empty = [
        ArrayColumn(one.name, np.empty((0, *one.spec.shape), one.spec.dtype)) for one in outputs
    ]
    stacked = Stacked(empty, wanted)
    blocks = map(stacked.join, zip(*[output.blocks() for output in outputs], strict=True))
    writer.write(key, rows, stacked.spec, blocks)


def write_table(
    table: TableFile,
    writer: Writer,
    stack: Mapping[str, Sequence[str]],
    dtype: Mapping[str, Any],
    decimal: str | None,
) -> None:
    wanted = {name: _wanted_type(name, given) for name, given in dtype.items()}
    # Beside the target, since the system's temporary folder may be in memory.
    folder = FilePath(writer.file.filename).parent
    with tempfile.TemporaryFile(buffering=_SPOOL_BUFFER_BYTES, dir=folder) as file:
        try:
            outputs = _read(
                table,
                writer,
                file,
                {name: kind for name, kind in wanted.items() if name not in stack},
                decimal,
            )
        except pa.ArrowException as error:
            raise ValueError(f"{table.path} cannot be read: {error}") from None
        if not outputs:
            raise ValueError(f"{table.path} has no columns")
        paths = {name_of(path): path for path in outputs}
        stacked = [name for names in stack.values() for name in names]
        if unknown := [
            name for name in (*stacked, *wanted.keys() - stack.keys()) if name not in paths
        ]:
            raise ValueError(
                f"there is no column {unknown[0]!r} in {table.path}, which has {listing(paths)}"
            )
        alone = [path for path in outputs if name_of(path) not in stacked]
        if clashes := [name for name in stack if any(path[0] == name for path in alone)]:
            raise ValueError(f"--stack {clashes[0]} has the name of a column that it leaves out")
        writer.notes += table.notes()
        keys = _keys([*((name,) for name in stack), *alone], writer.notes)
        rows = next(iter(outputs.values())).rows
        for name, names in stack.items():
            _write_stack(
                writer, keys[name,], rows, [outputs[paths[one]] for one in names], wanted.get(name)
            )
            writer.file[keys[name,]].attrs["columns"] = list(names)
        for number, path in enumerate(alone):
            writer.progress("writing", number, len(alone))
            node = writer.write(keys[path], rows, outputs[path].spec, outputs[path].blocks())
            if outputs[path].is_time:
                node.attrs["unit"] = "nanoseconds"
