"""Columns made of others: end to end, side by side, or looked up."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from easyloader.columns.base import Access, Array, Block, Column, Kind, Spec
from easyloader.columns.casts import checked_cast
from easyloader.order.grid import Grid, Ints, equal_runs, offsets_of
from easyloader.order.orders import Order
from easyloader.threads import run_all, usable_cores

_MANY_PARTS = 8
_CACHE_BYTES = 1 << 21
#: Fewer values copy in less time than it takes to hand the GIL over.
_THREADED_VALUES = 1 << 14


class Concatenated(Column):
    """Columns end to end. If their forms differ, as IDs may, the rows come as objects."""

    def __init__(self, parts: Sequence[Column]) -> None:
        lengths = [len(part) for part in parts]
        row_bytes = max(part.row_bytes for part in parts)
        first = parts[0]
        self._uniform = all(part.spec == first.spec for part in parts)
        spec = first.spec if self._uniform else Spec(Kind.OTHER, np.dtype(object), first.spec.shape)
        super().__init__(first.name, sum(lengths), spec, row_bytes=row_bytes, parts=tuple(parts))
        self._grid = Grid(lengths, [1] * len(parts))

    def _by_part(self, rows: Ints) -> list[tuple[Column, Ints, int]]:
        """Each part that holds some of the rows, their positions, and its first row."""
        numbers = self._grid.segments_of(rows).astype(np.min_scalar_type(len(self.parts)))
        positions = np.argsort(numbers, kind="stable")
        return [
            (self.parts[number], positions[place], self._grid.first_rows[number])
            for number, place in equal_runs(numbers[positions])
        ]

    def take(self, rows: Ints) -> Block:
        shares = self._by_part(rows)
        if len(shares) == 1 and self._uniform:
            part, _, first = shares[0]
            return part.take(rows - first)
        out = self.empty(len(rows))
        for part, positions, first in shares:
            if self._uniform:
                part.take_into(out, positions, rows[positions] - first)
            else:
                out[positions] = part.take(rows[positions] - first)
        return out

    def between(self, start: int, stop: int) -> Block:
        if start >= stop or not self._uniform:
            return super().between(start, stop)
        lowest, highest = self._grid.segments_of(np.array([start, stop - 1])).tolist()
        firsts = self._grid.first_rows[lowest : highest + 2].tolist()
        if lowest == highest:
            return self.parts[lowest].between(start - firsts[0], stop - firsts[0])
        out, parts = self.empty(stop - start), self.parts[lowest : highest + 1]
        for part, (first, end) in zip(parts, pairwise(firsts), strict=True):
            low, high = max(start, first), min(stop, end)
            out[low - start : high - start] = part.between(low - first, high - first)
        return out

    def empty(self, count: int) -> Block:
        return self.parts[0].empty(count) if self._uniform else super().empty(count)

    def advise(self, starts: Ints, stops: Ints) -> None:
        for part, positions, first in self._by_part(starts):
            part.advise(starts[positions] - first, np.minimum(stops[positions] - first, len(part)))

    @property
    def access(self) -> Access:
        return Access.DECODE if len(self.parts) > _MANY_PARTS else super().access


def concatenated(parts: Sequence[Column]) -> Column:
    return parts[0] if len(parts) == 1 else Concatenated(parts)


class Stacked(Column):
    """Columns side by side, as one matrix.

    Without ``dtype``, NumPy's promotion decides the type, and it must hold every value exactly.
    """

    def __init__(self, parts: Sequence[Column], dtype: np.dtype[Any] | None = None) -> None:
        if not parts:
            raise ValueError("an empty list names no columns")
        for part in parts:
            if part.spec.kind not in (Kind.NUMBERS, Kind.TEXT) or len(part.spec.shape) > 1:
                raise ValueError(f"{part.name} cannot be a column of a matrix: it is {part.spec}")
        require_equal_lengths(parts)
        self._exact = dtype is None
        self._bounds = offsets_of([(part.spec.shape or (1,))[0] for part in parts]).tolist()
        shape = (self._bounds[-1],)
        texts = [part.name for part in parts if part.spec.kind is Kind.TEXT]
        name = f"the matrix that starts with {parts[0].name}"
        if not texts:
            promoted = np.result_type(*{part.spec.dtype for part in parts})
            spec = Spec(Kind.NUMBERS, promoted if dtype is None else dtype, shape)
        elif len(texts) == len(parts):
            spec = Spec(Kind.TEXT, np.dtype(object), shape)
        else:
            spec = Spec(Kind.OTHER, np.dtype(object), shape)
            name = f"the matrix that groups numbers with the text of {', '.join(texts)}"
        super().__init__(name, len(parts[0]), spec, parts=tuple(parts))

    def join(self, blocks: Sequence[Array]) -> Array:
        """The matrix of these blocks, one from each part."""
        out = self.empty(len(blocks[0]))
        places = [
            start if block.ndim == 1 else slice(start, stop)
            for block, (start, stop) in zip(blocks, pairwise(self._bounds), strict=True)
        ]
        step = max(1024, _CACHE_BYTES // self.row_bytes)  # Fill rows while they are in cache.

        def fill(rows: slice) -> None:
            for part, block, place in zip(self.parts, blocks, places, strict=True):
                values = block[rows]
                if values.dtype != out.dtype and self.spec.kind is Kind.NUMBERS:
                    values = checked_cast(values, out.dtype, part.name, exact=self._exact)
                out[rows, place] = values

        tasks = [partial(fill, slice(first, first + step)) for first in range(0, len(out), step)]
        worthwhile = len(tasks) > 4 and step * out.shape[1] >= _THREADED_VALUES * len(blocks)
        run_all(tasks, usable_cores() if worthwhile else 1)
        return out

    def take(self, rows: Ints) -> Array:
        return self.join([part.take(rows) for part in self.parts])

    def between(self, start: int, stop: int) -> Array:
        return self.join([part.between(start, stop) for part in self.parts])

    def advise(self, starts: Ints, stops: Ints) -> None:
        for part in self.parts:
            part.advise(starts, stops)


class Ordered(Column):
    """An order's rows, as a column of row numbers."""

    def __init__(self, order: Order) -> None:
        super().__init__("the order", len(order), Spec.plain(np.dtype(np.int64)))
        self._order = order

    def take(self, rows: Ints) -> Array:
        return self._order.at(rows).copy()


class Lookup(Column):
    """The rows of one column that another names."""

    def __init__(self, values: Column, keys: Column) -> None:
        super().__init__(
            values.name, len(keys), values.spec, row_bytes=values.row_bytes, parts=(values, keys)
        )

    def take(self, rows: Ints) -> Block:
        values, keys = self.parts
        return values.take(in_range(keys.take(rows), len(values), keys.name))

    def empty(self, count: int) -> Block:
        return self.parts[0].empty(count)


def in_range(indices: Array, length: int, name: str) -> Ints:
    """Stored indices as int64, refused if any points outside ``length`` rows."""
    indices = indices.astype(np.int64, copy=False)
    if indices.size and indices.view(np.uint64).max() >= length:
        stray = indices[(indices < 0) | (indices >= length)][0]
        raise ValueError(f"{name} holds the index {stray}, outside an axis of length {length}")
    return indices


def require_equal_lengths(columns: Sequence[Column]) -> None:
    if len({len(column) for column in columns}) > 1:
        lengths = ", ".join(f"{column.name} has {len(column)}" for column in columns)
        raise ValueError(f"all fields must have the same number of rows, but {lengths}")
