"""What subscripts, attributes, iteration, ``len``, ``in`` and truth mean for each kind of value."""

import operator
from collections import UserDict
from types import MethodType
from typing import Any

import numpy as np
import pandas as pd
import torch

from easyloader.vectorize import arrays, frames, hdf5, lists, selections
from easyloader.vectorize.attributes import (
    field_of,
    plain_attribute,
    set_at_first_use,
    side_effect,
    special_method,
)
from easyloader.vectorize.declined import KEEP_STATE_OUTSIDE, Declined, type_name
from easyloader.vectorize.frames import FRAMES, Cells
from easyloader.vectorize.hdf5 import GROUPS, NODES, Member
from easyloader.vectorize.lists import Objects
from easyloader.vectorize.rearrangements import rearrange
from easyloader.vectorize.steps import Program
from easyloader.vectorize.trace import DICTS, Call, Trace, places_in_row
from easyloader.vectorize.values import (
    TEXT,
    Method,
    Numbers,
    PerRow,
    example_of,
    is_array,
    is_immutable,
    is_label,
    method_of,
)
from easyloader.vectorize.watch import MISSING

MAPPING_METHODS = ("keys", "values", "items", "get")
_BUILT_IN = (list, tuple, set, frozenset, *DICTS)
_INDEXES = (pd.Index, pd.RangeIndex)
_LAYOUT = {"shape", "ndim", "dtype", "device"}
#: Among this few arrays, a gather from each is quicker than a subscript for each row.
_FEW_ARRAYS = 8
_ITERATOR: type = type(iter([]))


def settled(trace: Trace, value: Any) -> Any:
    """The value as a constant. If it differs between rows, ``Cases`` is raised to split them."""
    for leaf in trace.leaves(value):
        if isinstance(leaf, Numbers) and not leaf.shape:
            trace.settle(leaf.step)
        elif isinstance(leaf, PerRow):
            trace.settle(lists.objects_of(trace, leaf))
    return trace.examples(value)


def _is_sequence(value: Any) -> bool:
    """A list, or a tuple that may have named fields."""
    kind = type(value)
    if kind in (list, tuple, torch.Size):
        return True
    names = ("__getitem__", "__iter__", "__len__")
    return issubclass(kind, tuple) and all(getattr(kind, x) is getattr(tuple, x) for x in names)


def _as_array(trace: Trace, value: Any) -> Any:
    """Stack each row's array from a list. This is put off, as ragged rows may be sliced first."""
    return value.numbers(trace) if isinstance(value, Objects) and is_array(value.example) else value


def subscript(trace: Trace, owner: Any, key: Any) -> Any:
    kind = type(owner)
    if kind in FRAMES:
        return frames.read_cells(trace, frames.cells_of(trace, owner), key)
    if isinstance(owner, Objects) and _has_plain_items(owner.example):
        return lists.item_of(trace, owner, key)
    if isinstance(owner, PerRow):
        if kind not in _READERS:
            raise Declined(f"it takes a subscript of each row's {type_name(owner.example)}")
        return _READERS[kind](trace, owner, key)
    if is_array(owner):
        return arrays.read_array(trace, owner, key)
    if kind in NODES:
        return hdf5.read_node(trace, owner, key)
    if kind in DICTS or _is_sequence(owner):
        return _item(trace, owner, key)
    if is_immutable(owner) or kind in _INDEXES:
        return lists.each(Call(trace, operator.getitem, (owner, key), {}))
    return trace.call(_required(trace, owner, "__getitem__"), key)


_READERS: dict[type, Any] = {
    Numbers: arrays.read_numbers,
    Cells: frames.read_cells,
    Member: hdf5.read_member,
}


def _has_plain_items(value: Any) -> bool:
    return type(value) in (dict, np.void, *TEXT) or _is_sequence(value) or is_array(value)


def _required(trace: Trace, owner: Any, name: str) -> Any:
    if (method := special_method(trace, owner, name)) is None:
        raise TypeError(f"{type_name(owner)} has no {name}")
    return method


