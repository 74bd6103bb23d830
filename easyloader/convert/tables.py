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
from easyloader.columns.base import Array, Kind
from easyloader.columns.composed import Stacked
from easyloader.convert import cells
from easyloader.convert.fields import Field, Path, Piece, Spool, flatten, name_of, text_buffers
from easyloader.convert.meaning import Interpreter
from easyloader.convert.names import columns_named, keys_for
from easyloader.convert.outputs import Codes, Output, family
from easyloader.convert.writer import Writer
from easyloader.errors import listing
from easyloader.prefetch import Prefetcher
from easyloader.storage.hdf5.marks import MISSING_TIME
from easyloader.threads import usable_cores

_CATEGORY = "category"
#: How many cells of a batch the quick reading searches for a mark that must be decimal.
_FIRST_CELLS = 256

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
        #: The decimal marks that the format allows, and those that may as well part thousands.
        self.marks, self.doubtful_marks = ".", ""
        #: What the user should know, complete once the file has been read.
        self.notes: list[str] = []

    @abstractmethod
    def batches(self) -> Iterator[tuple[Batch, int, int]]:
        """Each batch, with how much of the file is read and how much there is."""

    def locate(self, row: int) -> str:
        return f"record {row + 1}"

    def is_filler(self, field: Field) -> bool:
        """Whether a field is only an artefact of how the file was saved."""
        return False


