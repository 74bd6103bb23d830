"""JSON and JSON Lines, a block of records at a time.

Arrow parses a block if it can do so exactly. Python parses the others, and gives the numbers of a
field that is mixed or too large as they are written, to be judged as cells of CSV are.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from easyloader.convert.cells import Misfit, to_numbers
from easyloader.convert.fields import Batch, Path, Piece, Pieces, TableFile, flatten, name_of
from easyloader.convert.json_blocks import DEEPEST_RECORD, LONGEST_RECORD, Cutter, nan_as_null
from easyloader.convert.names import unique_names
from easyloader.convert.streams import Text
from easyloader.errors import listing

_BATCH_ROWS, _LISTED_KEYS = 1 << 12, 20
#: How far into a .json file its first value must end for the file to be taken as JSON Lines.
_LONGEST_MISNAMED = 1 << 22
_NOT_SPACE = re.compile(r"\S")
#: How pandas starts by default: a column's name, then a row's number.
_COLUMNS = re.compile(rb'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\{\s*"-?\d+"\s*:')
_AS_RECORDS = 'name a list with --records, or have pandas save it with orient="records"'
_ANY_LAYOUT = pyarrow.json.ParseOptions(newlines_in_values=True)
#: Before version 27, Arrow drops the nulls that start a list, which shifts all later values.
_DROPS_NULLS = int(pa.__version__.split(".")[0]) < 27
_LEADING_NULL = re.compile(rb"\[\s*null")


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(record, key=keys.count)!r} is there twice")
    return record


#: Gives a number as the bytes that spell it.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_unrepeated,
    parse_float=str.encode,
    parse_int=str.encode,
    parse_constant=str.encode,
)


def _decoded(text: str, first: int) -> list[Any]:
    """The values in a text, which ``first`` others came before."""
    records, position = list[Any](), 0
    while start := _NOT_SPACE.search(text, position):
        try:
            record, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            number, fault = first + len(records) + 1, getattr(error, "msg", error)
            raise ValueError(f"record {number} is not valid JSON: {fault}") from None
        records.append(record)
    return records


def _spelled(value: Any) -> str:
    """What ``_DECODER`` gave, as JSON again."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_spelled(key)}: {_spelled(value[key])}" for key in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_spelled, value)) + "]"
    return value.decode() if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False)


def _kinds(values: Any) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _are_typed_columns(columns: dict[str, Any]) -> bool:
    """Whether each holds one kind of value and not all the same, as named records would not."""
    kinds = {frozenset(_kinds(column.values())) for column in columns.values()} - {frozenset()}
    return len(kinds) > 1 and all(len(one) == 1 for one in kinds)


