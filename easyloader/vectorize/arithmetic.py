"""Rules for the arithmetic whose every result is fixed by IEEE 754 or by the integers.

The example gives the result's type. The operands are cast to it, their axes are lined up behind the
batch's, and NumPy does the rest, for tensors too.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Array
from easyloader.vectorize.conversions import EXACT_INTEGERS, cast, numbers_of, reshaped, within
from easyloader.vectorize.declined import AVOID_IN_PLACE, Declined
from easyloader.vectorize.steps import Line, Step
from easyloader.vectorize.trace import Call, Trace
from easyloader.vectorize.values import (
    PYTHON_NUMBERS,
    Numbers,
    PerRow,
    as_numpy,
    example_of,
    is_array,
    like,
)

COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
#: Over a range of integers, these are greatest and least at its ends.
_MONOTONIC: dict[np.ufunc, Callable[[int, int], int]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.minimum: min,
    np.maximum: max,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}
#: Before NumPy 2, the type of a result could depend on a scalar operand's value.
_PROMOTES_BY_VALUE = np.lib.NumpyVersion(np.__version__) < "2.0.0"


def calculate(ufunc: np.ufunc, call: Call) -> Any:
    """A call that does to each value what ``ufunc`` does."""
    if call.kwargs or len(call.args) != ufunc.nin:
        raise Declined("it gives an arithmetic function further options")
    if not call.varies:
        return call.constant()
    trace, example = call.trace, call.example()
    _refuse_tensors_in_numpy(call)
    left, right = call.args[0], call.args[-1]
    if call.function is operator.truediv and _is_tensor(example) and not _is_tensor(left):
        # torch computes number / tensor as the number times the reciprocal, which rounds twice.
        return trace.call(operator.mul, trace.call(torch.div, torch.tensor(1), right), left)
    if type(example) is float and ufunc in _DIVISIONS and isinstance(right, Numbers):
        # Python raises for any division by zero, but NumPy reports none for NaN or infinity.
        trace.assume(Step(np.ndarray.all, (right.step,)), True)
    operands = [
        numbers_of(trace, one) if isinstance(one, PerRow) else trace.examples(one)
        for one in call.args
    ]
    dtype = _working_type(ufunc, operands, example)
    result = as_numpy(example)
    limit = _largest_factor(operands) if ufunc is np.multiply else EXACT_INTEGERS
    prepared = [_prepared(trace, one, dtype, result.ndim, limit) for one in operands]
    inputs = [one for one in prepared if isinstance(one, Step)]
    first = next(one for one in operands if isinstance(one, Numbers))
    traits: dict[str, Any] = {
        "fills": True,
        "overwrites": dtype == result.dtype and first.shape == result.shape,
    }
    if dtype == np.int64 and not result.ndim:
        traits |= {"bounds": _bounds(ufunc, prepared), "line": _line(ufunc, operands)}
    function = _with_constants(ufunc, prepared)
    if traits.get("bounds") or (dtype.kind != "f" and ufunc in _MONOTONIC):
        return Numbers(example, Step(function, tuple(inputs), **traits))
    return Numbers(example, trace.step(function, *inputs, calculates=True, **traits))


def elementwise(call: Call) -> Any:
    """One of NumPy's exact functions of a single array, which can be given the block itself."""
    call.require_plain_options()
    if len(call.args) > 1 or call.kwargs.keys() - {"nan", "posinf", "neginf"}:
        raise Declined("it gives an arithmetic function further options")
    if not call.varies:
        return call.constant()
    _refuse_tensors_in_numpy(call)
    function = partial(call.function, **call.example_kwargs())
    step = numbers_of(call.trace, call.args[0]).step
    return Numbers(call.example(), call.trace.step(function, step, calculates=True))


def edit(ufunc: np.ufunc, call: Call) -> Numbers:
    """Like ``calculate``, with the result written into the first argument."""
    target = call.args[0]
    if not isinstance(target, Numbers) or target.memory.is_shared:
        raise Declined(
            "it edits in place an array that may be the dataset's own, or may overlap itself",
            AVOID_IN_PLACE,
        )
    other = call.args[-1]
    is_view = isinstance(other, Numbers) and other is not target and other.memory is target.memory
    if is_view and _is_tensor(target):
        # Unlike NumPy, torch reads values that it has already overwritten.
        raise Declined("it edits a tensor in place with a view of itself", AVOID_IN_PLACE)
    result = calculate(ufunc, call)
    kinds = {result.dtype.kind, target.dtype.kind}
    changes_class = target.shape and type(result.example) is not type(target.example)
    if changes_class or result.shape != target.shape:
        raise Declined("it edits an array in place with values of another kind or shape")
    if result.dtype != target.dtype:
        if kinds != {"f"} or target.dtype == np.float16:
            raise Declined("it edits an array in place with values of another type")
        result = cast(call.trace, result, target.dtype)
    example = like(target.example, np.array(as_numpy(result.example)))
    target.overwrite(Numbers(example, result.step))
    return target


def _is_tensor(value: Any) -> bool:
    return type(example_of(value)) is torch.Tensor


def _refuse_tensors_in_numpy(call: Call) -> None:
    """Such a call returns a tensor, but has promoted its operands by NumPy's rules."""
    is_numpys = isinstance(call.function, np.ufunc) or call.function is np.nan_to_num
    if is_numpys and any(map(_is_tensor, call.args)):
        raise Declined("it gives a tensor to a function of NumPy's", "Call .numpy() first.")


