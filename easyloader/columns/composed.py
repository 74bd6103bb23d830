"""Columns made of others: end to end, side by side, or looked up."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from easyloader.columns.base import Access, Array, Block, Column, Kind, Spec, empty_block, raw
from easyloader.columns.casts import checked_cast
from easyloader.columns.rowwise import Rowwise
from easyloader.order.grid import Grid, Ints, equal_runs, offsets_of
from easyloader.order.orders import Order
from easyloader.threads import in_pieces
from easyloader.tuning import LONG_ROW_BYTES

#: Visiting more files than this for each batch costs more than copying its rows.
_MANY_PARTS = 8


class Concatenated(Column):
    """Columns end to end. If their specs differ, as those of IDs may, the rows come as objects."""

    def __init__(self, parts: Sequence[Column]) -> None:
        lengths, first = [len(part) for part in parts], parts[0]
        self._uniform = all(part.spec == first.spec for part in parts)
        super().__init__(
            sum(lengths),
            first.spec if self._uniform else Spec(Kind.OTHER, np.dtype(object), first.spec.shape),
            name=first.name,
            row_bytes=max(part.row_bytes for part in parts),
            parts=tuple(parts),
        )
        self._grid = Grid(lengths, [1] * len(parts))

    def by_part(self, rows: Ints) -> list[tuple[int, Ints, Ints]]:
        """Split rows by part, as its number, their positions in ``rows`` and their rows in it."""
        numbers = self._grid.segments_of(rows)
        positions = np.argsort(numbers.astype(np.min_scalar_type(len(self.parts))), kind="stable")
        own = (rows - self._grid.first_rows[numbers])[positions]
        return [(number, positions[at], own[at]) for number, at in equal_runs(numbers[positions])]

    def read(self, rows: Ints, out: Block) -> None:
        target = raw(out)
        for number, positions, own in self.by_part(rows):
            part = self.parts[number]
            if not self._uniform:
                out[positions] = part.take(own)
            elif len(own) == len(rows):
                part.read(own, out)
            elif self.row_bytes >= LONG_ROW_BYTES and part.access is not Access.DECODE:
                for at, position in enumerate(positions.tolist()):  # This saves a second copy.
                    part.read(own[at : at + 1], out[position : position + 1])
            else:
                target[positions] = raw(part.take(own))

    def read_boxes(self, rows: Ints, corners: Ints, out: Block) -> None:
        for number, positions, own in self.by_part(rows):
            boxes = empty_block((len(own), *out.shape[1:]), out.dtype, self.device)
            self.parts[number].read_boxes(own, corners[positions], boxes)
            raw(out)[positions] = raw(boxes)

    def shapes(self, rows: Ints) -> Ints:
        shapes = np.empty((len(rows), len(self.spec.row_shape)), np.int64)
        for number, positions, own in self.by_part(rows):
            shapes[positions] = self.parts[number].shapes(own)
        return shapes

    def advise(self, starts: Ints, stops: Ints) -> None:
        for number, positions, own in self.by_part(starts):
            part = self.parts[number]
            part.advise(own, np.minimum(own + (stops - starts)[positions], len(part)))

    @property
    def access(self) -> Access:
        access = super().access
        is_scattered = access is not Access.MEMORY and len(self.parts) > _MANY_PARTS
        return Access.DECODE if is_scattered else access


def concatenated(parts: Sequence[Column]) -> Column:
    return parts[0] if len(parts) == 1 else Concatenated(parts)


class Stacked(Rowwise):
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
            name += " (the option categories turns text into codes)"
        super().__init__(len(parts[0]), spec, name=name, parts=tuple(parts))

    def join(self, blocks: Sequence[Array], out: Array | None = None) -> Array:
        """The matrix of these blocks, one from each part."""
        matrix = self.empty(len(blocks[0])) if out is None else out
        places = [
            start if block.ndim == 1 else slice(start, stop)
            for block, (start, stop) in zip(blocks, pairwise(self._bounds), strict=True)
        ]

        def copy(rows: slice) -> None:
            for part, block, place in zip(self.parts, blocks, places, strict=True):
                values = block[rows]
                if values.dtype != matrix.dtype and self.spec.kind is Kind.NUMBERS:
                    values = checked_cast(values, matrix.dtype, part.name, exact=self._exact)
                matrix[rows, place] = values

        # In pieces that stay in cache, but each of enough rows to be worth a call for every part.
        in_pieces(copy, len(matrix), min(self.row_bytes, 1024))
        return matrix

    def read(self, rows: Ints, out: Array) -> None:
        self.join([part.take(rows) for part in self.parts], out)


class Channels(Rowwise):
    """Columns whose rows have one shape, stacked along a new first axis of each row.

    Its type is found as :class:`Stacked` finds it. Ragged columns must agree row by row.
    """

    def __init__(self, parts: Sequence[Column], dtype: np.dtype[Any] | None = None) -> None:
        first = parts[0]
        for part in parts:
            spec = part.spec
            is_numeric = spec.kind in (Kind.NUMBERS, Kind.RAGGED) and spec.dtype.kind in "biufc"
            if not is_numeric or spec.row_shape != first.spec.row_shape:
                raise ValueError(
                    "channels must be numbers of one shape, but "
                    f"{first.name} is {first.spec} and {part.name} is {part.spec}"
                )
        require_equal_lengths(parts)
        self._exact = dtype is None
        if dtype is None:
            dtype = np.result_type(*{part.spec.dtype for part in parts})
        if first.spec.nests:
            spec = Spec(Kind.RAGGED, dtype, (), (len(parts), *first.spec.item_shape))
        else:
            spec = Spec.plain(dtype, (len(parts), *first.spec.shape))
        name = f"the channels that start with {first.name}"
        row_bytes = sum(one.row_bytes * dtype.itemsize / one.spec.dtype.itemsize for one in parts)
        super().__init__(len(first), spec, name=name, row_bytes=row_bytes, parts=tuple(parts))

    def _cast(self, part: Column, values: Array) -> Array:
        return checked_cast(values, self.spec.dtype, part.name, exact=self._exact)

    def read(self, rows: Ints, out: Array) -> None:
        if not self.spec.nests:
            for channel, part in enumerate(self.parts):
                out[:, channel] = self._cast(part, part.take(rows))
            return
        blocks = [part.take(rows) for part in self.parts]
        self._common_shapes(rows, [np.array([row.shape for row in block]) for block in blocks])
        for place, channels in enumerate(zip(*blocks, strict=True)):
            out[place] = np.stack(list(map(self._cast, self.parts, channels)))

    def shapes(self, rows: Ints) -> Ints:
        shapes = self._common_shapes(rows, [part.shapes(rows) for part in self.parts])
        return np.insert(shapes, 0, len(self.parts), axis=1)

    def _common_shapes(self, rows: Ints, of_parts: list[Ints]) -> Ints:
        first = of_parts[0]
        for part, shapes in zip(self.parts, of_parts, strict=True):
            if len(differing := np.flatnonzero((shapes != first).any(axis=1))):
                at = differing[0]
                raise ValueError(
                    f"channels must have one shape, but in row {rows[at]} {self.parts[0].name} has "
                    f"{first[at].tolist()} and {part.name} has {shapes[at].tolist()}"
                )
        return first

    def read_boxes(self, rows: Ints, corners: Ints, out: Array) -> None:
        for channel, part in enumerate(self.parts):
            places = channel - corners[:, 0]
            (covering,) = np.nonzero((places >= 0) & (places < out.shape[1]))
            if len(covering):
                boxes = np.empty((len(covering), *out.shape[2:]), part.spec.dtype)
                part.read_boxes(rows[covering], corners[covering, 1:], boxes)
                out[covering, places[covering]] = self._cast(part, boxes)


class Ordered(Column):
    """An order's rows, as a column of row numbers."""

    access = Access.MEMORY

    def __init__(self, order: Order) -> None:
        super().__init__(len(order), np.int64, name="the order")
        self._order = order

    def read(self, rows: Ints, out: Array) -> None:
        out[...] = self._order.at(rows)


class Lookup(Column):
    """The rows of one column that another names."""

    def __init__(self, values: Column, keys: Column) -> None:
        super().__init__(
            len(keys),
            values.spec,
            name=values.name,
            row_bytes=values.row_bytes,
            parts=(values, keys),
        )

    def looked_up(self, rows: Ints) -> Ints:
        values, keys = self.parts
        return in_range(keys.take(rows), len(values), keys.name)

    def read(self, rows: Ints, out: Block) -> None:
        self.parts[0].read(self.looked_up(rows), out)

    def read_boxes(self, rows: Ints, corners: Ints, out: Block) -> None:
        self.parts[0].read_boxes(self.looked_up(rows), corners, out)

    def shapes(self, rows: Ints) -> Ints:
        return self.parts[0].shapes(self.looked_up(rows))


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
