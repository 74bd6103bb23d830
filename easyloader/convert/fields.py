"""Tables as flat fields, kept on disk until all of their rows have shown what type they are."""

import json
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyloader.columns.base import Array

#: A column's name, then the keys of the objects that lead to the field.
Path = tuple[str, ...]

_TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()
_BINARY_TYPES = pa.binary(), pa.large_binary(), pa.binary_view()
_LIST_TYPES = (
    pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType,
)  # fmt: skip


def name_of(path: Path) -> str:
    return "/".join(path)


@dataclass
class Piece:
    """One field of one batch of rows."""

    #: The length of each list, from the outermost level in.
    levels: list[Array]
    values: pa.Array

    def at_depth(self, depth: int) -> "Piece":
        """Missing values where other batches have lists are empty lists."""
        piece = self
        while len(piece.levels) < depth:
            piece = Piece([*piece.levels, np.zeros(len(piece.values), np.int64)], pa.nulls(0))
        return piece

    def row_of(self, position: int) -> int:
        for lengths in reversed(self.levels):
            position = int(np.cumsum(lengths).searchsorted(position, "right"))
        return position


def flatten(
    array: pa.Array, path: Path, as_text: Collection[str], levels: tuple[Array, ...] = ()
) -> Iterator[tuple[Path, Piece]]:
    """The fields within a column. Those named in ``as_text`` stay whole, as JSON."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        sizes = (
            kind.shape
            if isinstance(kind, pa.FixedShapeTensorType)
            and list(kind.permutation or ()) == sorted(kind.permutation or ())
            else []
        )
        storage = array.storage
        if len(sizes) > 1 and not array.null_count:
            storage = storage.flatten()
            for size in reversed(sizes):
                storage = pa.FixedSizeListArray.from_arrays(storage, size)
        yield from flatten(storage, path, as_text, levels)
    elif pa.types.is_dictionary(kind):
        yield from flatten(array.dictionary_decode(), path, as_text, levels)
    elif pa.types.is_nested(kind) and name_of(path) in as_text:
        texts = [
            None if item is None else json.dumps(item, ensure_ascii=False, default=str)
            for item in array.to_pylist()
        ]
        yield path, Piece(list(levels), pa.array(texts, pa.string()))
    elif name_of(path) in as_text and kind in _BINARY_TYPES:
        yield path, Piece(list(levels), array.cast(pa.string()))
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from flatten(child, (*path, field.name), as_text, levels)
    elif pa.types.is_map(kind):
        pairs = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        yield from flatten(array.cast(pairs), path, as_text, levels)
    elif isinstance(kind, _LIST_TYPES):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        yield from flatten(array.flatten(), path, as_text, (*levels, lengths))
    elif kind in _BINARY_TYPES or pa.types.is_fixed_size_binary(kind):
        offsets, data = text_buffers(array.cast(pa.binary()).fill_null(b""))
        lengths = np.diff(offsets).astype(np.int64)
        yield path, Piece([*levels, lengths], pa.array(data[offsets[0] : offsets[-1]]))
    elif kind in _TEXT_TYPES:
        yield path, Piece(list(levels), array if kind == pa.string() else array.cast(pa.string()))
    else:
        is_typed = array.null_count < len(array) or pa.types.is_primitive(kind)
        yield path, Piece(list(levels), array if is_typed else pa.nulls(len(array)))


def text_buffers(cells: pa.Array) -> tuple[Array, Array]:
    """The offsets of strings, and the bytes that they point into."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, cells.offset * 4)
    return bounds, np.frombuffer(data or b"", np.uint8)


class Spool:
    """Arrays in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        #: The rows of each batch so far.
        self.batches: list[int] = []

    def put(self, array: pa.Array) -> tuple[int, int, pa.DataType]:
        """Where the array went, as ``get`` takes it."""
        message = pa.record_batch([array], ["values"]).serialize()
        start = self._file.seek(0, os.SEEK_END)
        self._file.write(message)
        return start, message.size, array.type

    def get(self, start: int, size: int, kind: pa.DataType) -> pa.Array:
        self._file.seek(start)
        message = pa.py_buffer(self._file.read(size))
        return pa.ipc.read_record_batch(message, pa.schema([("values", kind)])).column(0)


class Field:
    """A field's pieces, and what they have in common."""

    def __init__(self, path: Path, spool: Spool) -> None:
        self.path, self.name, self._spool = path, name_of(path), spool
        self._places: dict[int, list[Any]] = {}
        self.types: set[pa.DataType] = set()
        #: The depths at which it has values, and the deepest list.
        self.value_depths: set[int] = set()
        self.depth = 0
        #: How many values it has, at any depth.
        self.count = 0

    @property
    def rows(self) -> int:
        return sum(self._spool.batches)

    def mapped(self, convert: Callable[[pa.Array], pa.Array]) -> "Field":
        """The field with the values of each piece converted."""
        field = Field(self.path, self._spool)
        for batch, (_, piece) in enumerate(self.pieces()):
            untyped = pa.types.is_null(piece.values.type)
            converted = piece if untyped else Piece(piece.levels, convert(piece.values))
            field.add(batch, converted)
        return field

    def add(self, batch: int, piece: Piece) -> None:
        values = piece.values
        self._places[batch] = list(map(self._spool.put, [*map(pa.array, piece.levels), values]))
        self.depth = max(self.depth, len(piece.levels))
        self.count += len(values) - values.null_count
        if not pa.types.is_null(values.type):
            self.types.add(values.type)
            self.value_depths.add(len(piece.levels))

    def pieces(self) -> Iterator[tuple[int, Piece]]:
        """Each batch's first row and its piece."""
        first = 0
        for number, rows in enumerate(self._spool.batches):
            arrays = [self._spool.get(*place) for place in self._places.get(number, ())] or [
                pa.nulls(rows)
            ]
            yield (
                first,
                Piece([level.to_numpy() for level in arrays[:-1]], arrays[-1]).at_depth(self.depth),
            )
            first += rows
