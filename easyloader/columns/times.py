"""Times and durations as numbers of nanoseconds."""

from functools import partial
from typing import Any

import numpy as np

from easyloader.columns.base import Array, Column, Spec
from easyloader.columns.casts import checked_cast, nanoseconds
from easyloader.columns.composed import Concatenated
from easyloader.columns.converted import Elementwise, convert_values


def _numbers(name: str, dtype: np.dtype[Any], times: Array) -> Array:
    if dtype.kind == "i":
        return nanoseconds(times, name)
    present = ~np.isnat(times)
    floats = np.full(times.shape, np.nan, dtype)
    floats[present] = checked_cast(nanoseconds(times[present], name), dtype, name)
    return floats


def as_nanoseconds(times: Column, dtype: Any = np.int64) -> Column:
    """A column of NumPy's times as int64, which refuses a missing one, or as floats with NaN."""
    dtype = np.dtype(dtype)
    convert = partial(_numbers, times.name, dtype)
    if times.spec.nests:
        return convert_values(times, convert, dtype)
    return Elementwise(times, convert, Spec.plain(dtype, times.spec.shape))


def with_missing_times(column: Column, floats: np.dtype[Any]) -> Column:
    """A column that ``as_nanoseconds`` made, now as floats. Any other is left as it is."""
    if isinstance(column, Concatenated):
        parts = [with_missing_times(part, floats) for part in column.parts]
        are_times = all(new is not old for new, old in zip(parts, column.parts, strict=True))
        return Concatenated(parts) if are_times else column
    stored = column.parts[0].spec.dtype if isinstance(column, Elementwise) else None
    if isinstance(stored, np.dtype) and stored.kind in "Mm":
        return as_nanoseconds(column.parts[0], floats)
    return column