def _item(trace: Trace, container: Any, key: Any) -> Any:
    if trace.varies(key):
        if not _is_choice(trace, container, key):
            return lists.read_container(trace, container, key)
        key = settled(trace, key)
    known = trace.examples(key)
    if isinstance(container, dict):
        if (value := entry(trace, container, known)) is MISSING:
            raise KeyError(known)
        return value
    if type(container) is not list or trace.owns(container):
        return trace.own(container[known]) if type(known) is slice else container[known]
    if type(known) is slice:
        return trace.own(trace.members(container)[known])
    return trace.watch.same(list.__getitem__, container, operator.index(known))


def entry(trace: Trace, mapping: dict[Any, Any], key: Any) -> Any:
    """A dict's value for a key that is the same in every row, or ``MISSING``."""
    if not is_label(key):
        raise Declined(f"it uses a {type_name(key)} as a key")
    return mapping.get(key, MISSING) if trace.owns(mapping) else trace.watch.entry(mapping, key)


def _is_choice(trace: Trace, container: Any, key: Any) -> bool:
    """Whether the key picks one of a few sources, and not one of many rows."""
    if trace.varies(container):
        return True
    known = trace.examples(key)
    item = container.get(known) if isinstance(container, dict) else container[known]
    if is_array(item):
        is_few = len(container) <= min(_FEW_ARRAYS, len(trace.rows) // _FEW_ARRAYS)
        return is_few and not Program(lists.objects_of(trace, key)).stored
    if isinstance(item, dict) and any(type(one) in NODES for one in item.values()):
        return True
    is_source = hasattr(type(item), "__getitem__") and not _has_plain_items(item)
    return item is None or (is_source and not isinstance(item, np.generic))


def set_item(trace: Trace, container: Any, key: Any, value: Any) -> None:
    if is_array(example_of(container)):
        selections.write(trace, container, key, value)
    elif type(container) not in (dict, list):
        raise side_effect()
    elif trace.owns(container):
        container[label(trace, key)] = value
    elif trace.files.opened:
        set_at_first_use(trace, container, label(trace, settled(trace, key)), value)
    else:
        raise side_effect()


def label(trace: Trace, key: Any) -> Any:
    if not is_label(key):
        raise Declined("it uses a key that depends on the row, or is not a plain value")
    return key


def attribute(trace: Trace, owner: Any, name: str) -> Any:
    """An attribute, or ``MISSING`` if an ordinary object has none of that name."""
    owner = frames.cells_of(trace, owner) if type(owner) in FRAMES else _as_array(trace, owner)
    if isinstance(owner, Cells):
        return frames.attribute_of_cells(trace, owner, name)
    if type(owner) in NODES:
        return hdf5.attribute_of_node(trace, owner, name)
    if isinstance(owner, Numbers) or is_array(owner):
        return _attribute_of_array(trace, owner, name)
    example = example_of(owner)
    is_built_in = type(example) in (*_BUILT_IN, *_INDEXES) or is_immutable(example)
    if isinstance(owner, Objects) and not is_built_in:
        return field_of(trace, owner, name)
    if isinstance(owner, PerRow):
        return method_of(owner, name)
    if is_built_in and type(owner) is not type:
        is_value = is_immutable(owner) and not callable(getattr(type(owner), name))
        return getattr(owner, name) if is_value else method_of(owner, name)
    found = plain_attribute(trace, owner, name)
    # These come from Mapping, and go through the class's own subscript and iteration.
    is_bound = type(found) is MethodType and found.__self__ is owner
    if is_bound and name in MAPPING_METHODS and found.__func__ is getattr(UserDict, name):
        return Method(owner, name)
    return found


def _attribute_of_array(trace: Trace, array: Any, name: str) -> Any:
    if name in _LAYOUT or (name == "size" and type(example_of(array)) is not torch.Tensor):
        return getattr(layout_of(trace, array), name)
    if name in ("T", "mT"):
        return rearrange(Call(trace, operator.attrgetter(name), (array,), {}))
    return method_of(array, name)


def layout_of(trace: Trace, array: Any) -> Any:
    """An array that has the type and shape that this one has in every row."""
    if isinstance(array, PerRow):
        return array.example
    trace.watch.layout(array)
    return array


def length(trace: Trace, value: Any) -> int:
    if isinstance(value, Objects) and _has_plain_items(value.example):
        return value.length(trace)
    if isinstance(value, Numbers | Cells) or is_array(value):
        return len(layout_of(trace, value))
    if type(value) in FRAMES:
        return len(frames.cells_of(trace, value).example)
    if type(value) in NODES:
        return hdf5.ask_node(trace, len, value)
    if isinstance(value, PerRow):
        raise Declined(f"it asks for the length of each row's {type_name(value.example)}")
    if type(value) in (list, set, *DICTS) and not trace.owns(value):
        return trace.watch.equal(len, value)
    if type(value) in (*_BUILT_IN, *_INDEXES) or _is_sequence(value) or is_immutable(value):
        return len(value)
    return trace.call(_required(trace, value, "__len__"))


def items(trace: Trace, value: Any) -> list[Any]:
    """What a loop over a value gives."""
    value = _as_array(trace, value)
    kind = type(value)
    if isinstance(value, Objects) and _has_plain_items(value.example):
        return value.items(trace)
    if isinstance(value, Cells):
        return frames.items_of_cells(trace, value)
    if isinstance(value, Numbers):
        return [subscript(trace, value, at) for at in places_in_row(length(trace, value))]
    if is_array(value):
        return [subscript(trace, value, at) for at in trace.members(range(length(trace, value)))]
    if isinstance(value, PerRow):
        raise Declined(f"it goes through each row's {type_name(value.example)}")
    if kind in GROUPS:
        trace.members(range(length(trace, value)))
        return hdf5.ask_node(trace, list, value)
    if kind in (*_BUILT_IN, *_INDEXES, range, str) or _is_sequence(value):
        return trace.members(value)
    if kind is _ITERATOR and trace.owns(value):
        return list(value)
    return items(trace, trace.call(_required(trace, value, "__iter__")))


def iterator(trace: Trace, values: list[Any]) -> Any:
    return trace.own(iter(values))


def contains(trace: Trace, container: Any, item: Any) -> Any:
    if type(container) in DICTS:
        try:
            return entry(trace, container, settled(trace, item)) is not MISSING
        except Declined:
            raise Declined("it asks a dict whether it has each row", KEEP_STATE_OUTSIDE) from None
    if type(container) in GROUPS:
        return hdf5.ask_node(trace, operator.contains, container, settled(trace, item))
    if isinstance(container, Objects) and type(container.example) is dict:
        container = tuple(container.items(trace))
    elif _is_sequence(container) and type(container) is not list:
        container = tuple(container)
    elif isinstance(container, UserDict):
        return trace.call(_required(trace, container, "__contains__"), item)
    return lists.each(Call(trace, operator.contains, (container, item), {}))


def truth(trace: Trace, value: Any, *, is_check: bool = False) -> bool:
    """Which way a branch goes.

    With ``is_check``, it is an assertion or guards a ``raise``. It may then depend on a row's
    values: the example's way is taken, and a batch that would go the other is left to the method.
    """
    if isinstance(value, Numbers) and not value.shape:
        if value.dtype != bool:
            value = trace.call(operator.ne, value, 0)
        if is_check and value.step.bounds not in ((0, 0), (1, 1)):
            trace.assume(value.step, bool(value.example))
            return bool(value.example)
        if not (program := Program(value.step)).is_live and not program.stored:
            return bool(settled(trace, value))
    if isinstance(value, PerRow):
        raise Declined("it branches on a row's value")
    if type(value) in NODES:
        return hdf5.ask_node(trace, bool, value)
    if is_immutable(value) or is_array(value):
        return bool(trace.examples(value))
    if (method := special_method(trace, value, "__bool__")) is not None:
        return truth(trace, trace.call(method))
    return not hasattr(type(value), "__len__") or length(trace, value) > 0
