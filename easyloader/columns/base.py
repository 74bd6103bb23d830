"""The contract that every source of rows keeps.

A column has a length, a :class:`Spec` that says what its rows look like, and ``read``, which copies
rows into memory that the caller supplies. The rows of one read make a *block*. Everything else here
is built on ``read``, or is a hint that a column may ignore. A column that can get at a part of a
row without the rest overrides ``read_boxes`` and, if its rows are ragged, ``shapes``.

A column never changes, because any number of datasets, loops and threads share it. What belongs to
one loop, such as its buffers, stays with that loop.
"""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike, NDArray

from easyloader.columns.memory import aligned_empty, as_wide_items
from easyloader.order.grid import Ints
from easyloader.threads import in_pieces
from easyloader.tuning import PIECE_BYTES

Array: TypeAlias = NDArray[Any]
#: Rows along the first axis: a NumPy array, or a tensor where NumPy lacks the type or the device.
Block: TypeAlias = Any
Selector: TypeAlias = Callable[[Array], Array]

#: About what Python spends on a short string or on an array's header.
OBJECT_BYTES = 112
#: Rows that are read only for a part of them, or for their shapes, are held this much at a time.
_STEP_BYTES = 1 << 24
#: From this size, a slice for each box costs less than the second copy that indexing makes.
_LARGE_BOX_BYTES = 1 << 13


class Kind(Enum):
    """What each item of a block is."""

    NUMBERS = auto()
    TEXT = auto()
    #: An array whose shape varies from row to row.
    RAGGED = auto()
    #: A pair of arrays: indices and values.
    SPARSE = auto()
    #: No item of its own: the block is a ``Csr``.
    CSR = auto()
    #: Anything that no tensor can hold.
    OTHER = auto()


class Access(IntEnum):
    """What a read costs, which decides when and where a loader makes it."""

    #: A copy. It is made for each batch, when that is asked for.
    MEMORY = auto()
    #: A copy from a file's mapping, with a small cost for each read.
    MAPPED = auto()
    #: It waits for a disk, so it is made ahead of the loop.
    READ = auto()
    #: It has a cost for each chunk or file that it touches, which larger reads spread.
    DECODE = auto()


@dataclass(frozen=True)
class Spec:
    """What the rows of a column look like, whichever rows they are."""

    kind: Kind
    #: The type of the values, those inside ragged and sparse items included.
    dtype: Any
    #: The shape of one row of a block.
    shape: tuple[int, ...] = ()
    #: The shape of a ragged item, with None where it varies; or the dense shape of a sparse one.
    item_shape: tuple[int | None, ...] = ()
    #: Splits a block into the values that samples hold, if those are not simply its rows.
    to_items: Callable[[Block], list[Any]] | None = None

    @classmethod
    def plain(cls, dtype: np.dtype[Any], shape: tuple[int, ...] = ()) -> "Spec":
        kind = Kind.TEXT if dtype.kind in "UST" else Kind.OTHER
        return cls(Kind.NUMBERS if dtype.kind in "biufc" else kind, dtype, shape)

    @property
    def nests(self) -> bool:
        return self.kind is Kind.RAGGED or self.kind is Kind.SPARSE

    @property
    def row_shape(self) -> tuple[int | None, ...]:
        """The axes along which a row can be cut, with None where its length varies."""
        return self.shape or (self.item_shape if self.kind is Kind.RAGGED else ())

    @property
    def block_dtype(self) -> Any:
        return np.dtype(object) if self.nests else self.dtype

    def items(self, block: Block) -> list[Any]:
        """Each row of a block, as a sample holds it."""
        if self.to_items is not None:
            return self.to_items(block)
        if not isinstance(block, np.ndarray):
            return list(block.unbind())
        return block.tolist() if block.ndim == 1 and block.dtype.kind in "USO" else list(block)

    def __str__(self) -> str:
        shape = "x".join(str(size or "any") for size in self.shape + self.item_shape)
        values = "text" if self.kind is Kind.TEXT else str(self.dtype)
        return f"{values} of shape {shape}" if shape else values


