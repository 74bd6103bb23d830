"""Making rows of the items along the first axis of a dataset's rows."""

from itertools import compress
from typing import Any

import numpy as np

from easyloader.columns.base import Column
from easyloader.columns.boxes import Boxes, Cuts, Renumbered
from easyloader.columns.composed import Lookup
from easyloader.dataset.labels import is_name
from easyloader.dataset.per_field import described, named_fields
from easyloader.dataset.pieces import Origin, Pieces, common_extents, owners_in_order, repeated
from easyloader.dataset.table import Table
from easyloader.errors import listing
from easyloader.order.boxes import GridLayout
from easyloader.order.grid import Ints, offsets_of
from easyloader.tree import Tree, leaves, map_tree


def explode_rows(table: Table, repeat: Any) -> Pieces:
    """The items of a table's rows. ``repeat`` is as for ``EasyDataset.explode``."""
    is_repeated = _named_columns(table.fields, [repeat] if is_name(repeat) else list(repeat))
    pairs = zip(table.columns, is_repeated, strict=True)
    may_be_cut = [_has_items(column) and not repeats for column, repeats in pairs]
    candidates = list(compress(table.columns, may_be_cut))
    if not candidates:
        raise ValueError(f"no field is left with an axis to explode: {described(table.columns)}")
    rows = table.order.sorted().rows()
    shapes = {column: column.shapes(rows) for column in candidates}
    # The numeric fields decide how many items a row has, if there are any.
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


def _named_columns(fields: Tree, names: list[Any]) -> list[bool]:
    """For each column, whether it lies under one of these keys or positions."""
    named = named_fields(fields)
    if unknown := [name for name in names if name not in named]:
        raise ValueError(f"repeat names {listing(unknown)}, but the fields are {listing(named)}")
    return [key in names for key, field in named.items() for _ in leaves(field)]


def _items(column: Column, cuts: Cuts, shapes: Ints) -> Column:
    """A column's items: read directly if it stores them end to end, or else cut from its rows."""
    items = column.items()
    if items is None:
        return Boxes(column, cuts, shapes, {0: 1}, squeeze=True)
    every_row = np.arange(len(column))
    if np.array_equal(cuts.rows, every_row):
        return items
    firsts = offsets_of(column.shapes(every_row)[:, 0])
    return Lookup(items, Renumbered(cuts.layout, firsts[cuts.rows]))


class ExplodedOrigin(Origin):
    """Explodes a named column too if it has an item for each new row, and otherwise repeats it."""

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
