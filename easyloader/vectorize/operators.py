"""Rules for operators and functions whose meaning depends on the kinds of their arguments."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from easyloader.vectorize.arithmetic import calculate, edit
from easyloader.vectorize.attributes import side_effect
from easyloader.vectorize.containers import join_sequences
from easyloader.vectorize.conversions import convert, copy, numbers_of, within
from easyloader.vectorize.declined import Declined, no_rule_for, type_name
from easyloader.vectorize.hdf5 import NODES
from easyloader.vectorize.lists import Objects, each
from easyloader.vectorize.protocols import items, layout_of, settled
from easyloader.vectorize.steps import Step
from easyloader.vectorize.trace import Call, repeated
from easyloader.vectorize.values import (
    Method,
    Numbers,
    PerRow,
    example_of,
    is_array,
    is_immutable,
    is_numeric,
)


def operate(ufunc: np.ufunc, call: Call) -> Any:
    """An operator, or a function that stands for one."""
    examples = list(map(example_of, call.args))
    if call.function in (operator.eq, operator.ne) and _compares_with_none(*call.args):
        return call.function is operator.ne
    if any(isinstance(one, np.ndarray) for one in examples):  # NumPy makes arrays of lists.
        call = replace(call, args=tuple(_as_operand(call, one) for one in call.args))
        examples = list(map(example_of, call.args))
    if all(map(is_numeric, examples)) or not (call.varies or _joins(call)):
        return calculate(ufunc, call)
    if _joins(call):
        return join_sequences(call.trace, call.function, *call.args)
    if all(is_immutable(one) or type(one) is tuple for one in examples):
        return each(call)
    other = next(one for one in examples if not is_numeric(one))
    raise Declined(f"it calculates with a {type_name(other)}", "Convert it to an array first.")


def _compares_with_none(value: Any, other: Any) -> bool:
    """Whether this is ``value == None``, for an object that cannot be equal to it."""
    kind: Any = type(value)
    is_plain = kind.__eq__ is object.__eq__ or kind in NODES
    return other is None and value is not None and is_plain and not isinstance(value, PerRow)


def _as_operand(call: Call, value: Any) -> Any:
    return call.trace.call(np.array, value) if type(value) in (list, tuple) else value


def _joins(call: Call) -> bool:
    """Whether it concatenates or repeats lists or tuples."""
    return (
        call.function in (operator.add, operator.mul)
        and any(type(one) in (list, tuple) for one in call.args)
        and all(type(one) in (list, tuple, int) for one in call.args)
    )


def operate_in_place(ufunc: np.ufunc, call: Call) -> Any:
    """``+=`` and its like, or a tensor's method whose name ends in an underscore."""
    trace, target, name = call.trace, call.args[0], call.function.__name__
    if name.endswith("_"):
        call = replace(call, function=getattr(torch.Tensor, name[:-1]))
    else:
        call = replace(call, function=getattr(operator, f"__{name[1:]}__"))
    if is_array(example_of(target)):
        return edit(ufunc, call)
    if is_immutable(example_of(target)) or type(target) is tuple:
        return operate(ufunc, call)
    if type(target) is not list or not trace.owns(target):
        raise side_effect()
    target[:] = join_sequences(trace, call.function, target, call.args[1])
    return target


def to_python(call: Call) -> Any:
    """``int``, ``item``, ``tolist`` and their like."""
    value = call.args[0] if call.args else None
    if not isinstance(value, PerRow) or not is_numeric(value.example):
        return each(call)
    if len(call.args) > 1 or call.kwargs:
        raise no_rule_for(f"{call.function.__name__} with options")
    if type(call.example()) is not list:
        return convert(call)
    trace = call.trace
    return trace.own([trace.call(Method(one, "tolist")) for one in items(trace, value)])


def copy_any(call: Call) -> Any:
    """``copy.copy`` or ``copy.deepcopy``."""
    (value,) = call.args
    if isinstance(value, PerRow) and type(value.example) is torch.Tensor:
        return convert(call)  # A shallow copy of a tensor shares its memory.
    if isinstance(value, PerRow) and is_numeric(value.example):
        return copy(call)
    if isinstance(value, Objects) and type(value.example) in (list, tuple, dict):
        # What lies inside stays the dataset's, so any change to that is declined.
        return call.trace.call(dict, value) if type(value.example) is dict else value
    raise no_rule_for(f"copy on a {type_name(example_of(value))}")


def extreme(call: Call) -> Any:
    """``min`` or ``max``."""
    if call.kwargs or len(call.args) < 2:
        return constant(call)
    if call.varies and [type(example_of(one)) for one in call.args] == [int, int]:
        return calculate(np.minimum if call.function is min else np.maximum, call)
    return each(call)


def search(call: Call) -> Any:
    """``np.searchsorted`` of a row's number among constant ones."""
    trace, (bounds, value, *options) = call.trace, call.args
    if not isinstance(value, Numbers) or trace.varies((bounds, *options, *call.kwargs.values())):
        return constant(call)
    kwargs, known = call.example_kwargs(), trace.examples((bounds, *options))
    bounds = np.array(known[0])
    step = Step(lambda block: np.searchsorted(bounds, block, *known[1:], **kwargs), (value.step,))
    return Numbers(call.example(), step)


def one_hot(call: Call) -> Any:
    call.require_plain_options()
    if not call.varies:
        return call.constant()
    if (call.args[1] if len(call.args) > 1 else call.kwargs.get("num_classes", -1)) < 0:
        raise Declined("it leaves the number of classes to each row", "Give num_classes.")
    example = call.example()
    classes = np.arange(example.shape[-1])
    labels = within(call.trace, numbers_of(call.trace, call.args[0]).step, 0, len(classes) - 1)
    step = Step(lambda block: (block[..., None] == classes).astype(np.int64), (labels,))
    return Numbers(example, step)


def constant(call: Call) -> Any:
    """A pure function that has no batch form, so its arguments must not depend on the row."""
    if call.function is slice:
        return slice(*call.args)
    if call.function in (any, all, sum, sorted, min, max, set) and len(call.args) == 1:
        call = call.on(call.trace.own(items(call.trace, call.args[0])))
    if call.varies:
        raise no_rule_for(f"{call.function.__name__} on a row's values")
    if call.args:
        call.require_plain_options()
    return call.constant()


def writable(rule: Callable[[Call], Any]) -> Callable[[Call], Any]:
    """A rule that makes a new array, which the method may then fill with a row's values."""

    def new_array(call: Call) -> Numbers:
        array = rule(call)
        return Numbers(array, repeated(call.trace, array).step)

    return new_array


def of_layout(call: Call) -> Any:
    """A function whose result follows from its argument's type and shape."""
    call.require_plain_options()
    trace, array = call.trace, call.args[0]
    if not is_numeric(example_of(array)):
        raise no_rule_for(f"{call.function.__name__} on a {type_name(example_of(array))}")
    array = layout_of(trace, array.numbers(trace) if isinstance(array, PerRow) else array)
    bound = replace(call, function=partial(call.function, array), args=call.args[1:])
    return trace.own(bound.example())


def opening(rule: Callable[[Call], Any]) -> Callable[[Call], Any]:
    """Wrap a rule that opens a file. If the path depends on the row, the rows are split by it."""

    def open_path(call: Call) -> Any:
        path = settled(call.trace, call.args[0])
        call.trace.paths.append(path)
        return rule(call.on(path))

    return open_path
