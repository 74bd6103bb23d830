"""Python objects for each row: the items of lists and dicts, and text.

They are fetched anew for each batch, so that edits show, and each is checked against the example.
"""

import marshal
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from operator import attrgetter, getitem
from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Array
from easyloader.tuning import SERIAL_VALUES
from easyloader.vectorize.conversions import numbers_of
from easyloader.vectorize.declined import Declined, UnlikeExample, type_name
from easyloader.vectorize.steps import Step
from easyloader.vectorize.trace import Call, Trace, places_in_row
from easyloader.vectorize.values import (
    Memory,
    Numbers,
    PerRow,
    as_numpy,
    is_array,
    is_immutable,
    is_numeric,
    splitter,
)

_CONTAINERS = (list, tuple, dict)
_FORM = attrgetter("dtype", "shape")


@dataclass(eq=False)
class Objects(PerRow):
    """An object of the example's type in every row. Its step gives a list."""

    step: Step

    def plain_example(self) -> Any:
        example = self.example
        if not (is_immutable(example) or is_array(example) or isinstance(example, _CONTAINERS)):
            raise Declined(f"it uses each row's {type_name(example)}, which is not plain data")
        return example

    def numbers(self, trace: Trace, dtype: np.dtype[Any] | None = None) -> Numbers:
        example = self.example
        if is_array(example) and is_numeric(example):
            stack = _stack_tensors if type(example) is torch.Tensor else _stack_arrays
            step = trace.step(partial(stack, as_numpy(example)), self.step, fills=True)
            return Numbers(example, step, Memory(is_shared=True))
        if type(example) not in (list, tuple):
            return super().numbers(trace)
        shape, leaves = _flattened([example])
        if len(set(map(type, leaves))) == 1 and not is_array(leaves[0]) and is_numeric(leaves[0]):
            values = np.array(example, as_numpy(leaves[0]).dtype)
            return Numbers(values, trace.step(_list_reader(example, shape, values), self.step))
        return numbers_of(trace, trace.own(self.items(trace)), dtype)

    def items(self, trace: Trace) -> list[Any]:
        """The items of a sequence, or the keys of a dict, which all rows must have alike."""
        example = self.example
        if type(example) is dict:
            trace.assume(Step(lambda dicts: list(map(list, dicts)), (self.step,)), list(example))
            return trace.examples(trace.own(list(example)))
        return [item_of(trace, self, place) for place in places_in_row(self.length(trace))]

    def length(self, trace: Trace) -> int:
        trace.assume(Step(lambda block: list(map(len, block)), (self.step,)), len(self.example))
        return len(self.example)


def from_objects(trace: Trace, example: Any, step: Step) -> PerRow:
    """The value for a step that gives a list. Each item is checked to have the example's type."""
    kind = type(example)

    def checked(block: list[Any]) -> list[Any]:
        if set(map(type, block)) != {kind}:
            raise UnlikeExample
        return block

    if is_array(example) or not is_numeric(example):
        return Objects(example, trace.step(checked, step))
    dtype = as_numpy(example).dtype
    return Numbers(example, trace.step(lambda block: np.array(checked(block), dtype), step))


def objects_of(trace: Trace, value: Any) -> Step:
    """A step that gives, as a list, the very value that the method has in each row."""
    if isinstance(value, Numbers):
        return Step(splitter(value.example), (value.step,))
    if isinstance(value, Objects) and is_immutable(value.example):
        return value.step
    if isinstance(value, PerRow):
        raise Declined(f"it uses a row's {type_name(value.example)} as a key, or as text")
    if not trace.varies(value):
        constant = trace.examples(value)
        return Step(lambda rows: [constant] * len(rows), (trace.index,))
    if type(value) is slice:
        ends = tuple(objects_of(trace, end) for end in (value.start, value.stop, value.step))
        return Step(lambda *blocks: list(map(slice, *blocks)), ends)
    if type(value) is not tuple:
        raise Declined(f"it uses a {type_name(value)} of a row's values as a key, or as text")
    inner = tuple(objects_of(trace, one) for one in value)
    return Step(lambda *blocks: list(zip(*blocks, strict=True)), inner)


def each(call: Call) -> Any:
    """A pure function of single numbers and text, which is simply called for each row."""
    if not call.varies:
        return call.constant()
    trace, function = call.trace, call.function
    if any(isinstance(one, Numbers) and one.shape for one in trace.leaves(call.args)):
        raise Declined("it applies a function of single values to a row's array")
    if trace.varies(tuple(call.kwargs.values())):
        raise Declined("an option of this call depends on the row")
    if call.kwargs:
        function = partial(function, **call.example_kwargs())
    inputs = [objects_of(trace, one) for one in call.args]
    step = trace.step(lambda *blocks: list(map(function, *blocks)), *inputs, calculates=True)
    if is_array(example := call.example()):  # It may be one of the arguments, under a new name.
        raise Declined("it chooses one of several tensors by their values")
    return from_objects(trace, example, step)


