"""Fields nest as tuples and dicts; anything else is a leaf."""

from collections.abc import Callable, Iterable, Iterator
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
    """Trees like this one, whose leaves come from one sequence each, in the order of ``leaves``.

    With ``lists``, they have lists for tuples.
    """
    if type(tree) is tuple:
        zipped = zip(*[zip_tree(node, sequences, lists) for node in tree])  # noqa: B905
        return map(list, zipped) if lists else zipped
    if type(tree) is dict:
        values = zip(*[zip_tree(node, sequences, lists) for node in tree.values()])  # noqa: B905
        return map(dict, map(zip, repeat(tuple(tree)), values))
    return iter(next(sequences))
