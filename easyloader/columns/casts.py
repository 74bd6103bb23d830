"""Changes of type that never change a value silently."""

from typing import Any

import numpy as np

from easyloader.columns.base import Array
from easyloader.columns.kernels import (
    PARALLEL_BYTES,
    borrowed_torch,
    tensors,
    torch_can_view,
    torch_with_free_cores,
)
from easyloader.columns.memory import aligned_empty


def checked_cast(values: Array, dtype: np.dtype[Any], name: str, *, exact: bool = False) -> Array:
    """The values as another numeric type, the same array if they have it already.

    Rounding to a float is allowed unless ``exact``. Any other change is a ``ValueError``.
    """
    if values.dtype == dtype:
        return values
    if _always_holds(values.dtype, dtype, exact):
        return _unchecked_cast(values, dtype)
    real = values.real if dtype.kind != "c" else values
    with np.errstate(all="ignore"):
        cast = _unchecked_cast(real, dtype)
        changed = np.False_ if _plainly_kept(real, cast, exact) else _changed(real, cast, exact)
    if values.dtype.kind == "c" and dtype.kind != "c":
        changed = changed | (values.imag != 0)
    if changed.any():
        value = values[changed].flat[0].item()
        raise ValueError(f"{name} holds {value!r}, which {dtype} cannot hold")
    return cast


def _unchecked_cast(values: Array, dtype: np.dtype[Any]) -> Array:
    out = aligned_empty(values.shape, dtype)
    if out.nbytes >= PARALLEL_BYTES and (torch := _torch_for(values, out)):
        source, target = tensors(torch, values, out)
        target.copy_(source)
    else:
        out[...] = values
    return out


def _torch_for(*arrays: Array) -> Any:
    """torch, if it would cast one array to the other just as NumPy does, and sooner."""
    widths = {array.itemsize for array in arrays if array.dtype.kind == "f"}
    if widths == {2, 8} or not all(map(torch_can_view, arrays)):  # It would round twice.
        return None
    # With float16, NumPy is ten times slower even on one core.
    return borrowed_torch() if 2 in widths else torch_with_free_cores()


def _always_holds(source: np.dtype[Any], target: np.dtype[Any], exact: bool) -> bool:
    if source.kind in "iu" and target.kind in "fc":
        limits = np.finfo(target)
        return source.itemsize * 8 <= (limits.nmant + 1 if exact else limits.maxexp - 1)
    return bool(np.can_cast(source, target))


def _plainly_kept(values: Array, cast: Array, exact: bool) -> bool:
    """A test that nearly all sound values pass, and much quicker than ``_changed``."""
    if values.dtype.kind == "c":
        return False
    if cast.dtype.kind in "fc" and not exact:
        limit = float(np.finfo(cast.dtype).max)
        return lies_between(values, -limit, limit)
    if cast.dtype.kind not in "iu":
        return False
    limits = np.iinfo(cast.dtype)
    within = lies_between(values, limits.min, limits.max)
    return within and (values.dtype.kind != "f" or np.array_equal(cast, values))


def _changed(values: Array, cast: Array, exact: bool) -> Any:
    if cast.dtype.kind in "iu":
        return ~_within(values, cast.dtype) | (cast.astype(values.dtype) != values)
    if cast.dtype.kind == "b":
        return cast != values
    if not exact:
        return np.isinf(cast) & ~np.isinf(values)
    if values.dtype.kind in "iu":
        return ~_within(cast.real, values.dtype) | (cast.real.astype(values.dtype) != values)
    return (cast != values) & ~np.isnan(values)


def lies_between(values: Array, low: float, high: float) -> bool:
    """NaN does not. Python compares its own numbers exactly, whatever their types."""
    worthwhile = values.nbytes >= 8 * PARALLEL_BYTES and values.dtype.kind != "u"
    if worthwhile and torch_can_view(values) and (torch := torch_with_free_cores()):
        lowest, highest = torch.aminmax(*tensors(torch, values))
    else:
        lowest, highest = (end(values, initial=0, keepdims=True) for end in (np.min, np.max))
    return bool(low <= lowest.item() and highest.item() <= high)


def _within(values: Array, integers: np.dtype[Any]) -> Any:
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
        raise ValueError(f"{name} holds a missing time, which int64 cannot hold; fill or drop it")
    message = f"{name} holds a time that int64 nanoseconds cannot hold (years 1678 to 2261 fit)"
    try:
        converted = times.astype(f"{times.dtype.kind}8[ns]")
    except OverflowError:
        raise ValueError(message) from None
    if converted.dtype != times.dtype and (converted.astype(times.dtype) != times).any():
        raise ValueError(message)
    return converted.view(np.int64)