class _Pass:
    """One reading of a table into a spool."""

    def __init__(
        self,
        table: TableFile,
        file: IO[bytes],
        as_text: set[str],
        wanted: Mapping[str, Any],
        decimal: str | None,
    ) -> None:
        file.seek(0)
        file.truncate()
        self._table, self._as_text, self._wanted, self._decimal = table, as_text, wanted, decimal
        #: The fields in which each decimal mark was met.
        self.marks: dict[str, set[str]] = {".": set(), ",": set()}
        self.spool = Spool(file)
        self.fields: dict[Path, Field] = {}

    def run(self, writer: Writer) -> None:
        with closing(Prefetcher(usable_cores())) as prefetcher:
            for (batch, done, total), pieces in prefetcher.map(
                self._pieces, self._table.batches(), usable_cores()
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

    def _pieces(self, job: tuple[Batch, int, int]) -> list[tuple[Path, Piece]]:
        return [
            (path, Piece(piece.levels, self._typed(name_of(path), piece.values)))
            for name, array in job[0]
            for path, piece in flatten(array, (name,), self._table.whole)
        ]

    def _typed(self, name: str, values: pa.Array) -> pa.Array:
        if pa.types.is_decimal(values.type):
            self._table.untyped.add(name)
            values = values.cast(pa.string())
            if name not in self._wanted:
                self._require_exact(name, values)
        if name not in self._table.untyped or not pa.types.is_string(values.type):
            return values
        offsets, _ = text_buffers(values)
        if offsets[0] == offsets[-1]:
            return pa.nulls(len(values))
        numbers = None if name in self._as_text else self._numbers(name, values)
        if numbers is None:
            self._as_text.add(name)
        return values if numbers is None else numbers

    @staticmethod
    def _require_exact(name: str, decimals: pa.Array) -> None:
        try:
            cells.require_float_holds(decimals)
        except cells.Inexact as error:
            raise ValueError(
                f"column {name!r} holds {error}, which float64 cannot hold; pass --dtype "
                f"{name}=str to keep it, or --dtype {name}=float64 to round it"
            ) from None

    def _numbers(self, name: str, texts: pa.Array) -> pa.Array | None:
        """The quick reading. What it leaves as text, the interpreter judges by all of its cells."""
        for mark in self._decimal or self._table.marks:
            if (numbers := cells.plain_numbers(texts, mark)) is None:
                continue
            if pa.types.is_floating(numbers.type) and (text_buffers(texts)[1] == ord(mark)).any():
                is_doubtful = not self._decimal and mark in self._table.doubtful_marks
                if (
                    is_doubtful
                    and not cells.has_plain_decimal(mark)(texts[:_FIRST_CELLS]).true_count
                ):
                    return None
                self.marks[mark].add(name)
            return numbers
        return None

    def conflicts(self) -> set[str]:
        """The fields that were one kind of value in some batches and another in others."""
        mixed = {one.name for one in self.fields.values() if len(set(map(family, one.types))) > 1}
        return mixed | (self.marks["."] & self.marks[","])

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
    """``str``, "category", a date format, or a numeric type."""
    if given is str or given in ("str", "string", "text"):
        return str
    if isinstance(given, str) and ("%" in given or given == _CATEGORY):
        return given
    try:
        dtype = np.dtype(given)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype.kind not in "biuf":
        raise ValueError(
            f"--dtype {name}={given} must be str, category, a numeric type such as float32, "
            f"or a date format such as %d/%m/%Y"
        )
    return dtype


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
    coded = {name for name, kind in wanted.items() if isinstance(kind, str) and kind == _CATEGORY}
    table.untyped |= as_text - coded
    settled: set[str] = set()
    while True:
        reading = _Pass(table, file, as_text, wanted, decimal)
        reading.run(writer)
        if not (conflicts := reading.conflicts()):
            break
        if conflicts <= settled:
            raise ValueError(
                f"column {min(conflicts)!r} holds values of types that cannot be joined"
            )
        settled |= conflicts
        as_text |= conflicts
        table.untyped |= conflicts
    writer.notes += dict.fromkeys(table.notes)  # Each pass adds them.
    fields = reading.leaves()
    shown = {mark: sorted(names) for mark, names in reading.marks.items()}
    readings = Interpreter(
        table.locate, writer.notes, table.untyped, decimal, table.marks, table.doubtful_marks, shown
    ).readings([field for field in fields if field.name not in coded], wanted)
    types = {name: kind for name, kind in wanted.items() if not isinstance(kind, str)}
    return {
        field.path: Codes(field, field.name in table.untyped, table.locate)
        if field.name in coded
        else Output(field, readings.get(field.path), types.get(field.name), table.locate)
        for field in fields
    }


def _with_nan(output: Output) -> Iterator[Array]:
    for block in output.blocks():
        yield block if output.gap is None else np.where(block == MISSING_TIME, np.nan, block)


def _write_stack(writer: Writer, key: str, rows: int, outputs: list[Output], wanted: Any) -> None:
    for output in outputs:
        if output.spec.kind is not Kind.NUMBERS:
            raise ValueError(f"--stack needs numbers, but {output.name} is {output.spec}")
        if isinstance(output, Codes):
            raise ValueError(f"--stack would lose the labels of {output.name}, which is a category")
        if output.gap is not None and getattr(wanted, "kind", None) != "f":
            raise ValueError(f"{output.name} has missing times; pass --dtype {key}=float64 for NaN")
    if wanted is str or isinstance(wanted, str):
        raise ValueError(f"--dtype {key} must be a numeric type, since it is a matrix")
    empty = [
        ArrayColumn(one.name, np.empty((0, *one.spec.shape), one.spec.dtype)) for one in outputs
    ]
    stacked = Stacked(empty, wanted)
    blocks = map(stacked.join, zip(*map(_with_nan, outputs), strict=True))
    writer.write(key, rows, stacked.spec, blocks)


def write_table(
    table: TableFile,
    writer: Writer,
    stack: Mapping[str, str | Sequence[str]],
    dtype: Mapping[str, Any],
    decimal: str | None,
) -> None:
    wanted = {name: _wanted_type(name, given) for name, given in dtype.items()}
    # Beside the target, since the system's temporary folder may be in memory.
    folder = FilePath(writer.file.filename).parent
    with tempfile.TemporaryFile(dir=folder) as file:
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
        stacks = {name: columns_named(given, list(paths)) for name, given in stack.items()}
        stacked = dict.fromkeys(name for names in stacks.values() for name in names)
        if unknown := [
            name for name in (*stacked, *wanted.keys() - stack.keys()) if name not in paths
        ]:
            raise ValueError(
                f"there is no column {unknown[0]!r} in {table.path}, which has {listing(paths)}"
            )
        alone = [path for path in outputs if name_of(path) not in stacked]
        if clashes := [name for name in stack if any(path[0] == name for path in alone)]:
            raise ValueError(f"--stack {clashes[0]} has the name of a column that it leaves out")
        keys = keys_for([*((name,) for name in stack), *alone], writer.notes)
        rows = next(iter(outputs.values())).rows
        for name, names in stacks.items():
            _write_stack(
                writer, keys[name,], rows, [outputs[paths[one]] for one in names], wanted.get(name)
            )
            writer.file[keys[name,]].attrs["columns"] = list(names)
        for number, path in enumerate(alone):
            writer.progress("writing", number, len(alone))
            output = outputs[path]
            node = writer.write(keys[path], rows, output.spec, output.blocks(), output.row_bytes)
            output.mark(node, writer.notes)