class JsonFile(TableFile):
    most_columns = 4096

    def __init__(self, path: FilePath, encoding: str | None, records: str | None) -> None:
        super().__init__(path)
        self._text, self._key = Text(path, encoding), records
        self.progress = self._text.progress
        self._is_lines = not path.name.lower().removesuffix(".gz").endswith(".json")

    def batches(self) -> Iterator[Batch]:
        """The records, wherever the shape of the file plainly puts them."""
        lists: list[str] = []
        with self._text.open() as stream:
            cutter = Cutter(stream)
            head = cutter.head()
            if self._key is None and self._is_series(cutter, head[:1]):
                yield from self._records(cutter, in_list=False)
                return
            if self._key is not None or not _COLUMNS.match(head):
                for key in islice(cutter.lists(), _LISTED_KEYS if self._key is None else None):
                    if key == self._key or (self._key is None and not lists):
                        yield from self._records(cutter, in_list=True)
                    lists.append(key)
        if self._key is not None:
            if self._key not in lists:
                raise ValueError(
                    f"{self.path} has no list under {self._key!r}, only under {listing(lists)}"
                )
        elif len(lists) > 1:
            raise ValueError(f"{self.path} has several lists, {listing(lists)}; {_AS_RECORDS}")
        elif not lists:
            yield from self._read_columns()
        elif lists != [""]:
            self.notes.append(f"the rows are the list {listing(lists)}; all else is skipped")
        elif self._is_lines:
            self.notes.append("the file is one list, not JSON Lines, and its items are the rows")

    def _is_series(self, cutter: Cutter, start: bytes) -> bool:
        """Whether the records just follow one another, which a file's name does not prove."""
        if self._is_lines:
            return start != b"[" or cutter.is_series(LONGEST_RECORD)
        return start != b"[" and (start != b"{" or cutter.is_series(_LONGEST_MISNAMED))

    def _read_columns(self) -> Iterator[Batch]:
        """An object of single values, or one that maps each column to an object of its rows."""
        with self._text.open() as stream:
            columns = _decoded(nan_as_null(stream.read()).decode(), 0)[0]
        if dict not in _kinds(columns.values()):
            self.notes.append("the file is one object of single values, and so one row")
            yield self._python_batch([columns])
            return
        index = list(next(one for one in columns.values() if isinstance(one, dict)))
        is_numbered = all(map(re.compile(r"0|-?[1-9][0-9]*").fullmatch, index))
        for name, column in columns.items():
            if not isinstance(column, dict) or list(column) != index:
                raise ValueError(f"{name!r} lacks the rows of the first column; {_AS_RECORDS}")
        if not is_numbered and not _are_typed_columns(columns):
            raise ValueError(f"keys such as {name!r} may be rows or columns; {_AS_RECORDS}")
        self.notes.append(f"as pandas writes them, the keys are the columns: {listing(columns)}")
        values = {name: list(column.values()) for name, column in columns.items()}
        if index != list(map(str, range(len(index)))):
            name = unique_names([*values, "index"], self.notes)[-1]
            values[name] = list(map(str.encode, index)) if is_numbered else index
        for start in range(0, len(index), _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            pieces = (self._pieces(column[rows], (name,), []) for name, column in values.items())
            yield Batch(len(index[rows]), dict(chain.from_iterable(pieces)))

    def _records(self, cutter: Cutter, in_list: bool) -> Iterator[Batch]:
        done = 0
        for block, promised in cutter.blocks(in_list):
            text = nan_as_null(block)
            if (batch := self._arrow_batch(text)) is None or batch.rows != promised:
                batch = self._python_batch(_decoded(text.decode(), done))
            if in_list and batch.rows != promised:
                raise ValueError(f"in {self.path}, a comma between records is missing or left over")
            yield batch
            done += batch.rows

    def _arrow_batch(self, text: bytes) -> Batch | None:
        """None where Arrow would refuse or change a value."""
        if _DROPS_NULLS and _LEADING_NULL.search(text):
            return None
        one_block = pyarrow.json.ReadOptions(block_size=len(text) + 1)
        try:
            table = pyarrow.json.read_json(pa.BufferReader(text), one_block, _ANY_LAYOUT)
            table.validate(full=True)  # Some versions do not check that text is UTF-8.
            pieces = dict(flatten(table.to_struct_array().combine_chunks(), (), ()))
        except pa.ArrowInvalid:
            return None
        unmet = set(self.untyped)  # These must come as they are written, which only text does.
        for path, (levels, values) in pieces.items():
            if values.type == pa.string() and not levels:
                unmet.discard(name_of(path))
            elif (pa.types.is_timestamp(values.type) and name_of(path) in self.wanted) or (
                values.type == pa.float64() and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53
            ):
                return None
        return None if unmet else Batch(len(table), pieces)

    def _python_batch(self, values: list[Any]) -> Batch:
        records = [one if isinstance(one, dict | None) else {"value": one} for one in values]
        return Batch(len(records), dict(self._pieces(records, (), [])) if any(records) else {})

    def _pieces(self, values: list[Any], path: Path, levels: list[Any]) -> Pieces:
        """The fields within some values that ``_DECODER`` gave, as ``flatten`` gives Arrow's."""
        name, kinds = name_of(path), _kinds(values)
        if len(path) + len(levels) > DEEPEST_RECORD:
            raise ValueError(f"a record is nested deeper than the limit of {DEEPEST_RECORD}")
        if name in self.whole or not kinds & {dict, list}:
            yield path, Piece(levels, self._array(name, values, kinds))
        elif kinds == {list}:
            lengths = np.array([len(one or ()) for one in values], np.int64)
            items = list(chain.from_iterable(filter(None, values)))
            yield from self._pieces(items, path, [*levels, lengths])
        elif kinds == {dict}:
            keys = dict.fromkeys(chain.from_iterable(filter(None, values)))
            self.require_few_columns(len(keys))
            for key in keys:
                inner = [one.get(key) if one else None for one in values]
                yield from self._pieces(inner, (*path, key), levels)
        else:
            raise self.unevenly_nested(name)

    def _array(self, name: str, values: list[Any], kinds: set[type]) -> pa.Array:
        is_typed = name not in self.untyped
        if not kinds or (is_typed and kinds == {bool}):
            return pa.array(values)
        if not kinds <= {str, bytes}:
            values = [one if isinstance(one, str | None) else _spelled(one) for one in values]
        try:
            texts = pa.array(values, pa.string())
        except UnicodeEncodeError as error:
            raise ValueError(f"the text {error.object!a:.80} has half a surrogate pair") from None
        if is_typed and kinds == {bytes}:
            with suppress(Misfit):
                return to_numbers(texts)
        if kinds != {str}:
            self.untyped.add(name)
        return texts
