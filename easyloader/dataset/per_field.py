"""Arguments that name a field, or that give each field a value, as a list or dict can."""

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


def named_fields(fields: Tree) -> dict[Any, Tree]:
    """The outermost fields, by key or by position. A lone column is at position 0."""
    if isinstance(fields, dict):
        return fields
    return dict(enumerate(fields)) if isinstance(fields, tuple) else {0: fields}


def zip_fields(
    function: Callable[[Tree, Any], Any], fields: Tree, given: Any, what: str, default: Any = None
) -> Tree:
    """Call a function on each outermost field and its value, keeping the fields' structure.

    Args:
        given: A dict of values by key, or a list or tuple of them by position.
        what: The argument's name, for errors.
        default: The value of a field that a dict leaves out.
    """
    named = named_fields(fields)
    if isinstance(given, Mapping):
        if not isinstance(fields, dict):
            raise ValueError(f"{what} is a dict, but the fields are not named by one")
        if unknown := [key for key in given if key not in named]:
            raise ValueError(
                f"{what} names {listing(unknown)}, but the fields are {listing(named)}"
            )
        given = [given.get(key, default) for key in named]
    elif len(given) != len(named):
        raise ValueError(f"{what} lists {len(given)} values for {len(named)} fields")
    results = tuple(map(function, named.values(), given))
    if isinstance(fields, dict):
        return dict(zip(fields, results, strict=True))
    return results if isinstance(fields, tuple) else results[0]


def per_field(
    fields: Tree, given: Any, what: str, is_one_value: Callable[[Any], bool], default: Any = None
) -> Tree:
    """A tree like ``fields``, with the value that an argument gives to each column.

    A dict, list or tuple is read as by :func:`zip_fields`, at every level, unless ``is_one_value``
    says that the list or tuple is a single value. A single value applies to every column.
    """

    def inside(field: Tree, value: Any) -> Tree:
        if isinstance(field, Column):
            return value
        return per_field(field, value, what, is_one_value, default)

    if isinstance(given, Mapping) or (isinstance(given, list | tuple) and not is_one_value(given)):
        return zip_fields(inside, fields, given, what, default)
    return map_tree(lambda _: given, fields)


def described(columns: list[Column]) -> str:
    """Each column's name, type and shape, for an error that none of them is suitable."""
    return "; ".join(f"{column.name} is {column.spec}" for column in columns)
