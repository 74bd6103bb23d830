"""Making rows of the items along the first axis of a dataset's rows."""

from itertools import compress
from typing import Any

import numpy as np

from easyloader.columns.base import Column
from easyloader.columns.boxes import Boxes, Cuts, Renumbered
from easyloader.columns.composed import Lookup
from easyloader.dataset.labels import is_name
from easyloader.dataset.pieces import Origin, Pieces, common_extents, owners_in_order, repeated
from easyloader.dataset.table import Table
from easyloader.errors import listing
from easyloader.order.boxes import GridLayout
from easyloader.order.grid import Ints, offsets_of
from easyloader.tree import Tree, leaves, map_tree


def explode_rows(table: Table, repeat: Any) -> Pieces:
    """The argument is that of ``EasyDataset.explode``."""
    is_whole = _marked(table.fields, [repeat] if is_name(repeat) else list(repeat))
    pairs = zip(table.columns, is_whole, strict=True)
    may_be_cut = [_has_items(column) and not whole for column, whole in pairs]
    candidates = list(compress(table.columns, may_be_cut))
    if not candidates:
        forms = "; ".join(f"{column.name} is {column.spec}" for column in table.columns)
        raise ValueError(f"no field is left with an axis to explode: {forms}")
    rows = table.order.sorted().rows()
    shapes = {column: column.shapes(rows) for column in candidates}
    leading = [column for column in candidates if not _is_text(column)] or candidates
    try:
        lengths = common_extents(table, rows, [(one, shapes[one][:, :1]) for one in leading])
    except ValueError as error:
        advice = "name in repeat the fields that go whole with each item"
        raise ValueError(f"{error}; {advice}") from None
    layout = GridLayout(lengths, size=(1,), stride=(1,))
    cuts, remaining = Cuts(layout, rows), iter(may_be_cut)

    def explode(column: Column) -> Column:
        # Only text can differ in length by now. It is repeated unless it has an item for each.
        if next(remaining) and np.array_equal(shapes[column][:, :1], lengths):
            return _items(column, cuts, shapes[column])
        return repeated(column, cuts)

    order = layout.boxes_of(owners_in_order(table))
    return Pieces(map_tree(explode, table.fields), cuts, order, table.is_shuffled)


def _has_items(column: Column) -> bool:
    return bool(column.spec.row_shape)


def _is_text(column: Column) -> bool:
    return isinstance(column.spec.dtype, np.dtype) and column.spec.dtype.kind in "OUST"


def _marked(fields: Tree, names: list[Any]) -> list[bool]:
    """For each column, whether it lies under one of these keys or positions."""
    listed = (fields,) if isinstance(fields, Column) else fields
    named = listed if isinstance(listed, dict) else dict(enumerate(listed))
    if unknown := [name for name in names if name not in named]:
        raise ValueError(f"repeat names {listing(unknown)}, but the fields are {listing(named)}")
    return [key in names for key, field in named.items() for _ in leaves(field)]


def _items(column: Column, cuts: Cuts, shapes: Ints) -> Column:
    """Straight from the column's own column of items, if it has one, and otherwise as boxes."""
    items = column.items()
    if items is None:
        return Boxes(column, cuts, shapes, {0: 1}, squeeze=True)
    every_row = np.arange(len(column))
    if np.array_equal(cuts.rows, every_row):
        return items
    firsts = offsets_of(column.shapes(every_row)[:, 0])
    return Lookup(items, Renumbered(cuts.layout, firsts[cuts.rows]))


class ExplodedOrigin(Origin):
    """A named column is exploded too if it has an item for each new row, and else is repeated."""

    def is_cut(self, column: Column) -> bool:
        if not _has_items(column):
            return False
        lengths = column.shapes(self.cuts.rows)[:, 0]
        return np.array_equal(lengths, self.cuts.layout.run_lengths())

    def named(self, name: Any) -> Column:
        column = self.dataset._column(name)
        if self.is_cut(column):
            return _items(column, self.cuts, column.shapes(self.cuts.rows))
        return repeated(column, self.cuts)