def _working_type(ufunc: np.ufunc, operands: list[Any], example: Any) -> np.dtype[Any]:
    """The type in which the values are combined, if all libraries then give the same bits."""
    examples = [example_of(one) for one in operands]
    in_torch = any(type(one) is torch.Tensor for one in examples)
    if any(not is_array(one) and not np.isscalar(one) for one in examples):
        raise Declined("it calculates with something other than numbers and arrays")
    if in_torch and isinstance(examples[0], np.ndarray | np.generic):
        raise Declined("it has a NumPy value to the left of a tensor", "Convert it to a tensor.")
    dtype = as_numpy(example).dtype
    if ufunc in COMPARISONS and in_torch:
        dtype = as_numpy(torch.empty(0, dtype=torch.result_type(*examples))).dtype
    elif ufunc in COMPARISONS:
        dtype = np.result_type(*examples)
    types = {dtype.newbyteorder("="), *(as_numpy(one).dtype.newbyteorder("=") for one in examples)}
    if np.dtype(np.uint64) in types or (in_torch and dtype == np.float16):
        raise Declined("it calculates with uint64 or float16, which libraries treat differently")
    if in_torch and dtype.kind == "f" and ufunc in (np.floor_divide, np.remainder):
        raise Declined("it uses // or % on a tensor of floats, which torch rounds in its own way")
    has_scalar = any(isinstance(one, Numbers) and not one.shape for one in operands)
    if _PROMOTES_BY_VALUE and has_scalar and not in_torch and np.ndim(example):
        raise Declined("it combines an array with a row's scalar", "Use NumPy 2 or later.")
    return dtype


def _largest_factor(operands: list[Any]) -> int:
    """How large a row's integers may be, if their product is to stay exact."""
    constants = [one for one in operands if not isinstance(one, Numbers)]
    if not constants:
        return math.isqrt(EXACT_INTEGERS)
    return EXACT_INTEGERS // (max(1, abs(constants[0])) if type(constants[0]) is int else 1)


def _prepared(trace: Trace, operand: Any, dtype: np.dtype[Any], ndim: int, limit: int) -> Any:
    """An operand cast to ``dtype``: an array if it is constant, and otherwise a step.

    The step's rows are given ``ndim`` axes, so that broadcasting never involves the batch's axis.
    """
    if not isinstance(operand, Numbers):
        values = as_numpy(operand)
        with np.errstate(all="raise", under="ignore"):
            constant = values.astype(dtype)
        is_large = type(operand) is int and abs(operand) > EXACT_INTEGERS
        if is_large or (dtype.kind != "f" and (constant != values).any()):
            raise Declined(f"it calculates with a constant that {dtype} cannot hold")
        return constant
    if type(operand.example) is int:  # Python's integers never overflow.
        operand = Numbers(operand.example, within(trace, operand.step, -limit, limit))
    step = cast(trace, operand, dtype).step
    missing = ndim - len(operand.shape)
    return reshaped(step, (1,) * missing + operand.shape) if missing else step


def _with_constants(ufunc: np.ufunc, operands: list[Any]) -> Callable[..., Array]:
    left, right = operands[0], operands[-1]
    if not isinstance(right, Step):
        return lambda block, out=None: ufunc(block, right, out=out)
    if not isinstance(left, Step):
        return lambda block, out=None: ufunc(left, block, out=out)
    return ufunc


def _bounds(ufunc: np.ufunc, operands: list[Any]) -> tuple[int, int] | None:
    """The least and greatest integer result, if known. Steps within them need no range check."""
    ranges: list[Any] = [
        one.bounds if isinstance(one, Step) else (int(one), int(one)) for one in operands
    ]
    if len(ranges) != 2 or None in ranges:
        return None
    (low, high), (least, most) = ranges
    if ufunc in _MONOTONIC:
        ends = [int(_MONOTONIC[ufunc](*pair)) for pair in product(*ranges)]
    elif ufunc is np.floor_divide and least > 0:
        ends = [low // least, low // most, high // least, high // most]
    elif ufunc is np.remainder and least > 0:
        ends = [0, most - 1]
    else:
        return None
    return (min(ends), max(ends)) if max(map(abs, ends)) <= EXACT_INTEGERS else None


def line_of(step: Step) -> Line:
    return step.line or Line(step, 1, 0)


def _line(ufunc: np.ufunc, operands: list[Any]) -> Line | None:
    """The result as ``base * scale + shift``, if it is that.

    This proves that a slice such as ``i * n : (i + 1) * n`` has one width, with no check per batch.
    """
    if ufunc in (np.add, np.multiply) and not isinstance(operands[0], Numbers):
        operands = operands[::-1]
    value, constant = operands[0], operands[-1]
    if not isinstance(value, Numbers) or isinstance(constant, Numbers):
        return None
    if type(constant) not in PYTHON_NUMBERS and not isinstance(constant, np.integer):
        return None
    (base, scale, shift), number = line_of(value.step), int(constant)
    lines: dict[np.ufunc, Line] = {
        np.add: Line(base, scale, shift + number),
        np.subtract: Line(base, scale, shift - number),
        np.multiply: Line(base, scale * number, shift * number),
    }
    return lines.get(ufunc)
