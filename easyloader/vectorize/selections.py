"""Rules that give each place one of several values: ``where``, ``clip`` and writes into arrays."""

import math
from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Array
from easyloader.vectorize.conversions import cast, numbers_of, reshaped
from easyloader.vectorize.declined import Declined, UnlikeExample
from easyloader.vectorize.positions import positions
from easyloader.vectorize.rearrangements import gathered_from, positions_in
from easyloader.vectorize.steps import Step
from easyloader.vectorize.trace import Call, Trace
from easyloader.vectorize.values import Numbers, as_numpy, is_array, like


def _require_not_half(example: Any) -> None:
    if type(example) is torch.Tensor and example.dtype is torch.float16:
        raise Declined("it puts values into a float16 tensor, which torch rounds in its own way")


def _choose(trace: Trace, example: Any, condition: Numbers, chosen: Any, otherwise: Any) -> Numbers:
    _require_not_half(example)
    if condition.dtype != bool:
        raise Declined("it chooses between values by something other than booleans")
    result = as_numpy(example)
    values = [cast(trace, numbers_of(trace, one), result.dtype) for one in (chosen, otherwise)]
    lined_up = [
        reshaped(one.step, (1,) * (result.ndim - len(one.shape)) + one.shape)
        for one in (condition, *values)
    ]
    return Numbers(example, Step(np.where, tuple(lined_up)))


def where(call: Call) -> Any:
    if call.kwargs or len(call.args) != 3:
        raise Declined("it asks where a condition holds, which differs in number from row to row")
    if not call.varies:
        return call.constant()
    condition, chosen, otherwise = call.args
    return _choose(call.trace, call.example(), numbers_of(call.trace, condition), chosen, otherwise)


def clip(call: Call) -> Any:
    call.require_plain_options()
    if not call.varies:
        return call.constant()
    trace, example = call.trace, call.example()
    _require_not_half(example)
    given = dict(zip(("min", "max"), call.args[1:], strict=False))
    given |= {name.removeprefix("a_"): limit for name, limit in call.kwargs.items()}
    value = cast(trace, numbers_of(trace, call.args[0]), as_numpy(example).dtype)
    limits: list[Any] = [
        None if given.get(end) is None else value.dtype.type(trace.examples(given[end]))
        for end in ("min", "max")
    ]
    zeros = [limit for limit in limits if limit == 0 and value.dtype.kind == "f"]

    def clipped(block: Array) -> Array:
        # Libraries differ on which zero comes out when one is clipped to the other.
        for zero in zeros:
            if (np.signbit(block[block == 0]) != np.signbit(zero)).any():
                raise UnlikeExample
        return block.clip(*limits)

    return Numbers(example, trace.step(clipped, value.step))


def write(trace: Trace, target: Any, key: Any, value: Any) -> None:
    """``target[key] = value``, for an array that the method has made."""
    if not isinstance(target, Numbers) or target.memory.is_shared:
        raise Declined(
            "it writes into an array that may be the dataset's own, or may overlap itself",
            "Write into a copy of it.",
        )
    _require_not_half(target.example)
    example = like(target.example, as_numpy(target.example).copy())
    example[trace.examples(key)] = trace.examples(value)
    value = numbers_of(trace, value, target.dtype)
    if value.memory is target.memory:
        raise Declined("it copies one part of an array over another")
    if not trace.varies(key):
        mapping = positions_in(target, 0)
        places = as_numpy(positions_in(value, math.prod(target.shape)))
        mapping[trace.examples(key)] = like(mapping, places)
        target.overwrite(gathered_from(trace, [target, value], as_numpy(mapping), example))
    elif value.shape:
        raise Declined("it writes several values at a place that depends on the row")
    else:
        target.overwrite(_choose(trace, example, _mask(trace, target, key), value, target))


def _mask(trace: Trace, target: Numbers, key: Any) -> Numbers:
    """Which of the target's values a row's own key selects."""
    if not isinstance(key, Numbers):
        raise Declined("it writes into a slice that depends on the row")
    if is_array(key.example) and key.dtype == bool and key.shape == target.shape:
        return key
    if key.shape:
        raise Declined("it writes at several places that depend on the row")
    shape = (target.shape[0],) + (1,) * (len(target.shape) - 1)
    places = np.arange(shape[0]).reshape(shape)
    chosen = reshaped(positions(trace, key, shape[0]), (1,) * len(shape))
    return Numbers(np.zeros(shape, bool), Step(places.__eq__, (chosen,)))
