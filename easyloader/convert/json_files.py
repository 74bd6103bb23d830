"""JSON lists and JSON Lines, parsed by Arrow a block at a time."""

import codecs
import io
import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path as FilePath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from easyloader.convert.fields import Path, flatten, name_of
from easyloader.convert.json_blocks import Block, Blocks, NoList, is_one_value, nan_as_null
from easyloader.convert.streams import Text
from easyloader.convert.tables import Batch, TableFile
from easyloader.errors import listing
from easyloader.prefetch import Prefetcher
from easyloader.threads import usable_cores

MOST_KEYS = 4096
_SPACE = re.compile(r"\s*")
_HEAD_BYTES, _BLOCK_VALUES = 1 << 12, 1 << 17
#: How pandas starts by default: a column's name, then a row's number.
_COLUMNS = re.compile(rb'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\{\s*"-?\d+"\s*:')
#: Before version 27, Arrow drops the nulls that start a list, which shifts all later values.
_DROPS_NULLS = int(pa.__version__.split(".")[0]) < 27
_LEADING_NULL = re.compile(rb"\[\s*(null|NaN)")


class _Malformed(ValueError):
    """A block has a fault after this many sound records."""

    def __init__(self, problem: str, records: int) -> None:
        super().__init__(problem)
        self.records = records


def _text_only(kind: pa.DataType) -> pa.DataType | None:
    """The part of a type that is text, or that Arrow took for times: one block cannot tell."""
    if pa.types.is_timestamp(kind) or pa.types.is_string(kind):
        return pa.string()
    if pa.types.is_list(kind):
        inner = _text_only(kind.value_type)
        return None if inner is None else pa.list_(inner)
    if pa.types.is_struct(kind):
        fields = [(field.name, _text_only(field.type)) for field in kind]
        return (
            pa.struct(found) if (found := [one for one in fields if one[1] is not None]) else None
        )
    return None


def _arrow(lines: bytes, schema: pa.Schema | None) -> pa.StructArray:
    table = pyarrow.json.read_json(
        pa.BufferReader(lines),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        pyarrow.json.ParseOptions(schema, newlines_in_values=True),
    )
    if not table.num_columns:
        return pa.nulls(len(table), pa.struct([]))
    return table.combine_chunks().to_batches()[0].to_struct_array()


def _batch(records: pa.StructArray) -> Batch:
    if len(_leaf_types(records.type)) > MOST_KEYS:
        raise _too_many_keys()
    names = [field.name for field in records.type]
    return list(zip(names, records.flatten(), strict=True)) or [("", records)]


def _too_many_keys() -> ValueError:
    return ValueError(f"the records have more than the limit of {MOST_KEYS} different keys")


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(record, key=keys.count)!r} is there twice")
    return record


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"no float can hold {text:.80}")
    return number


def _python_records(block: bytes, in_list: bool) -> list[Any]:
    text, records = block.decode(), list[Any]()
    decoder, position = json.JSONDecoder(object_pairs_hook=_unrepeated, parse_float=_finite), 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            if records and in_list:
                if text[position] != ",":
                    raise ValueError("a comma is missing before it")
                position = _SPACE.match(text, position + 1).end()  # type: ignore[union-attr]
            record, position = decoder.raw_decode(text, position)
        except ValueError as error:
            raise _Malformed(
                f"is not valid JSON: {getattr(error, 'msg', error)}", len(records)
            ) from None
        records.append(record)
    return records


