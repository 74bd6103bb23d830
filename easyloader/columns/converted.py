"""Columns that change each value of another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from easyloader.columns.base import (
    Array,
    Block,
    Column,
    Kind,
    Selector,
    Spec,
    empty_block,
    objects,
    raw,
)
from easyloader.columns.boxes import spec_of_rows
from easyloader.columns.casts import checked_cast
from easyloader.columns.rowwise import Rowwise
from easyloader.order.grid import Ints


class Converted(Rowwise):
    """A function, which acts on each row alone, applied to whatever is read from a column."""

    def __init__(
        self,
        inner: Column,
        convert: Callable[[Block], Block],
        spec: Spec,
        name: str | None = None,
    ) -> None:
        super().__init__(len(inner), spec, name=name or inner.name, parts=(inner,))
        self.row_bytes = max(self.row_bytes, inner.row_bytes)
        self.convert = convert

    def read(self, rows: Ints, out: Block) -> None:
        raw(out)[...] = raw(self.convert(self.parts[0].take(rows)))


class Elementwise(Converted):
    """A function that acts on each value alone, so that parts of rows can be converted too."""

    @property
    def _keeps_axes(self) -> bool:
        """Whether its rows have the same shapes as its part's. A compound's field may add axes."""
        inner = self.parts[0].spec
        return not inner.nests or inner.item_shape == self.spec.item_shape

    @property
    def _is_ragged(self) -> bool:
        return self.spec.kind is Kind.RAGGED and not self.spec.shape

    def _convert_values(self, values: Block) -> Block:
        """Convert a block of boxes or items, which is dense even if the rows are ragged."""
        return self.convert(objects([values], (1,)))[0] if self._is_ragged else self.convert(values)

    def read_boxes(self, rows: Ints, corners: Ints, out: Block) -> None:
        inner = self.parts[0]
        if not self._keeps_axes or (self._is_ragged and not inner.spec.nests):
            super().read_boxes(rows, corners, out)
            return
        dtype = inner.spec.dtype if self._is_ragged else inner.spec.block_dtype
        boxes = empty_block(tuple(out.shape), dtype)
        inner.read_boxes(rows, corners, boxes)
        raw(out)[...] = raw(self._convert_values(boxes))

    def shapes(self, rows: Ints) -> Ints:
        if self._is_ragged and self._keeps_axes and len(rows):
            return self.parts[0].shapes(rows)
        return super().shapes(rows)

    def items(self) -> Column | None:
        if not self._keeps_axes or (items := self.parts[0].items()) is None:
            return None
        if isinstance(self, Copied) and items.spec.dtype == self.spec.dtype:
            return items
        spec = spec_of_rows(self.spec, items.spec.shape)
        return Elementwise(items, self._convert_values, spec, self.name)

    def select(self, selector: Selector) -> Array | None:
        selected = self.parts[0].select(selector)
        return None if selected is None else self.convert(selected)


class Cast(Elementwise):
    """Numbers as another type, written straight into the caller's memory."""

    def __init__(self, inner: Column, dtype: Any, exact: bool) -> None:
        self._cast = partial(checked_cast, dtype=dtype, name=inner.name, exact=exact)
        super().__init__(inner, self._cast, replace(inner.spec, dtype=dtype))

    def read(self, rows: Ints, out: Block) -> None:
        self._cast(self.parts[0].take(rows), out=out)


def each_item(convert: Callable[[Any], Any], block: Array) -> Array:
    return objects(map(convert, block.ravel().tolist()), block.shape)


def _inside(convert: Callable[[Block], Block], item: Any) -> Any:
    """Convert the values of one item: a sparse row's pair, an array, or an array of arrays."""
    if isinstance(item, tuple):
        return item[0], convert(item[1])
    nested = item.dtype == object and item.size and isinstance(item.flat[0], np.ndarray)
    return each_item(partial(_inside, convert), item) if nested else convert(item)


def convert_values(column: Column, convert: Callable[[Block], Block], dtype: Any) -> Column:
    """Apply a conversion to arrays of values, those inside ragged and sparse items too."""
    if column.spec.nests:
        convert = partial(each_item, partial(_inside, convert))
    return Elementwise(column, convert, replace(column.spec, dtype=dtype))


def cast(column: Column, dtype: Any, *, exact: bool = False) -> Column:
    if column.spec.dtype == dtype:
        return column
    if not column.spec.nests:
        return Cast(column, dtype, exact)
    convert = partial(checked_cast, dtype=dtype, name=column.name, exact=exact)
    return convert_values(column, convert, dtype)


def _decode(block: Array) -> Array:
    # Bytes that are not UTF-8 become lone surrogates, from which they can be recovered.
    texts = [item.decode("utf-8", "surrogateescape") for item in block.ravel().tolist()]
    return objects(texts, block.shape)


def decoded(column: Column) -> Column:
    """Bytes as ``str``."""
    if column.spec.nests:
        return convert_values(column, _decode, np.dtype(object))
    return Elementwise(column, _decode, Spec(Kind.TEXT, np.dtype(object), column.spec.shape))


def _copies(dtype: np.dtype[Any], block: Array) -> Array:
    return objects([item.astype(dtype, "C") for item in block.ravel().tolist()], block.shape)


class Copied(Elementwise):
    """Copies of the arrays that its part holds. Code that only reads them may use the part."""

    def read_boxes(self, rows: Ints, corners: Ints, out: Block) -> None:
        if self._is_ragged:  # A box of one array is a copy already.
            self.parts[0].read_boxes(rows, corners, out)
        else:
            super().read_boxes(rows, corners, out)


def ragged(column: Column, dtype: np.dtype[Any], item_shape: tuple[int | None, ...]) -> Column:
    """A column of array objects as ragged rows. Each is copied, so that a batch owns its rows."""
    dtype = dtype.newbyteorder("=")
    spec = Spec(Kind.RAGGED, dtype, column.spec.shape, item_shape)
    return Copied(column, partial(_copies, dtype), spec)


def common_shape(shapes: set[tuple[Any, ...]], name: str) -> tuple[int | None, ...]:
    """The shape that ragged items share, with None where they differ."""
    if len({len(shape) for shape in shapes}) > 1:
        raise ValueError(f"the rows of {name} differ in their number of axes")
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