def read_container(trace: Trace, container: Any, key: Any) -> PerRow:
    """The item of the dataset's list, tuple or dict that a row's value selects."""
    known = trace.examples(key)
    if isinstance(container, dict) and known not in container:  # A defaultdict would add it.
        raise KeyError(known)
    if trace.owns(container):  # The method may go on to change it.
        container = trace.examples(container)
    keys = objects_of(trace, key)
    # A missing key gives None, which is not of the example's type.
    fetch = container.get if isinstance(container, dict) else container.__getitem__
    step = trace.step(lambda block: list(map(fetch, block)), keys, is_live=True)
    if container[known] is None:
        raise Declined("it reads None for a row")
    return from_objects(trace, container[known], step)


def item_of(trace: Trace, value: Objects, key: Any) -> PerRow:
    """A subscript of each row's own list, tuple, dict, array or text."""
    example = value.example[trace.examples(key)]
    if trace.varies(key):
        keys = objects_of(trace, key)
        step = trace.step(lambda *blocks: list(map(getitem, *blocks)), value.step, keys)
    else:
        known = trace.examples(key)
        step = trace.step(lambda block: list(map(getitem, block, repeat(known))), value.step)
    return from_objects(trace, example, step)


def _stack_arrays(example: Array, block: list[Array], out: Array | None = None) -> Array:
    if set(map(_FORM, block)) != {_FORM(example)}:
        raise UnlikeExample
    if out is None:
        out = np.empty((len(block), *example.shape), example.dtype)
    if example.ndim:
        np.concatenate(block, out=out.reshape(len(block) * len(example), *example.shape[1:]))
    else:
        out[...] = block
    return out


def _stack_tensors(example: Array, block: list[Any], out: Array | None = None) -> Array:
    at_once = SERIAL_VALUES // max(example.size, 1)
    if at_once < 2:
        return _stack_arrays(example, [tensor.numpy() for tensor in block], out)
    if out is None:
        out = np.empty((len(block), *example.shape), example.dtype)
    target = torch.from_numpy(out)
    if {tensor.dtype for tensor in block} != {target.dtype}:
        raise UnlikeExample
    for start in range(0, len(block), at_once):
        if block[start].shape != example.shape:  # stack compares the others with this one.
            raise UnlikeExample
        torch.stack(block[start : start + at_once], out=target[start : start + at_once])
    return out


def _flattened(block: list[Any]) -> tuple[tuple[int, ...], list[Any]]:
    """The leading axes that some nested lists have in common, and the items below those axes."""
    shape = []
    while block and set(map(type, block)) <= {list, tuple} and len(set(map(len, block))) == 1:
        shape.append(len(block[0]))
        block = list(chain.from_iterable(block))
    return tuple(shape), block


def _list_reader(example: Any, shape: tuple[int, ...], values: Array) -> Callable[..., Array]:
    """A function that makes an array of nested lists, if they have the example's shape and type."""
    kind = type(_flattened([example])[1][0])
    unpack = _unpacker(example, shape, kind)

    def read(block: list[Any]) -> Array:
        if unpack is not None and (unpacked := unpack(block)) is not None:
            return unpacked.astype(values.dtype)
        found, leaves = _flattened(block)
        if found != shape or set(map(type, leaves)) != {kind}:
            raise UnlikeExample
        return np.array(leaves, values.dtype).reshape(len(block), *shape)

    return read


def _unpacker(
    example: Any, shape: tuple[int, ...], kind: type
) -> Callable[[list[Any]], Array | None] | None:
    """A several times quicker way to check and convert lists of Python's numbers.

    Version 2 of ``marshal`` writes a list as a tag, a length and its items, and a float or a small
    integer as a tag and its bytes. If all tags and lengths are the example's, the rest is an array.
    """
    if kind not in (int, float):
        return None
    number = np.dtype("<i4" if kind is int else "<f8")
    header, strides = 5, [1 + number.itemsize]
    for size in reversed(shape):
        strides.insert(0, header + size * strides[0])
    first = header * len(shape) + 1
    expected = np.frombuffer(marshal.dumps(example, 2), np.uint8)
    if len(expected) != strides[0]:
        return None
    mask = np.full(strides[0], 255, np.uint8)
    np.ndarray(shape, number, mask, first, strides[1:])[...] = 0
    tags = expected & mask

    def unpack(block: list[Any]) -> Array | None:
        data = np.frombuffer(marshal.dumps(block, 2), np.uint8, offset=header)
        if (
            len(data) != len(block) * len(mask)
            or (data.reshape(-1, len(mask)) & mask != tags).any()
        ):
            return None
        return np.ndarray((len(block), *shape), number, data, first, strides)

    return unpack