def _transposed(text: str) -> Iterator[Block]:
    """The records of an object that maps each column to an object of its rows."""
    columns = json.loads(text, object_pairs_hook=_unrepeated, parse_float=_finite)
    index = list(next(iter(columns.values())))
    for name, column in columns.items():
        if not isinstance(column, dict) or list(column) != index:
            raise ValueError(
                f"{name!r} lacks the rows of the first column; if the records are a list under a "
                "key, pass --records KEY"
            )
    values = {name: list(column.values()) for name, column in columns.items()}
    if index != list(map(str, range(len(index)))):
        name = "index"
        while name in values:
            name += "_"
        is_numeric = all(re.fullmatch(r"0|-?[1-9][0-9]*", label) for label in index)
        values[name] = list(map(int, index)) if is_numeric else index
    rows = zip(*values.values(), strict=True)
    while some := list(islice(rows, _BLOCK_VALUES // len(values) + 1)):
        listed = json.dumps([dict(zip(values, row, strict=True)) for row in some])
        yield from Blocks(io.BytesIO(listed.encode()), None, lines=False)


def _visit(value: Any, path: Path, depth: int, found: dict[tuple[Path, int], set[str]]) -> None:
    """Note the kinds of value at each field and depth of lists."""
    if isinstance(value, dict):
        found[path, depth].add("object")
        for key, inner in value.items():
            _visit(inner, (*path, key), 0, found)
    elif isinstance(value, list):
        found[path, depth].add("list")
        for inner in value:
            _visit(inner, path, depth + 1, found)
    elif value is not None:
        number = type(value) in (int, float)
        found[path, depth].add("number" if number else type(value).__name__)
        if number and abs(value) > (2**53 if type(value) is int else sys.float_info.max):
            found[path, depth].add("number that Arrow would change")


class JsonFile(TableFile):
    """Arrow parses what it can read exactly; Python the rest, with its odd fields as text."""

    most_columns = MOST_KEYS

    def __init__(self, path: FilePath, encoding: str | None, records: str | None) -> None:
        super().__init__(path)
        self._text, self._key = Text(path, encoding), records
        self._lines = not path.name.lower().removesuffix(".gz").endswith(".json")
        self._schema: pa.Schema | None = None

    def batches(self) -> Iterator[tuple[Batch, int, int]]:
        rows = 0
        try:
            with (
                closing(Prefetcher(usable_cores())) as prefetcher,
                self._text.open() as (stream, file),
            ):
                blocks = self._blocks(stream)
                filled = (block for block in blocks if block.text and not block.text.isspace())
                for _, batch in prefetcher.map(self._parse, filled, usable_cores()):
                    rows += len(batch[0][1])
                    yield batch, file.tell(), self._text.size
        except _Malformed as error:
            raise ValueError(f"record {rows + error.records + 1} of {self.path} {error}") from None
        except ValueError as error:
            if str(self.path) in str(error):
                raise
            raise ValueError(f"in {self.path}, {error}") from None

    def _blocks(self, stream: Any) -> Iterator[Block]:
        """The records, wherever the shape of the file plainly puts them."""
        with self._text.open() as (top, _):
            head = top.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
        is_one = False
        if self._key is None and head.startswith(b"[" if self._lines else b"{"):
            with self._text.open() as (whole, _):
                is_one = is_one_value(whole)
        if not is_one:
            yield from Blocks(stream, self._key, self._lines)
        elif self._lines:
            self.notes.append("the file is one list, not JSON Lines, and its items are the rows")
            yield from Blocks(stream, None, lines=False)
        elif _COLUMNS.match(head):
            self.notes.append("the object was read as pandas writes it, with a column for each key")
            yield from _transposed(stream.read().decode("utf-8-sig"))
        else:
            yield from self._blocks_of_object(stream)

    def _blocks_of_object(self, stream: Any) -> Iterator[Block]:
        advice = 'have pandas save it with orient="records"'
        try:
            blocks = Blocks(stream, True, lines=False)
        except NoList:
            with self._text.open() as (again, _):
                (block,) = (one for one in Blocks(again, None, lines=True) if one.records)
            if any(pa.types.is_nested(array.type) for _, array in self._parse(block)):
                raise ValueError(
                    f"there is one object, whose keys may be rows or columns; {advice}"
                ) from None
            yield block
            return
        yield from blocks
        if len(blocks.lists) > 1:
            raise ValueError(
                f"there are several lists; pass --records with one of {listing(blocks.lists)}, "
                f"or {advice}"
            )
        self.notes.append(f"the rows are the list {listing(blocks.lists)}; all else is skipped")

    def _parse(self, block: Block) -> Batch:
        if not block.text.isascii():
            block.text.decode()  # Arrow does not check.
        with suppress(pa.ArrowInvalid):
            is_safe = not (_DROPS_NULLS and _LEADING_NULL.search(block.text))
            if is_safe and (lines := block.as_lines()) is not None:
                records = _arrow(nan_as_null(lines), self._schema)
                if any(map(pa.types.is_timestamp, _leaf_types(records.type))):
                    self._schema = schema = pa.schema(_text_only(records.type))
                    records = _arrow(nan_as_null(lines), schema)
                if self._is_exact(batch := _batch(records)):
                    return batch
        values = _python_records(nan_as_null(block.text), block.commas is not None)
        dicts = [one or {} if isinstance(one, dict | None) else {"value": one} for one in values]
        self._find_mixed(dicts)
        try:
            return _batch(pa.array([self._rewritten(record, ()) for record in dicts]))
        except UnicodeEncodeError as error:
            raise ValueError(
                f"the text {error.object!a:.80} has half of a surrogate pair"
            ) from None

    def _is_exact(self, batch: Batch) -> bool:
        for name, array in batch:
            for path, piece in flatten(array, (name,), self.whole):
                values = piece.values
                if name_of(path) in self.untyped and values.type not in (pa.string(), pa.null()):
                    return False
                # Arrow reads an integer as a float if it is too long, or if another value is one.
                if (
                    pa.types.is_floating(values.type)
                    and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53
                ):
                    return False
        return True

    def _find_mixed(self, records: list[Any]) -> None:
        found: dict[tuple[Path, int], set[str]] = defaultdict(set)
        for record in records:
            _visit(record, (), 0, found)
        if len(found) > 2 * MOST_KEYS:
            raise _too_many_keys()
        for (path, _), kinds in found.items():
            name = name_of(path)
            if len(kinds) > 1 and not any(
                name_of(path[:depth]) in self.whole for depth in range(len(path) + 1)
            ):
                if kinds & {"object", "list"}:
                    raise ValueError(
                        f"column {name!r} holds {listing(sorted(kinds))} in different records; "
                        f"pass --dtype {name}=str to keep it as JSON"
                    )
                self.untyped.add(name)

    def _rewritten(self, value: Any, path: Path) -> Any:
        name = name_of(path)
        if value is None or isinstance(value, str):
            return value
        if name not in self.whole:
            if isinstance(value, dict):
                return {key: self._rewritten(inner, (*path, key)) for key, inner in value.items()}
            if isinstance(value, list):
                return [self._rewritten(inner, path) for inner in value]
        return json.dumps(value, ensure_ascii=False) if name in self.untyped else value


def _leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    return [leaf for at in range(kind.num_fields) for leaf in _leaf_types(kind.field(at).type)] or [
        kind
    ]
