"""The fields of a dataset of windows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from easyloader.columns.base import Column
from easyloader.columns.spans import AtOffsets, Windows
from easyloader.dataset.per_field import are_integers, is_integer, per_field
from easyloader.errors import whole_number
from easyloader.tree import Tree, leaves, map_tree


class Reach(NamedTuple):
    """How many source rows, before and after its own, a row is made from."""

    before: int = 0
    after: int = 0

    @property
    def extent(self) -> int:
        return self.before + 1 + self.after

    def widened(self, other: "Reach") -> "Reach":
        """The reach of windows over windows."""
        return Reach(self.before + other.before, self.after + other.after)


def window_fields(fields: Tree, size: Any) -> tuple[Tree, Reach]:
    """Each field read at the offsets that ``size`` gives it, and how far they reach in all."""
    if not isinstance(size, Mapping | list | tuple | range) and not getattr(size, "ndim", 0):
        size = range(whole_number("size", size))
    is_single = isinstance(fields, Column)
    given = per_field(fields, size, "size", lambda value: is_single and are_integers(value))
    offsets = map_tree(_checked, fields, given)
    if not any(isinstance(one, list | range) for one in leaves(offsets)):
        raise ValueError(
            "size must give at least one field a sequence of offsets, such as range(-5, 1)"
        )
    ends = [end for one in leaves(offsets) for end in _ends(one)]
    return map_tree(_at, fields, offsets), Reach(-min(0, *ends), max(0, *ends))


def _checked(column: Column, offsets: Any) -> int | list[int] | range:
    if is_integer(offsets):
        return int(offsets)
    if isinstance(offsets, range) and offsets:
        return offsets
    if not are_integers(offsets):
        raise ValueError(
            f"size must give {column.name} an offset or a sequence of them, not {offsets!r}"
        )
    return [int(offset) for offset in offsets]


def _ends(offsets: int | list[int] | range) -> list[int]:
    if isinstance(offsets, range):
        return [offsets[0], offsets[-1]]
    return [offsets] if isinstance(offsets, int) else offsets


def _at(column: Column, offsets: int | list[int] | range) -> Column:
    if isinstance(offsets, range) and offsets.step == 1:
        return Windows(column, len(offsets), offsets.start)
    return AtOffsets(column, offsets)
