"""Rules for calls that only move values about.

The call is made once more, on arrays that hold their own positions. What comes out says where each
value of the result is from, whatever the call's arguments meant.
"""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Array
from easyloader.vectorize.conversions import cast, numbers_of, reshaped
from easyloader.vectorize.declined import Declined
from easyloader.vectorize.steps import Step
from easyloader.vectorize.trace import Call, Trace
from easyloader.vectorize.values import Numbers, as_numpy, like

#: Rows with more values than this have nothing to gain, and their positions would take long.
_LARGEST_ROW = 1 << 22


def rearrange(call: Call) -> Any:
    _require_only_axes(call)
    if not call.varies:
        return call.constant()
    value = numbers_of(call.trace, call.args[0])
    call = call.on(value)
    result = moved(value, call.example(), lambda positions: _called_on(call, positions))
    # np.split gives a list. Unless it is owned, it is taken to be the same for every row.
    return call.trace.own(result) if type(result) is list else result


def overlap(call: Call) -> Any:
    """A view that may show one value in several places, so that an edit would change them all."""
    result = rearrange(call)
    if isinstance(result, Numbers):
        result.memory.is_shared = True
    return result


def _require_only_axes(call: Call) -> None:
    """Decline a dtype, which reinterprets values, and an order, which depends on their layout."""
    call.require_plain_options()
    for option in call.trace.leaves((*call.args[1:], *call.kwargs.values())):
        if isinstance(option, str | type | np.dtype | torch.dtype):
            raise Declined(f"it rearranges an array with the option {option!r}")


def _called_on(call: Call, first: Any) -> Any:
    return call.function(first, *call.trace.examples(call.args[1:]), **call.example_kwargs())


def moved(value: Numbers, example: Any, move: Callable[[Any], Any]) -> Any:
    """Apply ``move``, a function that only moves values. ``example`` is its real result."""
    mapping = move(positions_in(value, 0))
    if type(example) in (tuple, list):
        pairs = zip(example, mapping, strict=True)
        return type(example)(_mapped(value, one, as_numpy(own)) for one, own in pairs)
    return _mapped(value, example, as_numpy(mapping))


def _mapped(value: Numbers, example: Any, mapping: Array) -> Numbers:
    step = _selection(value.step, mapping, math.prod(value.shape))
    result = Numbers(example, step, value.memory)
    if result.dtype != value.dtype.newbyteorder("=") and result.dtype != value.dtype:
        raise Declined("it changes the values' type as it rearranges them")
    return result


def join(call: Call) -> Any:
    """``cat``, ``stack`` and their like, whose first argument lists the arrays."""
    _require_only_axes(call)
    if not call.varies:
        return call.constant()
    trace = call.trace
    values = [numbers_of(trace, one, _type_of(trace.examples(one))) for one in _listed(call)]
    example = call.example()
    if _type_of(example) == np.float16 and any(value.dtype != np.float16 for value in values):
        raise Declined("it joins float16 with another type")
    starts = accumulate((math.prod(value.shape) for value in values), initial=0)
    mapping = as_numpy(_called_on(call, list(map(positions_in, values, starts))))
    return gathered_from(trace, values, mapping, example)


def gathered_from(trace: Trace, values: list[Numbers], mapping: Array, example: Any) -> Numbers:
    """The values at the mapping's positions, counted through all the arrays laid end to end."""
    steps = [
        reshaped(cast(trace, value, _type_of(example)).step, (math.prod(value.shape),))
        for value in values
    ]
    joined = Step(lambda *blocks: np.concatenate(blocks, 1), tuple(steps))
    size = sum(math.prod(value.shape) for value in values)
    return Numbers(example, _selection(joined, mapping, size))


def _listed(call: Call) -> list[Any]:
    if type(call.args[0]) not in (list, tuple):
        raise Declined("it joins arrays that are not listed in the method")
    return call.trace.members(call.args[0])


def _type_of(example: Any) -> np.dtype[Any]:
    return as_numpy(example).dtype


def positions_in(value: Numbers, start: int) -> Any:
    """An array or tensor of this one's shape, which counts up from ``start``."""
    if (size := math.prod(value.shape)) > _LARGEST_ROW:
        raise Declined(f"it rearranges rows of more than {_LARGEST_ROW} values")
    if isinstance(value.example, np.generic):
        return np.int64(start)
    return like(value.example, np.arange(start, start + size).reshape(value.shape))


def _selection(step: Step, mapping: Array, size: int) -> Step:
    """The step that puts in each place the value at the position that the mapping has there."""
    shape, flat = mapping.shape, mapping.ravel()
    if len(flat) == size and np.array_equal(flat, np.arange(size)):
        return reshaped(step, shape)
    if (strides := _strides_of(mapping)) is None:
        return Step(lambda block: block.reshape(len(block), size).take(mapping, 1), (step,))
    first = int(flat[0])

    def view(block: Array) -> Array:
        width = block.itemsize
        steps = [size * width, *[stride * width for stride in strides]]
        memory = np.ascontiguousarray(block)
        return np.ndarray((len(block), *shape), block.dtype, memory, first * width, steps)

    return Step(view, (step,))


def _strides_of(mapping: Array) -> list[int] | None:
    """How far the position moves along each axis, if that is the same everywhere."""
    strides = []
    for axis in range(mapping.ndim):
        moves = np.diff(mapping, axis=axis)
        strides.append(int(moves.flat[0]) if moves.size else 0)
        if not mapping.size or (moves != strides[-1]).any():
            return None
    return strides
