"""Tables as flat fields, kept on disk until all of their rows have shown what type they are."""

import json
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyloader.columns.base import Array

#: A column's name, then the keys of the objects that lead to the field.
Path = tuple[str, ...]

StoredType: TypeAlias = pa.DataType | np.dtype[Any]

_TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()


def name_of(path: Path) -> str:
    return "/".join(path)


def _packed(array: pa.Array) -> tuple[pa.Buffer, StoredType]:
    if array.type != pa.int64() or not len(array) or array.null_count:
        return pa.record_batch([array], ["values"]).serialize(), array.type
    # Most integers are small, and writing takes longer than narrowing.
    values = array.to_numpy()
    reach = max(int(values.max()), -int(values.min()) - 1)
    stored = np.min_scalar_type(-reach - 1)
    return pa.py_buffer(values.astype(stored)), stored


class Packed:
    """A piece as it is spooled, and what its field must know of it."""

    def __init__(self, piece: "Piece") -> None:
        values = piece.values
        self.messages = list(map(_packed, [*map(pa.array, piece.levels), values]))
        self.depth, self.type = len(piece.levels), values.type
        self.count = len(values) - values.null_count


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


def _is_list(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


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
    elif name_of(path) in as_text and (pa.types.is_binary(kind) or pa.types.is_large_binary(kind)):
        yield path, Piece(list(levels), array.cast(pa.string()))
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from flatten(child, (*path, field.name), as_text, levels)
    elif pa.types.is_map(kind):
        pairs = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        yield from flatten(array.cast(pairs), path, as_text, levels)
    elif _is_list(kind):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        yield from flatten(array.flatten(), path, as_text, (*levels, lengths))
    elif (
        pa.types.is_binary(kind)
        or pa.types.is_large_binary(kind)
        or pa.types.is_fixed_size_binary(kind)
    ):
        offsets, data = text_buffers(array.cast(pa.binary()).fill_null(b""))
        yield (
            path,
            Piece(
                [*levels, np.diff(offsets).astype(np.int64)],
                pa.array(data[offsets[0] : offsets[-1]]),
            ),
        )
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
        self._file, self._size = file, 0
        #: The rows of each batch so far.
        self.batches: list[int] = []

    def put(self, message: pa.Buffer, stored: StoredType) -> tuple[int, int, StoredType]:
        """Where the message went, as ``get`` takes it."""
        self._file.write(message)
        self._size += message.size
        return self._size - message.size, message.size, stored

    def get(self, start: int, size: int, stored: StoredType) -> pa.Array:
        self._file.flush()
        message = pa.py_buffer(os.pread(self._file.fileno(), size, start))
        if isinstance(stored, np.dtype):
            values = np.frombuffer(message, stored).astype(np.int64)
            return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])
        return pa.ipc.read_record_batch(message, pa.schema([("values", stored)])).column(0)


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
            field.add(batch, Packed(converted))
        return field

    def add(self, batch: int, piece: Packed) -> None:
        self._places[batch] = [self._spool.put(*message) for message in piece.messages]
        self.depth = max(self.depth, piece.depth)
        self.count += piece.count
        if not pa.types.is_null(piece.type):
            self.types.add(piece.type)
            self.value_depths.add(piece.depth)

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
