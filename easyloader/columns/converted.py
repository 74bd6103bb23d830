"""Columns that change each value of another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from easyloader.columns.base import Array, Block, Column, Kind, Selector, Spec, objects
from easyloader.columns.casts import checked_cast, nanoseconds
from easyloader.columns.memory import aligned_copy
from easyloader.order.grid import Ints
from easyloader.tree import Tree

#: Texts of up to this many bytes decode faster joined; the first few stand for the rest.
_SHORT_TEXT, _SAMPLED = 64, 8


class Converted(Column):
    """A function, which acts on each value alone, applied to whatever is taken from a column."""

    def __init__(
        self,
        inner: Column,
        convert: Callable[[Block], Block],
        spec: Spec,
        name: str | None = None,
    ) -> None:
        super().__init__(name or inner.name, len(inner), spec, parts=(inner,))
        self.row_bytes = max(self.row_bytes, inner.row_bytes)
        self._inner, self._convert = inner, convert

    def take(self, rows: Ints) -> Block:
        return self._convert(self._inner.take(rows))

    def between(self, start: int, stop: int) -> Block:
        return self._convert(self._inner.between(start, stop))

    def empty(self, count: int) -> Block:
        if isinstance(self.spec.block_dtype, np.dtype):
            return super().empty(count)
        return self.between(0, 0).new_empty((count, *self.spec.shape))  # Only torch has its type.

    def select(self, selector: Selector) -> Array | None:
        if self.spec.shape != self._inner.spec.shape:
            return None
        selected = self._inner.select(selector)
        return None if selected is None else self._convert(selected)

    def advise(self, starts: Ints, stops: Ints) -> None:
        self._inner.advise(starts, stops)


def each_item(convert: Callable[[Any], Any], block: Array) -> Array:
    return objects(map(convert, block.ravel().tolist()), block.shape)


def _inside(convert: Callable[[Block], Block], item: Any) -> Any:
    if isinstance(item, tuple):
        return item[0], convert(item[1])
    nested = item.dtype == object and item.size and isinstance(item.flat[0], np.ndarray)
    return each_item(partial(_inside, convert), item) if nested else convert(item)


def convert_values(column: Column, convert: Callable[[Block], Block], dtype: Any) -> Column:
    """Apply a conversion to arrays of values, those inside ragged and sparse items too."""
    if column.spec.nests:
        convert = partial(each_item, partial(_inside, convert))
    return Converted(column, convert, replace(column.spec, dtype=dtype))


def cast(column: Column, dtype: np.dtype[Any], *, exact: bool = False) -> Column:
    if column.spec.dtype == dtype:
        return column
    convert = partial(checked_cast, dtype=dtype, name=column.name, exact=exact)
    return convert_values(column, convert, dtype)


def _decode(block: Array) -> Array:
    # Bytes that are not UTF-8 become lone surrogates, from which they can be recovered.
    items = block.ravel().tolist()
    are_short = sum(map(len, items[:_SAMPLED])) < _SHORT_TEXT * _SAMPLED
    texts = b"\0".join(items).decode("utf-8", "surrogateescape").split("\0") if are_short else []
    if len(texts) != len(items):  # They are long, or some hold the separator.
        texts = [item.decode("utf-8", "surrogateescape") for item in items]
    return objects(texts, block.shape)


def decoded(column: Column) -> Column:
    """Bytes as ``str``."""
    if column.spec.nests:
        return convert_values(column, _decode, np.dtype(object))
    return Converted(column, _decode, Spec(Kind.TEXT, np.dtype(object), column.spec.shape))


def _copies(dtype: np.dtype[Any], block: Array) -> Array:
    return objects([item.astype(dtype, "C") for item in block.ravel().tolist()], block.shape)


class Copied(Converted):
    """Copies of the arrays that its one part holds, for which whoever only reads has no need."""


def ragged(column: Column, dtype: np.dtype[Any], item_shape: tuple[int | None, ...]) -> Column:
    """A column of arrays that others hold, as ragged rows that the caller owns."""
    dtype = dtype.newbyteorder("=")
    spec = Spec(Kind.RAGGED, dtype, column.spec.shape, item_shape)
    return Copied(column, partial(_copies, dtype), spec)


def common_shape(shapes: set[tuple[int, ...]], name: str) -> tuple[int | None, ...]:
    """The shape that ragged items share, with None where they differ."""
    if len({len(shape) for shape in shapes}) > 1:
        raise ValueError(f"the rows of {name} differ in their number of axes")
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))


class _Shared(Column):
    """Lets the fields of a compound column, taken one after another, share one read."""

    def __init__(self, inner: Column) -> None:
        super().__init__(inner.name, len(inner), inner.spec, parts=(inner,))
        self.row_bytes = -(-inner.row_bytes // len(inner.spec.dtype.names))
        self._latest: tuple[Ints, Array, int] | None = None

    def take(self, rows: Ints) -> Array:
        latest = self._latest
        if latest is None or not np.array_equal(latest[0], rows):
            latest = rows.copy(), self.parts[0].take(rows), len(self.spec.dtype.names)
        known_rows, block, uses = latest
        self._latest = (known_rows, block, uses - 1) if uses > 1 else None
        return block

    def advise(self, starts: Ints, stops: Ints) -> None:
        self.parts[0].advise(starts, stops)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": None}


def _field(name: str, block: Array) -> Array:
    return aligned_copy(block[name])


def _fields(column: Column) -> dict[str, Column]:
    spec = column.spec
    shared = _Shared(column)
    fields: dict[str, Column] = {}
    for name in spec.dtype.names:
        dtype, label = spec.dtype[name], f"field {name!r} of {column.name}"
        convert: Callable[[Array], Array] = partial(_field, name)
        if spec.nests:
            convert = partial(each_item, convert)
            own = replace(spec, dtype=dtype.base, item_shape=spec.item_shape + dtype.shape)
        else:
            own = Spec.plain(dtype.base, spec.shape + dtype.shape)
        fields[name] = Converted(shared, convert, own, label)
    return fields


def _unchanged(column: Column) -> Column:
    return column


def presentable(column: Column, refine: Callable[[Column], Column] = _unchanged) -> Tree:
    """A stored column as users get it: compounds as dicts, times as int64, in native byte order.

    ``refine`` first has its say on the column and on each field of a compound.
    """
    column = refine(column)
    dtype = column.spec.dtype
    if dtype.names:
        return {name: presentable(field, refine) for name, field in _fields(column).items()}
    if dtype.kind in "Mm":
        column = convert_values(column, partial(nanoseconds, name=column.name), np.dtype(np.int64))
        if not column.spec.nests:
            column.spec = replace(column.spec, kind=Kind.NUMBERS)
    elif not dtype.isnative:
        native = dtype.newbyteorder("=")
        column = convert_values(column, partial(aligned_copy, dtype=native), native)
    return column
