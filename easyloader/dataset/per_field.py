"""Arguments that give each field a value of its own, in the structure of the dataset."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from easyloader.columns.base import Column
from easyloader.errors import listing
from easyloader.tree import Tree, map_tree


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def are_integers(values: Any) -> bool:
    """Whether this is a flat sequence of one or more integers."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    return (
        isinstance(values, list | tuple | range) and bool(values) and all(map(is_integer, values))
    )


def per_field(
    fields: Tree, given: Any, what: str, is_one_value: Callable[[Any], bool], default: Any = None
) -> Tree:
    """A tree like ``fields``, with the value that an argument gives to each.

    A dict goes by key, and gives ``default`` to the fields that it leaves out. A list or tuple goes
    by position, unless ``is_one_value`` says that it is a single value. Anything else is for all.
    """

    def inside(field: Tree, value: Any) -> Tree:
        if isinstance(field, Column):
            return value
        return per_field(field, value, what, is_one_value, default)

    if isinstance(given, Mapping):
        if not isinstance(fields, dict):
            raise ValueError(f"{what} is a dict, but the fields are not named by one")
        if unknown := [key for key in given if key not in fields]:
            raise ValueError(
                f"{what} names {listing(unknown)}, but the fields are {listing(fields)}"
            )
        return {key: inside(field, given.get(key, default)) for key, field in fields.items()}
    if not isinstance(given, list | tuple) or is_one_value(given):
        return map_tree(lambda _: given, fields)
    count = 1 if isinstance(fields, Column) else len(fields)
    if len(given) != count:
        raise ValueError(f"{what} lists {len(given)} values for {count} fields")
    if isinstance(fields, Column):
        return given[0]
    if isinstance(fields, dict):
        return dict(zip(fields, map(inside, fields.values(), given), strict=True))
    return tuple(map(inside, fields, given))
