"""Walking nested containers.

A dataset's fields form a *tree* of plain tuples and dicts, in which anything else is a leaf.
``map_nested`` is for batches that the user's code has made, which may be in any container.
"""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any, TypeAlias

Tree: TypeAlias = Any


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply a function to each leaf, and to what lies at the same place in the other trees."""
    if type(tree) is tuple:
        return tuple([map_tree(function, *nodes) for nodes in zip(tree, *others, strict=True)])
    if type(tree) is dict:
        return {
            key: map_tree(function, node, *[other[key] for other in others])
            for key, node in tree.items()
        }
    return function(tree, *others)


def leaves(tree: Tree) -> Iterator[Any]:
    if type(tree) is tuple or type(tree) is dict:
        for node in tree.values() if type(tree) is dict else tree:
            yield from leaves(node)
    else:
        yield tree


def zip_tree(tree: Tree, sequences: Iterator[Iterable[Any]], lists: bool = False) -> Iterator[Any]:
    """Like ``zip`` over the sequences, but each item has the structure of ``tree``.

    There is one sequence for each leaf, in the order of ``leaves``. With ``lists``, the items have
    lists where the tree has tuples.
    """
    if type(tree) is tuple:
        zipped = zip(*[zip_tree(node, sequences, lists) for node in tree])  # noqa: B905
        return map(list, zipped) if lists else zipped
    if type(tree) is dict:
        values = zip(*[zip_tree(node, sequences, lists) for node in tree.values()])  # noqa: B905
        return map(dict, map(zip, repeat(tuple(tree)), values))
    return iter(next(sequences))


def map_nested(
    function: Callable[[Any], Any], node: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Apply a function to all that lies in a user's containers, which keep their types."""

    def inner(value: Any) -> Any:
        return map_nested(function, value, is_leaf)

    if type(node) is tuple or type(node) is list:
        return type(node)(map(inner, node))
    if is_leaf is not None and is_leaf(node):
        return function(node)
    if isinstance(node, tuple):
        return (
            type(node)(*map(inner, node)) if hasattr(node, "_fields") else tuple(map(inner, node))
        )
    if isinstance(node, dict | UserDict | list):
        mapped: Any = copy.copy(node)
        for key in range(len(node)) if isinstance(node, list) else list(node):
            mapped[key] = inner(node[key])
        return mapped
    if isinstance(node, Mapping):
        items = {key: inner(value) for key, value in node.items()}
        try:
            return type(node)(items)  # type: ignore[call-arg]
        except TypeError:
            return items
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        mapped = copy.copy(node)
        for field in dataclasses.fields(node):
            object.__setattr__(mapped, field.name, inner(getattr(node, field.name, None)))
        return mapped
    return function(node)
