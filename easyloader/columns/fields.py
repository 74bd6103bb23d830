"""A stored column as users get it: compounds as dicts, times as int64, in native byte order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from easyloader.columns.base import Array, Column, Selector
from easyloader.columns.converted import Converted, Elementwise, convert_values, each_item
from easyloader.columns.gather import gather
from easyloader.columns.memory import aligned_copy
from easyloader.columns.rowwise import Rowwise
from easyloader.columns.times import as_nanoseconds
from easyloader.order.grid import Ints
from easyloader.tree import Tree

#: Within ``sharing_reads``, the latest rows and block of each compound column.
_latest: ContextVar[dict[Column, tuple[Ints, Array]] | None] = ContextVar("latest", default=None)


@contextmanager
def sharing_reads() -> Iterator[None]:
    """Let the fields of a compound, read one after another, share one read of it."""
    token = _latest.set({})
    try:
        yield
    finally:
        _latest.reset(token)


class Field(Rowwise):
    """One field of a column of compounds."""

    def __init__(self, compound: Column, key: str, name: str) -> None:
        dtype = compound.spec.dtype[key]
        shape = compound.spec.shape + dtype.shape
        super().__init__(len(compound), dtype.base, shape, name=name, parts=(compound,))
        self._key = key

    def read(self, rows: Ints, out: Array) -> None:
        if self.select(lambda array: gather(array, rows, out)) is not None:
            return
        compound, latest = self.parts[0], _latest.get()
        known = None if latest is None else latest.get(compound)
        if known is None or not np.array_equal(known[0], rows):
            known = rows, compound.take(rows)
            if latest is not None:
                latest[compound] = known
        out[...] = known[1][self._key]

    def select(self, selector: Selector) -> Array | None:
        compound = self.parts[0]
        if isinstance(compound, Converted):  # It would convert the field as if it were the whole.
            return None
        return compound.select(lambda array: selector(array[self._key]))


def _copy_of(key: Callable[[Array], Array], item: Array) -> Array:
    return aligned_copy(key(item))


def _field(column: Column, key: str) -> Column:
    spec, name = column.spec, f"field {key!r} of {column.name}"
    if not spec.nests:
        return Field(column, key, name)
    dtype = spec.dtype[key]
    own = replace(spec, dtype=dtype.base, item_shape=spec.item_shape + dtype.shape)
    return Elementwise(column, partial(each_item, partial(_copy_of, itemgetter(key))), own, name)


def _astype(dtype: np.dtype[Any], values: Array) -> Array:
    return values.astype(dtype)


def _unchanged(column: Column) -> Column:
    return column


def presentable(column: Column, refine: Callable[[Column], Column] = _unchanged) -> Tree:
    """A column, or for a compound a dict of them, in types that batches can hold.

    ``refine`` is applied first, to the column and to each field of a compound.
    """
    column = refine(column)
    dtype = column.spec.dtype
    if dtype.names:
        return {key: presentable(_field(column, key), refine) for key in dtype.names}
    if dtype.kind in "Mm":
        return as_nanoseconds(column)
    if not dtype.isnative:
        native = dtype.newbyteorder("=")
        return convert_values(column, partial(_astype, native), native)
    return column
