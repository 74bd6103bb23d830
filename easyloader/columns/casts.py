"""Changes of type that never change a value silently."""

from typing import Any

import numpy as np

from easyloader.columns.base import Array
from easyloader.columns.memory import aligned_copy


def checked_cast(values: Array, dtype: np.dtype[Any], name: str, *, exact: bool = False) -> Array:
    """The values as another numeric type, the same array if they have it already.

    Rounding to a float is allowed unless ``exact``. Any other change is a ``ValueError``.
    """
    if _always_holds(values.dtype, dtype, exact):
        return values if values.dtype == dtype else aligned_copy(values, dtype)
    real = values.real if dtype.kind != "c" else values
    with np.errstate(all="ignore"):
        cast = aligned_copy(real, dtype)
        changed = _changed(real, cast, exact)
    if values.dtype.kind == "c" and dtype.kind != "c":
        changed = changed | (values.imag != 0)
    if changed.any():
        value = values[changed].flat[0].item()
        raise ValueError(f"{name} holds {value!r}, which {dtype} cannot hold")
    return cast


def _always_holds(source: np.dtype[Any], target: np.dtype[Any], exact: bool) -> bool:
    if source.kind in "iu" and target.kind in "fc":
        limits = np.finfo(target)
        return source.itemsize * 8 <= (limits.nmant + 1 if exact else limits.maxexp - 1)
    return bool(np.can_cast(source, target))


def _changed(values: Array, cast: Array, exact: bool) -> Any:
    if cast.dtype.kind in "iu":
        return ~_within(values, cast.dtype) | (cast.astype(values.dtype) != values)
    if cast.dtype.kind == "b":
        return cast != values
    if not exact:
        if values.dtype.kind != "c" and _well_within(values, np.finfo(cast.dtype).max):
            return np.False_
        return np.isinf(cast) & ~np.isinf(values)
    if values.dtype.kind in "iu":
        return ~_within(cast.real, values.dtype) | (cast.real.astype(values.dtype) != values)
    return (cast != values) & ~np.isnan(values)


def _well_within(values: Array, limit: Any) -> bool:
    """Quicker than a search for infinities among narrow floats. NaN fails it."""
    lowest, highest = float(values.min(initial=0)), float(values.max(initial=0))
    return -float(limit) <= lowest and highest <= float(limit)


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
