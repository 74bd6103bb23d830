"""Columns whose rows are boxes cut from another's: patches, and the items along a first axis."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from easyloader.columns.base import (
    OBJECT_BYTES,
    Access,
    Array,
    Block,
    Column,
    Kind,
    Spec,
    empty_block,
)
from easyloader.order.boxes import Layout
from easyloader.order.grid import Ints


@dataclass(frozen=True, eq=False)
class Cuts:
    """Boxes, and the source rows that they are cut from."""

    layout: Layout
    #: The source row of each *owner*, which is a row that the layout cuts. They ascend.
    rows: Ints

    def source_rows(self, boxes: Ints) -> Ints:
        return self.rows[self.layout.owners(boxes)]


class SourceRows(Column):
    """The source row that each box is cut from."""

    access = Access.MEMORY

    def __init__(self, cuts: Cuts) -> None:
        super().__init__(len(cuts.layout), np.int64, name="the rows that are cut")
        self._cuts = cuts

    def read(self, rows: Ints, out: Array) -> None:
        out[...] = self._cuts.source_rows(rows)


class Corners(Column):
    """Where each box starts along the axes that are cut."""

    access = Access.MEMORY

    def __init__(self, layout: Layout) -> None:
        super().__init__(len(layout), np.int64, (layout.ndim,), name="the corners")
        self._layout = layout

    def read(self, rows: Ints, out: Array) -> None:
        out[...] = self._layout.corners(rows, self._layout.owners(rows))


class Renumbered(Column):
    """For each item of some rows, its number among the items of all rows."""

    access = Access.MEMORY

    def __init__(self, layout: Layout, firsts: Ints) -> None:
        """``firsts`` has that number for the first item of each owner."""
        super().__init__(len(layout), np.int64, name="the items")
        self._layout, self._firsts = layout, firsts

    def read(self, rows: Ints, out: Array) -> None:
        owners = self._layout.owners(rows)
        out[...] = self._firsts[owners] + self._layout.corners(rows, owners)[:, 0]


class Boxes(Column):
    """Each row is a box from a row of another column. It is ragged if an uncut axis varies.

    Args:
        inner: The column to cut.
        cuts: Where the boxes lie.
        shapes: For each owner, the shape of its row.
        sizes: From each axis that is cut, in the order of the corners, to a box's length along it.
        squeeze: Leave out the first axis, along which the boxes have a length of 1.
    """

    def __init__(
        self, inner: Column, cuts: Cuts, shapes: Ints, sizes: dict[int, int], squeeze: bool = False
    ) -> None:
        self._cuts, self._shapes, self._sizes, self._dropped = cuts, shapes, sizes, int(squeeze)
        lengths = list(inner.spec.row_shape)
        for axis, length in enumerate(lengths):
            if axis in sizes:
                lengths[axis] = sizes[axis]
            elif length is None and len(shapes) and (shapes[:, axis] == shapes[0, axis]).all():
                lengths[axis] = int(shapes[0, axis])  # Such as the channels of ragged images.
        #: The shape of a box, with None where it varies.
        self._box_shape = tuple(lengths[self._dropped :])
        spec, row_bytes = spec_of_rows(inner.spec, self._box_shape), None
        if inner.spec.shape:  # Scale its estimate, which counts the memory of any text.
            share = math.prod(spec.shape) / max(math.prod(inner.spec.shape), 1)
            row_bytes = inner.row_bytes * share
        elif spec.nests and len(shapes):
            mean_shape = [sizes.get(axis, size) for axis, size in enumerate(shapes.mean(axis=0))]
            row_bytes = OBJECT_BYTES + math.prod(mean_shape) * spec.dtype.itemsize
        length = len(cuts.layout)
        super().__init__(length, spec, name=inner.name, row_bytes=row_bytes, parts=(inner,))

    def read(self, rows: Ints, out: Block) -> None:
        origins = np.zeros((len(rows), len(self._box_shape)), np.int64)
        if None not in self._box_shape:
            self._read_within(rows, origins, out)
            return
        for place, shape in enumerate(self.shapes(rows).tolist()):
            box = empty_block((1, *shape), self.spec.dtype)
            self._read_within(rows[place : place + 1], origins[:1], box)
            out[place] = box[0]

    def _read_within(self, rows: Ints, corners: Ints, out: Block) -> None:
        """Parts of boxes, whose corners are counted from those of the boxes."""
        layout, owners = self._cuts.layout, self._cuts.layout.owners(rows)
        in_source = np.zeros((len(rows), self._shapes.shape[1]), np.int64)
        in_source[:, self._dropped :] = corners
        in_source[:, list(self._sizes)] += layout.corners(rows, owners)
        boxes = out.reshape(len(out), 1, *out.shape[1:]) if self._dropped else out
        self.parts[0].read_boxes(self._cuts.rows[owners], in_source, boxes)

    def read_boxes(self, rows: Ints, corners: Ints, out: Block) -> None:
        if self._box_shape:
            self._read_within(rows, corners, out)
        else:  # Each row is one ragged array of several, as in exploded windows.
            super().read_boxes(rows, corners, out)

    def shapes(self, rows: Ints) -> Ints:
        if not self._box_shape:
            return super().shapes(rows)
        shapes = self._shapes[self._cuts.layout.owners(rows)]
        shapes[:, list(self._sizes)] = list(self._sizes.values())
        return shapes[:, self._dropped :]


def spec_of_rows(whole: Spec, shape: tuple[Any, ...]) -> Spec:
    """What parts of rows look like, given their shape, with None where that varies."""
    if whole.shape or not whole.nests:
        return replace(whole, shape=shape)
    if None in shape:
        return replace(whole, item_shape=shape)
    is_text = whole.dtype == np.dtype(object)
    if is_text or not isinstance(whole.dtype, np.dtype):
        return Spec(Kind.TEXT if is_text else Kind.NUMBERS, whole.dtype, shape)
    return Spec.plain(whole.dtype, shape)
