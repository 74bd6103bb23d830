"""Joining columns that differ in type or shape, as one key of several files may."""

from collections.abc import Sequence

import numpy as np

from easyloader.columns.base import OBJECT_BYTES, Array, Column, Kind, Spec, objects
from easyloader.columns.casts import common_type
from easyloader.columns.converted import cast, common_shape
from easyloader.columns.rowwise import Rowwise
from easyloader.order.grid import Ints


class AsRagged(Rowwise):
    """A column as ragged rows of a looser shape, so that it can be joined to others."""

    def __init__(self, inner: Column, item_shape: tuple[int | None, ...]) -> None:
        spec = Spec(Kind.RAGGED, inner.spec.dtype, (), item_shape)
        row_bytes = inner.row_bytes + OBJECT_BYTES
        super().__init__(len(inner), spec, name=inner.name, row_bytes=row_bytes, parts=(inner,))

    def read(self, rows: Ints, out: Array) -> None:
        block = self.parts[0].take(rows)
        out[...] = objects(map(np.copy, block) if len(rows) > 1 else block, out.shape)

    def read_boxes(self, rows: Ints, corners: Ints, out: Array) -> None:
        self.parts[0].read_boxes(rows, corners, out)

    def shapes(self, rows: Ints) -> Ints:
        return self.parts[0].shapes(rows)


def of_one_type(columns: Sequence[Column]) -> Sequence[Column]:
    """Columns of numbers in the type that they are promoted to; any others as they are."""
    dtypes = [column.spec.dtype for column in columns]
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        return columns
    dtype = common_type(dtypes, columns[0].name)
    return [cast(column, dtype, exact=True) for column in columns]


def of_one_shape(columns: Sequence[Column]) -> Sequence[Column]:
    """Columns as ragged ones, if the shapes of their rows differ."""
    specs = [column.spec for column in columns]
    shapes = {spec.shape + spec.item_shape for spec in specs}
    if len(shapes) == 1 or any(spec.nests and spec.shape for spec in specs):
        return columns
    item_shape = common_shape(shapes, columns[0].name)
    return [AsRagged(column, item_shape) for column in columns]
