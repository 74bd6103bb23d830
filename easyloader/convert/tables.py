"""From a file of records to one dataset for each column.

The whole table is first copied to a spool, field by field. Each field of text is then given a type
from all of its cells, and only then, when shapes and types are known, is anything written.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path as FilePath
from typing import IO, Any

import numpy as np
import pyarrow as pa

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Array, Kind
from easyloader.columns.composed import Stacked
from easyloader.convert.fields import Field, Path, Spool, TableFile, name_of
from easyloader.convert.meaning import Interpreter
from easyloader.convert.names import columns_named, keys_for
from easyloader.convert.outputs import Codes, Output, family
from easyloader.convert.writer import Progress, Writer
from easyloader.errors import listing
from easyloader.storage.hdf5.marks import MISSING_TIME

_CATEGORY = "category"


def _wanted_type(name: str, given: Any) -> Any:
    """``str``, "category", a date format, or a numeric type."""
    if given is str or given in ("str", "string", "text"):
        return str
    if isinstance(given, str) and ("%" in given or given == _CATEGORY):
        return given
    with suppress(TypeError, ValueError, SyntaxError):
        if np.dtype(given).kind in "biuf":
            return np.dtype(given)
    raise ValueError(
        f"--dtype {name}={given} must be str, category, a numeric type such as float32, "
        f"or a date format such as %d/%m/%Y"
    )


def _spooled(table: TableFile, file: IO[bytes], progress: Progress) -> list[Field]:
    """Read the table into a file, and give the fields that hold its values."""
    file.truncate(0)
    spool, fields = Spool(file), dict[Path, Field]()
    for batch in table.batches():
        table.require_few_columns(len(fields.keys() | batch.pieces.keys()))
        for path, piece in batch.pieces.items():
            if path not in fields:
                fields[path] = Field(path, spool)
            fields[path].add(len(spool.batches), piece)
        spool.batches.append(batch.rows)
        progress("reading", *table.progress())
    parents = {path[:depth] for path in fields for depth in range(1, len(path))}
    for path, field in fields.items():
        if (field.count and path in parents) or field.value_depths - {field.depth}:
            raise table.unevenly_nested(field.name)
    return [field for path, field in fields.items() if path not in parents]


def _outputs(
    table: TableFile, file: IO[bytes], decimal: str | None, progress: Progress
) -> dict[Path, Output]:
    fields = _spooled(table, file, progress)
    # A field that is one kind of value in some batches and another in others is read again as text.
    if mixed := {field.name for field in fields if len(set(map(family, field.types))) > 1}:
        table.untyped |= mixed
        fields = _spooled(table, file, progress)
    coded = {name for name, kind in table.wanted.items() if str(kind) == _CATEGORY}
    kept = coded | table.whole
    texts = [field for field in fields if pa.string() in field.types and field.name not in kept]
    parsed = {field.path: field for field in Interpreter(table, decimal).parsed(texts)}
    fields = [parsed.get(field.path, field) for field in fields]
    outputs = {}
    for field in fields:
        if field.name in table.unnamed and field.rows and not field.count:
            table.notes.append("a column has no name and no values, and was left out")
            continue
        if field.name in table.unnamed and table.has_header:
            table.notes.append(f"a column has no name, and is called {field.name!r}")
        outputs[field.path] = (Codes if field.name in coded else Output)(field, table)
    return outputs


def _with_nan(output: Output) -> Iterator[Array]:
    for block in output.blocks():
        yield block if output.gap is None else np.where(block == MISSING_TIME, np.nan, block)


def _write_stack(writer: Writer, key: str, outputs: list[Output], wanted: Any) -> Any:
    for output in outputs:
        if output.spec.kind is not Kind.NUMBERS:
            raise ValueError(f"--stack needs numbers, but {output.name} is {output.spec}")
        if isinstance(output, Codes):
            raise ValueError(f"--stack would lose the labels of {output.name}, which is a category")
        if output.gap is not None and getattr(wanted, "kind", None) != "f":
            raise ValueError(f"{output.name} has missing times; pass --dtype {key}=float64 for NaN")
    if wanted is str or isinstance(wanted, str):
        raise ValueError(f"--dtype {key} must be a numeric type, since it is a matrix")
    empty = (
        ArrayColumn(one.name, np.empty((0, *one.spec.shape), one.spec.dtype)) for one in outputs
    )
    stacked = Stacked(list(empty), wanted)
    blocks = map(stacked.join, zip(*map(_with_nan, outputs), strict=True))
    return writer.write(key, outputs[0].rows, stacked.spec, blocks)


def write_table(
    table: TableFile,
    writer: Writer,
    stack: Mapping[str, str | Sequence[str]],
    dtype: Mapping[str, Any],
    decimal: str | None,
) -> None:
    wanted = {name: _wanted_type(name, given) for name, given in dtype.items()}
    table.wanted = {name: kind for name, kind in wanted.items() if name not in stack}
    table.whole = {name for name, kind in table.wanted.items() if kind is str}
    table.untyped |= table.whole | {name for name, kind in table.wanted.items() if "%" in str(kind)}
    # Beside the target, since the system's temporary folder may be in memory.
    folder = FilePath(writer.file.filename).parent
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            outputs = _outputs(table, file, decimal, writer.progress)
        except pa.ArrowException as error:
            raise ValueError(f"{table.path} cannot be read: {error}") from None
        writer.notes += dict.fromkeys(table.notes)  # A second reading adds them again.
        if not outputs:
            raise ValueError(f"{table.path} has no columns")
        paths = {name_of(path): path for path in outputs}
        stacks = {name: columns_named(given, list(paths)) for name, given in stack.items()}
        stacked = dict.fromkeys(name for names in stacks.values() for name in names)
        for name in (*stacked, *table.wanted):
            if name not in paths:
                raise ValueError(f"{table.path} has no column {name!r}, only {listing(paths)}")
        alone = [path for path in outputs if name_of(path) not in stacked]
        if clashes := [name for name in stack if any(path[0] == name for path in alone)]:
            raise ValueError(f"--stack {clashes[0]} has the name of a column that it leaves out")
        keys = keys_for([*((name,) for name in stack), *alone], writer.notes)
        for name, names in stacks.items():
            parts = [outputs[paths[one]] for one in names]
            _write_stack(writer, keys[name,], parts, wanted.get(name)).attrs["columns"] = names
        for number, path in enumerate(alone):
            writer.progress("writing", number, len(alone))
            output, blocks = outputs[path], outputs[path].blocks()
            node = writer.write(keys[path], output.rows, output.spec, blocks, output.row_bytes)
            output.mark(node, writer.notes)
