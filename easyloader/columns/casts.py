"""Changes of type that never change a value silently."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from easyloader.columns.base import Array, Block, empty_block
from easyloader.tuning import SERIAL_VALUES


def checked_cast(
    values: Array, dtype: Any, name: str, *, exact: bool = False, out: Block | None = None
) -> Block:
    """The values as another numeric type; without ``out``, the same array if they have it already.

    Rounding to a float is allowed unless ``exact``. Any other change is a ``ValueError``. A float
    type that only torch has gives a tensor.
    """
    if out is None:
        if values.dtype == dtype:
            return values
        out = empty_block(values.shape, dtype)
    if not isinstance(dtype, np.dtype):
        return _cast_with_torch(values, name, out)
    if _always_holds(values.dtype, dtype, exact):
        return _copy(values, out)
    real = values.real if dtype.kind != "c" else values
    with np.errstate(all="ignore"):
        cast = _copy(real, out)
        changed = np.False_ if _plainly_kept(real, cast, exact) else _changed(real, cast, exact)
    if values.dtype.kind == "c" and dtype.kind != "c":
        changed = changed | (values.imag != 0)
    if changed.any():
        value = values[changed].flat[0].item()
        raise ValueError(f"{name} holds {value!r}, which {dtype} cannot hold")
    return cast


def common_type(dtypes: Iterable[np.dtype[Any]], name: str) -> np.dtype[Any]:
    """The one type that some parts of a column share or, for numbers, are promoted to."""
    first, *others = distinct = list(dict.fromkeys(dtypes))
    if not others:
        return first
    if any(dtype.kind not in "biufc" for dtype in distinct):
        raise ValueError(f"{name} is {first} in one place and {others[0]} in another")
    return np.result_type(*distinct)


def _copy(values: Array, out: Array) -> Array:
    """Cast values into ``out``, unchecked.

    NumPy casts to and from float16 ten times slower than torch, so torch does that if it is loaded.
    It is not used between float16 and float64, which it rounds twice.
    """
    types = {values.dtype.char, out.dtype.char}
    is_half = "e" in types and types <= set("efBbh") and values.dtype.isnative
    if is_half and values.size > SERIAL_VALUES and (torch := sys.modules.get("torch")):
        _copy_with_torch(values, torch.from_numpy(out))
    else:
        out[...] = values
    return out


def _copy_with_torch(values: Array, out: Any) -> None:
    plain = np.require(values, requirements=["C", "A", "W"])
    source = sys.modules["torch"].from_numpy(plain).view(-1)
    pieces = source.split(SERIAL_VALUES), out.view(-1).split(SERIAL_VALUES)
    for some, target in zip(*pieces, strict=True):
        target.copy_(some)


def _cast_with_torch(values: Array, name: str, out: Any) -> Any:
    if not np.can_cast(values.dtype, np.float32) or not values.dtype.isnative:
        values = checked_cast(values, np.dtype(np.float32), name)
    limit = sys.modules["torch"].finfo(out.dtype).max
    can_overflow = values.dtype.kind == "f" or 256**values.itemsize > limit
    if can_overflow and not _lies_between(values, -limit, limit):
        floats = values.astype(np.float32, copy=False)
        if (overflowed := (np.abs(floats) > limit) & np.isfinite(floats)).any():
            raise ValueError(f"{name} holds {values[overflowed][0]}, which {out.dtype} cannot hold")
    _copy_with_torch(values, out)
    return out


def _always_holds(source: np.dtype[Any], target: np.dtype[Any], exact: bool) -> bool:
    if source.kind in "iu" and target.kind in "fc":
        limits = np.finfo(target)
        return source.itemsize * 8 <= (limits.nmant + 1 if exact else limits.maxexp - 1)
    return bool(np.can_cast(source, target))


def _plainly_kept(values: Array, cast: Array, exact: bool) -> bool:
    """A quick test that the cast changed nothing. False only means that ``_changed`` must look."""
    if values.dtype.kind == "c":
        return False
    if cast.dtype.kind in "fc" and not exact:
        limit = float(np.finfo(cast.dtype).max)
        return _lies_between(values, -limit, limit)
    if cast.dtype.kind not in "iu":
        return False
    limits = np.iinfo(cast.dtype)
    within = _lies_between(values, limits.min, limits.max)
    return within and (values.dtype.kind != "f" or np.array_equal(cast, values))


def _changed(values: Array, cast: Array, exact: bool) -> Any:
    """A mask of the values that the cast changed by more than is allowed."""
    if cast.dtype.kind in "iu":
        return ~_within(values, cast.dtype) | (cast.astype(values.dtype) != values)
    if cast.dtype.kind == "b":
        return cast != values
    if not exact:
        return np.isinf(cast) & ~np.isinf(values)
    if values.dtype.kind in "iu":
        return ~_within(cast.real, values.dtype) | (cast.real.astype(values.dtype) != values)
    return (cast != values) & ~np.isnan(values)


def _lies_between(values: Array, low: float, high: float) -> bool:
    """Whether all values are within bounds, which NaN never is. Python compares them exactly."""
    lowest, highest = (end(values, initial=0, keepdims=True) for end in (np.min, np.max))
    return bool(low <= lowest.item() and highest.item() <= high)


def _within(values: Array, integers: np.dtype[Any]) -> Any:
    """A mask of the values that lie in the range of an integer type."""
    limits = np.iinfo(integers)
    if values.dtype.kind == "f":  # Both bounds are powers of two, so exact as floats.
        wide = values.astype(np.promote_types(values.dtype, np.float64), copy=False)
        return (wide >= float(limits.min)) & (wide < float(limits.max + 1))
    own = np.iinfo(values.dtype)
    low, high = max(limits.min, own.min), min(limits.max, own.max)
    return (values >= values.dtype.type(low)) & (values <= values.dtype.type(high))


def nanoseconds(times: Array, name: str) -> Array:
    """Times or durations as int64 nanoseconds."""
    if np.isnat(times).any():
        raise ValueError(
            f"{name} holds a missing time, which int64 cannot hold; a float dtype gives NaN for it"
        )
    message = f"{name} holds a time that int64 nanoseconds cannot hold (years 1678 to 2261 fit)"
    try:
        converted = times.astype(f"{times.dtype.kind}8[ns]")
    except OverflowError:
        raise ValueError(message) from None
    if converted.dtype != times.dtype and (converted.astype(times.dtype) != times).any():
        raise ValueError(message)
    return converted.view(np.int64)
