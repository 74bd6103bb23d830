"""A field's statistics over a dataset's rows, in bounded memory."""

from typing import Any, NamedTuple

import numpy as np

from easyloader.dataset.table import Table

_STEP_BYTES = 1 << 24


class Stats(NamedTuple):
    """Statistics of the values that are not NaN, in float64."""

    count: Any  # type: ignore[assignment]
    mean: Any
    std: Any
    min: Any
    max: Any


def stats(table: Table, field: Any, axis: int | tuple[int, ...] | None) -> Stats:
    fields: Any = table.fields
    column, order = fields if field is None else fields[field], table.order.sorted()
    step = max(1, _STEP_BYTES // column.row_bytes)
    count = mean = squares = np.float64(0)
    low = high = np.float64(np.nan)
    for start in range(0, len(order), step):
        values = column.take(order.between(start, min(start + step, len(order)))).astype(np.float64)
        added = np.count_nonzero(~np.isnan(values), axis, keepdims=True)
        own_mean = np.nansum(values, axis, keepdims=True) / np.maximum(added, 1)
        shift, share = own_mean - mean, added / np.maximum(count + added, 1)
        squares = squares + np.nansum((values - own_mean) ** 2, axis, keepdims=True)
        squares, mean = squares + shift**2 * count * share, mean + shift * share
        count = count + added
        low = np.fmin(low, np.fmin.reduce(values, axis, keepdims=True))
        high = np.fmax(high, np.fmax.reduce(values, axis, keepdims=True))
    found = count, mean, np.sqrt(squares / np.maximum(count, 1)), low, high
    return Stats(*(np.squeeze(one, axis) for one in found))
