"""The contract that every source of rows keeps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from easyloader.columns.memory import aligned_empty
from easyloader.order.grid import Ints

Array: TypeAlias = NDArray[Any]
#: Rows along the first axis: a NumPy array, or a tensor where NumPy lacks the type or the device.
Block: TypeAlias = Any
Selector: TypeAlias = Callable[[Array], Array]

#: About what Python spends on a short string or on an array's header.
OBJECT_BYTES = 112


class Kind(Enum):
    """What each item of a block is."""

    NUMBERS = auto()
    TEXT = auto()
    #: An array whose shape varies from row to row.
    RAGGED = auto()
    #: A pair of arrays: indices and values.
    SPARSE = auto()
    #: Anything that no tensor can hold.
    OTHER = auto()


class Access(IntEnum):
    """What a ``take`` costs, which decides how a loader reads ahead."""

    MEMORY = auto()
    #: Memory speed once the kernel has the pages.
    MAPPED = auto()
    #: Waits for the disk.
    READ = auto()
    #: Has a cost for each chunk or file that it touches, which larger takes spread.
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

    @classmethod
    def plain(cls, dtype: np.dtype[Any], shape: tuple[int, ...] = ()) -> "Spec":
        kind = Kind.TEXT if dtype.kind in "UST" else Kind.OTHER
        return cls(Kind.NUMBERS if dtype.kind in "biufc" else kind, dtype, shape)

    @property
    def nests(self) -> bool:
        return self.kind is Kind.RAGGED or self.kind is Kind.SPARSE

    @property
    def block_dtype(self) -> Any:
        return np.dtype(object) if self.nests else self.dtype

    def __str__(self) -> str:
        shape = "x".join(str(size or "any") for size in self.shape + self.item_shape)
        values = "text" if self.kind is Kind.TEXT else str(self.dtype)
        return f"{values} of shape {shape}" if shape else values


class Column(ABC):
    """Rows of one form. Immutable, thread-safe and picklable."""

    #: A hint that a loop is going to take most of the rows, so that neighbours are worth reading.
    all_wanted = False

    def __init__(
        self,
        name: str,
        length: int,
        spec: Spec,
        *,
        row_bytes: float | None = None,
        parts: tuple["Column", ...] = (),
    ) -> None:
        #: How errors refer to the column, such as ``column 'age'``.
        self.name = name
        self.length = length
        self.spec = spec
        #: The columns that this one reads.
        self.parts = parts
        if row_bytes is None:
            dtype = spec.block_dtype
            item_bytes = OBJECT_BYTES if getattr(dtype, "hasobject", False) else dtype.itemsize
            row_bytes = item_bytes * math.prod(spec.shape)
        #: The memory that one taken row needs; an estimate where rows vary.
        self.row_bytes = max(1, math.ceil(row_bytes))

    def __len__(self) -> int:
        return self.length

    @abstractmethod
    def take(self, rows: Ints) -> Block:
        """Those rows, in that order, in memory that the caller owns.

        The rows are int64 and in range; they may repeat, and there may be none.
        """

    def between(self, start: int, stop: int) -> Block:
        """Consecutive rows, which some columns give without a list of them."""
        return self.take(np.arange(start, stop))

    def take_into(self, out: Block, positions: Ints, rows: Ints) -> None:
        """Put one or more rows at these positions of a block, which some columns do in one copy."""
        out[positions] = self.take(rows)

    def row(self, row: int) -> Any:
        return self.take(np.array([row]))[0]

    def empty(self, count: int) -> Block:
        """An unfilled block of this column's rows."""
        return aligned_empty((count, *self.spec.shape), self.spec.block_dtype)

    def select(self, selector: Selector) -> Array | None:
        """What a function copies out of the column as one array; None where it is no such array."""
        return None

    def advise(self, starts: Ints, stops: Ints) -> None:  # noqa: B027
        """Tell the kernel that these runs of rows will soon be taken."""

    @property
    def access(self) -> Access:
        return max((part.access for part in self.parts), default=Access.MEMORY)

    def walk(self) -> Iterator["Column"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def whole(column: Column) -> Block:
    return column.between(0, len(column))


def objects(items: Any, shape: tuple[int, ...]) -> Array:
    """An object array of these items, which NumPy does not look into."""
    return np.fromiter(items, object, math.prod(shape)).reshape(shape)
