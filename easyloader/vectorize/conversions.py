"""Rules for calls that keep every value in its place, and at most change its type."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Array
from easyloader.vectorize.declined import Declined, UnlikeExample
from easyloader.vectorize.steps import Step
from easyloader.vectorize.trace import Call, Trace, repeated
from easyloader.vectorize.values import (
    Memory,
    Numbers,
    PerRow,
    as_numpy,
    example_of,
    is_array,
    require_numeric,
)

#: Integers up to this size are exact as Python floats.
EXACT_INTEGERS = 2**53


def convert(call: Call) -> Any:
    """A conversion whose result may share its argument's memory."""
    call.require_plain_options()
    if not call.varies:
        return call.constant()
    example = call.example()
    require_numeric(example)
    trace, dtype = call.trace, as_numpy(example).dtype
    is_half = dtype == np.float16 and type(example) is torch.Tensor
    value = numbers_of(trace, call.args[0], np.dtype(float) if is_half else dtype)
    if is_half and not np.can_cast(value.dtype, np.float32):
        raise Declined("it goes from a wide type to float16, which torch rounds in its own way")
    step = cast(trace, value, dtype).step
    if (shape := as_numpy(example).shape) != value.shape:
        step = reshaped(step, shape)
    return Numbers(example, step, value.memory if value.dtype == dtype else Memory())


def copy(call: Call) -> Any:
    """A conversion whose result has memory of its own."""
    result = convert(call)
    if isinstance(result, Numbers) and "copy" not in call.kwargs and len(call.args) <= 2:
        return Numbers(result.example, result.step)
    return result


def construct(call: Call) -> Any:
    """``torch.Tensor`` and its like, which take an integer as the size of unfilled memory."""
    data = example_of(call.args[0])
    if type(data) not in (list, tuple) and not (is_array(data) and data.ndim):
        raise Declined(
            "it gives a tensor's constructor a single number, which may be taken as a size",
            "Call torch.tensor, with a small t.",
        )
    return convert(call)


def numbers_of(trace: Trace, value: Any, dtype: np.dtype[Any] | None = None) -> Numbers:
    """Any value as numbers. A list that the method has built is stacked, as ``dtype``."""
    if isinstance(value, PerRow):
        return value.numbers(trace, dtype)
    if type(value) not in (list, tuple) or dtype is None:
        return repeated(trace, value)
    parts = [cast(trace, numbers_of(trace, one, dtype), dtype) for one in trace.members(value)]
    if not parts:
        return repeated(trace, np.empty(0, dtype))
    example = np.stack([as_numpy(part.example) for part in parts])
    return Numbers(example, Step(_stack, tuple(part.step for part in parts), fills=True))


def _stack(*blocks: Array, out: Array | None = None) -> Array:
    first = blocks[0]
    if out is None:
        out = np.empty((len(first), len(blocks), *first.shape[1:]), first.dtype)
    for place, block in enumerate(blocks):
        out[:, place] = block
    return out


def reshaped(step: Step, shape: tuple[int, ...]) -> Step:
    return Step(lambda block: block.reshape(len(block), *shape), (step,))


def cast(trace: Trace, value: Numbers, dtype: np.dtype[Any]) -> Numbers:
    """The values as another type.

    A batch with a value that NumPy, torch and Python might cast differently is left to the method.
    """
    if value.dtype == dtype:
        return value
    step, can_overflow = value.step, dtype.kind == "f" and not np.can_cast(value.dtype, dtype)
    if dtype.kind in "iu" and not np.can_cast(value.dtype, dtype):
        limits = np.iinfo(dtype)
        step = within(trace, step, limits.min, limits.max)
    elif can_overflow and value.dtype.kind in "iu" and value.dtype.itemsize == 8:
        # Some libraries go by way of float64, and so round larger integers twice.
        step = within(trace, step, -EXACT_INTEGERS, EXACT_INTEGERS)
    function = partial(_cast, dtype)
    if can_overflow:
        step = trace.step(function, step, fills=True, calculates=True)
    else:
        step = Step(
            function, (step,), fills=True, bounds=step.bounds if dtype.kind == "i" else None
        )
    return Numbers(as_numpy(value.example).astype(dtype), step)


def _cast(dtype: np.dtype[Any], block: Array, out: Array | None = None) -> Array:
    if out is None:
        return block.astype(dtype, "C")
    out[...] = block
    return out


def within(trace: Trace, step: Step, low: int, high: int) -> Step:
    """The same numbers. A batch with one outside ``low`` to ``high`` is left to the method."""
    if step.bounds is not None and low <= step.bounds[0] and step.bounds[1] <= high:
        return step
    return trace.step(_checker(low, high), step)


def _checker(low: int, high: int) -> Callable[[Array], Array]:
    def check(block: Array) -> Array:
        # argmin is several times quicker than min on a short block, and it too finds any NaN.
        if block.size and not (
            low <= block.item(block.argmin()) <= block.item(block.argmax()) <= high
        ):
            raise UnlikeExample
        return block

    return check