class Column(ABC):
    """Rows of one type and shape. Subclass it, and write :meth:`read`, to add a source.

    A column must give the same rows every time, and be safe to read from several threads at once.
    Loaders read it ahead of the loop, many batches at a time. It needs to be picklable only for
    workers that are spawned.

    Args:
        length: The number of rows.
        dtype: The NumPy type of the values.
        shape: The shape of one row.
        name: How errors refer to the column.
        row_bytes: The memory that one row takes, if the type and shape do not tell.
        parts: The columns that this one reads, if any.
    """

    def __init__(
        self,
        length: int,
        dtype: DTypeLike | Spec,
        shape: tuple[int, ...] = (),
        *,
        name: str = "the column",
        row_bytes: float | None = None,
        parts: tuple["Column", ...] = (),
    ) -> None:
        self.length, self.name, self.parts = length, name, parts
        self.spec = dtype if isinstance(dtype, Spec) else Spec.plain(np.dtype(dtype), tuple(shape))
        if row_bytes is None:
            stored = self.spec.block_dtype
            item_bytes = OBJECT_BYTES if getattr(stored, "hasobject", False) else stored.itemsize
            row_bytes = item_bytes * math.prod(self.spec.shape)
        self.row_bytes = max(1, math.ceil(row_bytes))

    def __len__(self) -> int:
        return self.length

    @abstractmethod
    def read(self, rows: Ints, out: Block) -> None:
        """Copy some rows, in the order given, into ``out``.

        Args:
            rows: One or more row numbers, as int64. They are in range, and may repeat.
            out: A C-contiguous array of the column's type, with a row for each of ``rows``.
        """

    def read_boxes(self, rows: Ints, corners: Ints, out: Block) -> None:
        """Copy a box from each of some rows. Override this to avoid reading the rows whole.

        Args:
            rows: As for :meth:`read`.
            corners: For each row, where its box starts along each of the row's axes.
            out: An array with a box for each row. Its shape gives their size.
        """
        copy = partial(copy_boxes, rows=rows, corners=corners, out=out)
        if not self.spec.nests and self.select(copy) is not None:
            return
        needed, owners = np.unique(rows, return_inverse=True)
        for step in in_steps(len(needed), self.row_bytes):
            places = np.flatnonzero((owners >= step.start) & (owners < step.stop))
            boxes = empty_block((len(places), *out.shape[1:]), out.dtype, self.device)
            copy_boxes(self.take(needed[step]), owners[places] - step.start, corners[places], boxes)
            raw(out)[places] = raw(boxes)

    def shapes(self, rows: Ints) -> Ints:
        """A line for each row, with its shape. Override this to spare ragged rows a read."""
        shape = self.spec.row_shape
        if None not in shape and (shape or self.spec.kind is not Kind.OTHER):
            return np.broadcast_to(np.array(shape, np.int64), (len(rows), len(shape)))
        steps = in_steps(len(rows), self.row_bytes)
        found = [item.shape for step in steps for item in self.take(rows[step])]
        return np.array(found or np.empty((0, len(shape))), np.int64)

    def items(self) -> "Column | None":
        """The items along the first axis of every row, end to end; None if it has no quick way."""
        return None

    def take(self, rows: Ints) -> Block:
        """Some rows, in new memory that the caller owns."""
        out = self.empty(len(rows))
        self.fill(rows, out)
        return out

    def fill(self, rows: Ints, out: Block) -> None:
        """:meth:`read` for any number of rows, shared among threads if they are large."""
        if self.is_divisible(len(rows)):
            in_pieces(lambda some: self.read(rows[some], out[some]), len(rows), self.row_bytes)
        elif len(rows):
            self.read(rows, out)

    def is_divisible(self, count: int) -> bool:
        """Whether so many rows are read sooner in pieces, on several threads."""
        return (
            count * self.row_bytes >= 2 * PIECE_BYTES
            and self.spec.kind is Kind.NUMBERS
            and self.access is not Access.DECODE  # Each piece would decode the same chunks.
            and self.device is None
        )

    def row(self, row: int) -> Any:
        return self.take(np.array([row]))[0]

    def empty(self, count: int) -> Block:
        """An unfilled block of this column's rows."""
        return empty_block((count, *self.spec.shape), self.spec.block_dtype, self.device)

    def select(self, selector: Selector) -> Array | None:
        """What a function copies out of the column as one array; None where it is no such array."""
        return None

    def advise(self, starts: Ints, stops: Ints) -> None:  # noqa: B027
        """A hint that these runs of rows will soon be read."""

    @property
    def access(self) -> Access:
        return max((part.access for part in self.parts), default=Access.READ)

    @property
    def device(self) -> Any:
        """The accelerator on which its blocks are made, or None for the CPU."""
        return self.parts[0].device if self.parts else None

    @property
    def is_volatile(self) -> bool:
        """Whether the user's code may move its memory, so that no thread may read it ahead."""
        return any(part.is_volatile for part in self.parts)

    def walk(self) -> Iterator["Column"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def empty_block(shape: tuple[int, ...], dtype: Any, device: Any = None) -> Block:
    if isinstance(dtype, np.dtype):
        return aligned_empty(shape, dtype)
    return sys.modules["torch"].empty(shape, dtype=dtype, device=device or "cpu")


def raw(block: Block) -> Block:
    """A block's memory as an array, even if NumPy lacks its type.

    torch would copy it on OpenMP's threads, which crawl when other processes keep the cores busy.
    """
    if isinstance(block, np.ndarray) or not block.is_cpu:
        return block
    return block.view(getattr(sys.modules["torch"], f"int{8 * block.itemsize}")).numpy()


def box_at(corner: list[int], size: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple([slice(start, start + extent) for start, extent in zip(corner, size, strict=True)])


def copy_boxes(block: Block, rows: Ints, corners: Ints, out: Block) -> Block:
    """A box from each of some rows of a block, or from the arrays that those rows hold."""
    size, is_dense = out.shape[1:], block.ndim == out.ndim
    if is_dense:
        block, out = raw(block), raw(out)
    is_plain = is_dense and isinstance(block, np.ndarray) and block.dtype.kind in "biufc"
    if is_plain and out[:1].nbytes < _LARGE_BOX_BYTES:
        every_box = sliding_window_view(block, (1, *size))
        out[...] = every_box[rows, *corners.T, 0]
        return out
    for place, (row, corner) in enumerate(zip(rows.tolist(), corners.tolist(), strict=True)):
        box = block[row][box_at(corner, size)]
        if is_plain and len(size) > 1:
            box, target = as_wide_items(box, out[place])
            target[...] = box
        else:
            out[place] = box
    return out


def in_steps(count: int, row_bytes: int) -> Iterator[slice]:
    """Slices of so many rows, each of which fits in a little memory."""
    step = max(1, _STEP_BYTES // row_bytes)
    return (slice(start, start + step) for start in range(0, count, step))


def whole(column: Column) -> Block:
    return column.take(np.arange(len(column)))


def objects(items: Any, shape: tuple[int, ...]) -> Array:
    """An object array of these items, which NumPy does not look into."""
    return np.fromiter(items, object, math.prod(shape)).reshape(shape)
