"""Tables as flat fields, kept on disk until all of their rows have shown what type they are."""

import json
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path as FilePath
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyloader.columns.base import Array

#: A column's name, then the keys of the objects that lead to the field.
Path = tuple[str, ...]

_TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()
_BINARY_TYPES = pa.binary(), pa.large_binary(), pa.binary_view()


def name_of(path: Path) -> str:
    return "/".join(path)


def unheld(name: str, problem: object) -> ValueError:
    """The error for a number that the type of its column would change."""
    advice = f"pass --dtype {name}=str to keep it, or --dtype {name}=float64 to round it"
    return ValueError(f"{problem}; {advice}")


class Piece(NamedTuple):
    """One field of one batch of rows."""

    #: The length of each list, from the outermost level in.
    levels: list[Array]
    values: pa.Array


Pieces = Iterator[tuple[Path, Piece]]


class Batch(NamedTuple):
    rows: int
    pieces: dict[Path, Piece]


class TableFile(ABC):
    """A source of batches of rows."""

    most_columns = 50_000
    #: Whether the format has a type for times, so that its text is less likely to be any.
    has_times = False
    #: Gives how much of the source has been read, and how much there is.
    progress: Callable[[], tuple[int, int]]

    def __init__(self, path: FilePath) -> None:
        self.path = path
        #: What ``--dtype`` asks of each column: ``str``, "category", a date format or a NumPy type.
        self.wanted: dict[str, Any] = {}
        #: Fields that are to be kept as text whatever they hold, nested ones as JSON.
        self.whole: set[str] = set()
        #: Fields that come as text that may stand for anything; the others' text is text or times.
        self.untyped: set[str] = set()
        #: The decimal marks that the format allows, and those that may as well part thousands.
        self.marks, self.doubtful_marks = ".", ""
        #: Columns with no name, which are left out if they have no values either.
        self.unnamed: set[str] = set()
        self.has_header = True
        #: What the user should know, complete once the file has been read.
        self.notes: list[str] = []

    @abstractmethod
    def batches(self) -> Iterator[Batch]: ...

    def locate(self, row: int) -> str:
        """Where a row is in the source, such as "line 7"."""
        return f"record {row + 1}"

    def unevenly_nested(self, name: str) -> ValueError:
        advice = f"pass --dtype {name}=str to keep it as JSON"
        return ValueError(f"column {name!r} is not nested alike in all records; {advice}")

    def require_few_columns(self, count: int) -> None:
        if count > self.most_columns:
            raise ValueError(f"{self.path} has more columns than the limit of {self.most_columns}")


def flatten(array: pa.Array, path: Path, as_text: Collection[str], *levels: Array) -> Pieces:
    """The fields within a column. Those named in ``as_text`` stay whole, as JSON."""
    kind = array.type
    is_kept = name_of(path) in as_text
    if getattr(kind, "extension_name", None) == "pandas.period":
        yield path, Piece(list(levels), pa.array(array.to_pandas().dt.start_time))
    elif isinstance(kind, pa.BaseExtensionType):
        storage = array.storage
        is_tensor = isinstance(kind, pa.FixedShapeTensorType) and not array.null_count
        if is_tensor and list(kind.permutation or ()) == sorted(kind.permutation or ()):
            storage = storage.flatten()
            for size in reversed(kind.shape):
                storage = pa.FixedSizeListArray.from_arrays(storage, size)
        yield from flatten(storage, path, as_text, *levels)
    elif pa.types.is_dictionary(kind):
        yield from flatten(array.dictionary_decode(), path, as_text, *levels)
    elif is_kept and pa.types.is_nested(kind):
        dump = partial(json.dumps, ensure_ascii=False, default=str)
        texts = [None if item is None else dump(item) for item in array.to_pylist()]
        yield path, Piece(list(levels), pa.array(texts, pa.string()))
    elif kind in _TEXT_TYPES or (is_kept and kind in _BINARY_TYPES):
        yield path, Piece(list(levels), array.cast(pa.string()))
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from flatten(child, (*path, field.name), as_text, *levels)
    elif pa.types.is_map(kind):
        pairs = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        yield from flatten(array.cast(pairs), path, as_text, *levels)
    elif hasattr(kind, "value_type"):  # A list of any kind.
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        yield from flatten(array.flatten(), path, as_text, *levels, lengths)
    elif kind in _BINARY_TYPES or pa.types.is_fixed_size_binary(kind):
        offsets, data = text_buffers(array.cast(pa.binary()).fill_null(b""))
        lengths = np.diff(offsets).astype(np.int64)
        yield path, Piece([*levels, lengths], pa.array(data[offsets[0] : offsets[-1]]))
    else:
        yield path, Piece(list(levels), array)


def text_buffers(cells: pa.Array) -> tuple[Array, Array]:
    """The offsets of strings, and the bytes that they point into."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, cells.offset * 4)
    return bounds, np.frombuffer(data or b"\0", np.uint8)


class Spool:
    """Arrays in a temporary file, which threads may share."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        #: The rows of each batch so far.
        self.batches: list[int] = []

    def put(self, array: pa.Array) -> tuple[int, int, pa.DataType]:
        """Where the array went, as ``get`` takes it."""
        message = pa.record_batch([array], ["values"]).serialize()
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(message)
        return start, message.size, array.type

    def get(self, start: int, size: int, kind: pa.DataType) -> pa.Array:
        with self._lock:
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

    def survey(self) -> tuple[tuple[Any, ...], bool]:
        """The shape of a row, with None for a size that varies, and whether a value is missing."""
        if not self.depth:
            return (), self.count < self.rows
        sizes, has_gaps = [set[int]() for _ in range(self.depth)], False
        for levels, values in self.pieces():
            has_gaps |= values.null_count > 0
            for found, lengths in zip(sizes, levels, strict=True):
                found.update(np.unique(lengths).tolist())
        return tuple(min(one, default=0) if len(one) < 2 else None for one in sizes), has_gaps

    def add(self, batch: int, piece: Piece) -> None:
        levels, values = piece
        self._places[batch] = list(map(self._spool.put, [*map(pa.array, levels), values]))
        self.depth = max(self.depth, len(levels))
        self.count += len(values) - values.null_count
        if not pa.types.is_null(values.type):
            self.types.add(values.type)
            self.value_depths.add(len(levels))

    def pieces(self) -> Iterator[Piece]:
        """One for each batch. Missing values where other batches have lists are empty lists."""
        for batch, rows in enumerate(self._spool.batches):
            arrays = [self._spool.get(*place) for place in self._places.get(batch, ())]
            *lengths, values = arrays or [pa.nulls(rows)]
            levels = [one.to_numpy() for one in lengths]
            while len(levels) < self.depth:
                levels, values = [*levels, np.zeros(len(values), np.int64)], pa.nulls(0)
            yield Piece(levels, values)

    def mapped(self, convert: Callable[[pa.Array], pa.Array]) -> "Field":
        """The field with the values of each piece converted."""
        field = Field(self.path, self._spool)
        for batch, (levels, values) in enumerate(self.pieces()):
            is_null = pa.types.is_null(values.type)
            field.add(batch, Piece(levels, values if is_null else convert(values)))
        return field

    def row_of(self, position: int) -> int:
        """The row that holds the value at a position among all of the field's values."""
        first = 0
        for rows, (levels, values) in zip(self._spool.batches, self.pieces(), strict=True):
            if position < len(values):
                for lengths in reversed(levels):
                    position = int(np.cumsum(lengths).searchsorted(position, "right"))
                break
            first, position = first + rows, position - len(values)
        return first + position
