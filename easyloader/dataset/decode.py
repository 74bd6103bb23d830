"""The ``decode`` option: fields that hold image files, as pixels."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from easyloader.columns.arrays import Counting
from easyloader.columns.base import Column, Kind
from easyloader.columns.composed import Concatenated, Lookup
from easyloader.columns.images import Images, file_bytes
from easyloader.dataset.per_field import are_integers, described, per_field
from easyloader.order.grid import offsets_of
from easyloader.tree import Tree, leaves, map_tree

_SIGNATURES = b"\xff\xd8\xff", b"\x89PNG"
#: How many rows are looked at to tell images from other bytes. One alone might be damaged.
_PROBES = 5


def with_images(fields: Tree, decode: Any, ids: Column) -> Tree:
    """The fields, decoded as asked. ``ids`` lets errors name an image that cannot be decoded."""
    wanted = per_field(fields, decode, "decode", _is_size)
    if decode is True or _is_size(decode):
        chosen = _image_fields(list(leaves(fields)))
        wanted = map_tree(lambda column: decode if column in chosen else None, fields)
    return map_tree(partial(_decoded, ids=ids), fields, wanted)


def _is_size(value: Any) -> bool:
    return are_integers(value) and len(value) == 2 and min(value) > 0


def _is_decoded(column: Column) -> bool:
    if isinstance(column, Concatenated):
        return all(map(_is_decoded, column.parts))
    return isinstance(column, Images)


def _is_bytes(column: Column) -> bool:
    """Whether each row is one string of bytes, in any of the ways in which files are stored."""
    spec = column.spec
    if spec.kind in (Kind.TEXT, Kind.OTHER):
        return not spec.shape and spec.dtype.kind in "OSV"
    is_array = spec.kind is Kind.NUMBERS or (spec.kind is Kind.RAGGED and not spec.shape)
    return is_array and len(spec.row_shape) == 1 and spec.dtype in (np.uint8, np.int8)


def _holds_images(column: Column) -> bool:
    rows = np.linspace(0, len(column) - 1, min(len(column), _PROBES)).astype(np.int64)
    files = [
        one for one in column.take(rows) if isinstance(one, str | bytes | np.ndarray | np.void)
    ]
    return any(file_bytes(file).startswith(_SIGNATURES) for file in files)


def _image_fields(columns: list[Column]) -> list[Column]:
    """The fields that a single value of ``decode`` applies to: those that hold images."""
    of_bytes = list(filter(_is_bytes, columns))
    found = [*filter(_is_decoded, columns), *filter(_holds_images, of_bytes)]
    if not found and len(of_bytes) != 1:
        raise ValueError(
            f"decode finds no field that holds JPEG or PNG files: {described(columns)}"
        )
    return found or of_bytes


def _decoded(column: Column, wanted: Any, ids: Column) -> Column:
    """One column, decoded if ``wanted`` or if its source marks it as images."""
    size = (int(wanted[0]), int(wanted[1])) if _is_size(wanted) else None
    if size is None and not isinstance(wanted, bool | None):
        raise ValueError(f"decode must be True or a size (height, width), not {wanted!r}")
    if isinstance(column, Images):
        if size is None or size == column.size:
            return Images(column.parts[0], column.size, column.fit, ids)
        return Images(column.parts[0], size, "crop", ids)
    if _is_decoded(column):
        bounds = pairwise(offsets_of([len(part) for part in column.parts]).tolist())
        own_ids = [Lookup(ids, Counting(range(*pair))) for pair in bounds]
        pairs = zip(column.parts, own_ids, strict=True)
        return Concatenated([_decoded(part, wanted, own) for part, own in pairs])
    if size is None and not wanted:
        return column
    if not _is_bytes(column):
        raise ValueError(f"{column.name} is {column.spec}, so it cannot be decoded as image files")
    return Images(column, size, "crop", ids)
