"""Rules for Python's built-in functions and for the methods of its containers."""

import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

from easyloader.vectorize import frames, hdf5, protocols
from easyloader.vectorize.attributes import side_effect
from easyloader.vectorize.declined import Declined, no_rule_for, type_name
from easyloader.vectorize.frames import Cells
from easyloader.vectorize.protocols import items, iterator, label, subscript
from easyloader.vectorize.trace import LONGEST_LOOP, Call, Trace
from easyloader.vectorize.values import Method, example_of
from easyloader.vectorize.watch import MISSING

Rule = Callable[[Call], Any]


def protocol(function: Callable[..., Any]) -> Rule:
    """Make a rule of a function that takes the trace and then the call's own arguments."""
    return lambda call: function(call.trace, *call.args, **call.kwargs)


def about_type(call: Call) -> Any:
    """``isinstance``, ``type`` and their like, which the example answers for every row."""
    value, *classes = call.args
    if call.function is type and classes:
        raise no_rule_for("type")
    is_stand_in = type(example_of(value)).__module__.startswith(__package__)
    if is_stand_in or (isinstance(value, Cells) and value.indexer):
        raise Declined("it asks for the type of a method or a view")
    for one in call.trace.leaves(tuple(classes)):
        check = getattr(type(one), "__instancecheck__", None)
        if type(check) is FunctionType and check.__module__ not in ("abc", "typing"):
            raise Declined(f"it calls the instance check of {one.__name__}")
    return call.function(example_of(value), *classes)


def collect(call: Call) -> Any:
    """``list`` or ``tuple``."""
    values = items(call.trace, *call.args) if call.args else []
    return call.trace.own(call.function(values))


def combine(call: Call) -> Any:
    """``zip``, ``enumerate``, ``reversed`` or ``iter``, none of which looks at the items."""
    trace, count = call.trace, len(call.args) if call.function is zip else 1
    if call.function is iter and len(call.args) > 1:
        raise no_rule_for("iter")
    listed = [items(trace, one) for one in call.args[:count]]
    options = trace.examples(call.args[count:])
    return iterator(trace, list(call.function(*listed, *options, **call.example_kwargs())))


def mapped(trace: Trace, function: Any, *sequences: Any) -> Any:
    rows = zip(*[items(trace, one) for one in sequences], strict=False)
    return iterator(trace, [trace.call(function, *row) for row in rows])


def pairs_of(trace: Trace, source: Any) -> list[tuple[Any, Any]]:
    """The keys and values that ``dict(source)`` would have."""
    if hasattr(type(example_of(source)), "keys"):
        keys = items(trace, trace.call(protocols.attribute(trace, source, "keys")))
        return [(label(trace, key), subscript(trace, source, key)) for key in keys]
    pairs = [items(trace, pair) for pair in items(trace, source)]
    return [(label(trace, key), value) for key, value in pairs]


def make_dict(trace: Trace, source: Any = (), /, **entries: Any) -> dict[Any, Any]:
    return trace.own(dict(pairs_of(trace, source), **entries))


def get_attribute(trace: Trace, owner: Any, name: Any, default: Any = MISSING) -> Any:
    value = protocols.attribute(trace, owner, label(trace, name))
    if value is MISSING and default is MISSING:
        raise AttributeError(f"{type_name(owner)} has no attribute {name!r}")
    return default if value is MISSING else value


def has_attribute(trace: Trace, owner: Any, name: Any) -> bool:
    value = protocols.attribute(trace, owner, label(trace, name))
    if isinstance(value, Method):
        return hasattr(type(example_of(owner)), name)
    return value is not MISSING


def join_sequences(trace: Trace, function: Any, left: Any, right: Any) -> Any:
    """``+`` and ``*`` on lists and tuples, whose items may depend on the row."""
    operands = [
        type(one)(trace.members(one)) if type(one) in (list, tuple) else label(trace, one)
        for one in (left, right)
    ]
    if function is operator.mul and any(type(x) is int and x > LONGEST_LOOP for x in operands):
        raise Declined(f"it makes a list of more than {LONGEST_LOOP} items")
    result = trace.own(function(*operands))
    trace.members(result)
    return result


def call_mapping_method(trace: Trace, mapping: Any, name: str, *args: Any) -> Any:
    """``keys``, ``values``, ``items`` or ``get``, of a dict, a group or a row of a frame."""
    if name == "get":
        key, default = (*args, None)[:2]
        if type(mapping) is dict and trace.varies(key) and trace.examples(key) in mapping:
            # A batch with a missing key raises, and is left to the method.
            return subscript(trace, mapping, key)
        is_there = protocols.truth(trace, protocols.contains(trace, mapping, key))
        return subscript(trace, mapping, key) if is_there else default
    if isinstance(mapping, Cells):
        keys = trace.members(protocols.attribute(trace, mapping, "index"))
        values = frames.items_of_cells(trace, mapping)
    else:
        keys = items(trace, mapping)
        values = [] if name == "keys" else [subscript(trace, mapping, key) for key in keys]
    if name == "items":
        return View(zip(keys, values, strict=True))
    return View(keys if name == "keys" else values)


class View(tuple[Any, ...]):
    """A mapping's keys, values or items. It is a subclass so that it is refused as a sample."""


def call_container_method(trace: Trace, container: Any, name: str, call: Call) -> Any:
    """A method of a list or a dict. Only one that the method has made itself may be changed."""
    if name == "copy":
        return trace.call(type(example_of(container)), container)
    if name not in ("append", "extend", "insert", "update", "pop", "setdefault", "add"):
        raise no_rule_for(f"{type_name(example_of(container))}.{name}")
    if not trace.owns(container):
        raise side_effect()
    args = call.args
    if name == "extend":
        container.extend(items(trace, *args))
    elif name == "update":
        container.update(make_dict(trace, *args, **call.kwargs))
    else:
        if name != "append" and args:
            label(trace, args[0])
        return getattr(container, name)(*args)
    trace.members(container)
    return None


def require_closable(trace: Trace, file: Any) -> None:
    """The method may close a file that it opened and has not stored in the dataset.

    Nothing is closed here: ``Files.release`` does that when the evaluation is over.
    """
    if type(file) not in hdf5.GROUPS or not any(file is one for one in trace.files.opened):
        raise Declined("it enters or closes something other than an HDF5 file that it opened")
    if any(container[key] is file for container, key, _ in trace.edits):
        raise side_effect()
