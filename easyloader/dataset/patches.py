"""Cutting a dataset's rows into patches."""

from typing import Any

import numpy as np

from easyloader.columns.base import Column, Kind
from easyloader.columns.boxes import Boxes, Corners, Cuts
from easyloader.dataset.per_field import are_integers, described, is_integer, per_field
from easyloader.dataset.pieces import Pieces, common_extents, owners_in_order, repeated, row_name
from easyloader.dataset.table import Table
from easyloader.order.boxes import GridLayout, Layout, ListedLayout
from easyloader.order.grid import Ints
from easyloader.order.orders import Order, Whole
from easyloader.tree import Tree, leaves, map_tree

#: The default for a field in ``axes``, which is to cut its last axes.
_LAST = object()


def cut_patches(table: Table, size: Any, stride: Any, at: Any, axes: Any, corners: bool) -> Pieces:
    """The patches of a table's rows. The arguments are as for ``EasyDataset.patches``."""
    size = _lengths("size", size)
    stride = _lengths("stride", stride, len(size))
    cut_axes = _axes_of_fields(table, axes, len(size))
    if at is None:
        rows = table.order.sorted().rows()
    else:
        if set(stride) != {1}:
            raise ValueError("at lists the patches, so there can be no stride")
        lines = _listed_patches(at, len(size), len(table.order))
        rows, owners = np.unique(table.order.at(lines[:, 0]), return_inverse=True)
    cut = [(column, own) for column, own in zip(table.columns, cut_axes, strict=True) if own]
    shapes = {column: column.shapes(rows) for column, _ in cut}
    extents = common_extents(table, rows, [(column, shapes[column][:, own]) for column, own in cut])
    if (too_small := (extents < size).any(axis=1)).any():
        owner = int(too_small.argmax())
        raise ValueError(
            f"{row_name(table, rows[owner])} is too small for patches of {list(size)}: "
            f"{cut[0][0].name} has {extents[owner].tolist()} along the axes that are cut"
        )
    layout: Layout
    order: Order
    if at is None:
        layout = GridLayout(extents, size, stride)
        order = layout.boxes_of(owners_in_order(table))
    else:
        _require_inside(table, lines, size, extents[owners])
        layout, order = ListedLayout(owners, lines[:, 1:]), Whole(len(lines))
    cuts, remaining = Cuts(layout, rows), iter(cut_axes)

    def patches_of(column: Column) -> Column:
        if own := next(remaining):
            return Boxes(column, cuts, shapes[column], dict(zip(own, size, strict=True)))
        return repeated(column, cuts)

    fields = map_tree(patches_of, table.fields)
    if corners:
        fields = _with_corners(fields, Corners(layout))
    return Pieces(fields, cuts, order, table.is_shuffled and at is None)


def _lengths(name: str, given: Any, count: int | None = None) -> tuple[int, ...]:
    """``size`` or ``stride`` as a length for each axis, of which there are ``count`` if given."""
    lengths = [given] * (count or 1) if is_integer(given) else given
    if not are_integers(lengths) or min(lengths) < 1:
        raise ValueError(f"{name} must be an integer of at least 1 for each axis, not {given!r}")
    if count not in (None, len(lengths)):
        raise ValueError(f"{name} has {len(lengths)} values, but size has {count}")
    return tuple(map(int, lengths))


def _axes_of_fields(table: Table, axes: Any, count: int) -> list[list[int]]:
    """For each of a table's columns, the axes of a row that are cut; none if it comes whole."""

    def is_for_all(value: Any) -> bool:
        return are_integers(value) and len(value) == count

    given = per_field(table.fields, _LAST if axes is None else axes, "axes", is_for_all, _LAST)
    is_shared = is_integer(axes) or is_for_all(axes)

    def axes_of(column: Column, named: Any) -> list[int]:
        ndim = len(column.spec.row_shape)
        if named is None or (ndim < count and (named is _LAST or is_shared)):
            return []
        if column.spec.kind is Kind.RAGGED and column.spec.shape:
            raise ValueError(
                f"{column.name} holds several ragged arrays in each row, so it cannot be cut; "
                "give it None in axes to have it whole"
            )
        if named is _LAST:
            return list(range(ndim - count, ndim))
        return _checked_axes(column, named, count)

    found = list(leaves(map_tree(axes_of, table.fields, given)))
    if not any(found):
        raise ValueError(
            f"no field is cut along the {count} axes of size: {described(table.columns)}"
        )
    return found


def _checked_axes(column: Column, named: Any, count: int) -> list[int]:
    ndim, listed = len(column.spec.row_shape), [named] if is_integer(named) else named
    if are_integers(listed) and all(-ndim <= axis < ndim for axis in listed):
        axes = [int(axis) % ndim for axis in listed]
        if len(axes) == len(set(axes)) == count:
            return axes
    raise ValueError(
        f"axes must name {count} different axes of a row of {column.name}, which is "
        f"{column.spec}, not {named!r}"
    )


def _listed_patches(at: Any, count: int, length: int) -> Ints:
    """``at`` as a new array with a line (position, corner...) each, and positions from 0."""
    lines = np.asarray(at.cpu() if hasattr(at, "cpu") else at)
    if not lines.size:
        return np.empty((0, 1 + count), np.int64)
    if lines.shape[1:] != (1 + count,) or lines.dtype.kind not in "iu":
        raise ValueError(
            f"at must have lines of {1 + count} integers, a row's position and then the corner, "
            f"but it is {lines.dtype} of shape {lines.shape}"
        )
    lines = lines.astype(np.int64)
    if (stray := (lines[:, 0] < -length) | (lines[:, 0] >= length)).any():
        raise ValueError(f"at names position {lines[stray][0, 0]}, but there are {length} rows")
    lines[:, 0] %= length
    return lines


def _require_inside(table: Table, lines: Ints, size: tuple[int, ...], extents: Ints) -> None:
    corners = lines[:, 1:]
    if (outside := ((corners < 0) | (corners > extents - size)).any(axis=1)).any():
        position, *corner = lines[outside][0].tolist()
        row, extent = row_name(table, table.order.row(position)), extents[outside][0].tolist()
        raise ValueError(
            f"the patch of {list(size)} at {corner} lies outside {row}, which has {extent}"
        )


def _with_corners(fields: Tree, corners: Column) -> Tree:
    if not isinstance(fields, dict):
        return (*fields, corners) if isinstance(fields, tuple) else (fields, corners)
    if "corner" in fields:
        raise ValueError("corners=True adds the field 'corner', but there is one already")
    return {**fields, "corner": corners}
