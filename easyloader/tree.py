"""Fields nest as tuples and dicts; anything else is a leaf."""

from collections.abc import Callable, Iterator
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


def unflatten(tree: Tree, values: list[Any]) -> Tree:
    """Give values, listed as ``leaves`` lists them, the structure of a tree."""
    remaining = iter(values)
    return map_tree(lambda _: next(remaining), tree)


def zip_tree(tree: Tree, *, lists: bool = False) -> Iterator[Any]:
    """From a tree of iterators, an iterator of trees; with ``lists``, tuples become lists."""
    if type(tree) is tuple:
        zipped = zip(*[zip_tree(node, lists=lists) for node in tree], strict=False)
        return map(list, zipped) if lists else zipped
    if type(tree) is dict:
        values = zip(*[zip_tree(node, lists=lists) for node in tree.values()], strict=False)
        return map(dict, map(zip, repeat(tuple(tree)), values))
    return iter(tree)
