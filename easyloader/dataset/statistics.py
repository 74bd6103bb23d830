"""A field's statistics over a dataset's rows, in bounded memory.

The rows are read in source order, some at a time. Each block's moments are merged into the running
ones by Chan's formula, which stays exact where the mean is far larger than the spread.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from easyloader.columns.base import Array, Column, Kind
from easyloader.columns.times import with_missing_times
from easyloader.dataset.per_field import named_fields
from easyloader.dataset.table import Table
from easyloader.errors import listing

#: The size of a block as float64. The work on it takes about three times as much.
_STEP_BYTES = 1 << 23
_FLOAT64 = np.dtype(np.float64)


class Stats(NamedTuple):
    """Statistics of the values that are not NaN, in float64. ``std`` divides by ``count``."""

    count: Any
    mean: Any
    std: Any
    min: Any
    max: Any


class _Moments:
    """Running statistics over some axes. ``_squares`` sums the squared distances from the mean."""

    def __init__(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> None:
        self._axes = axes
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        self._count, self._mean, self._squares = np.zeros((3, *kept))
        self._low, self._high = np.full((2, *kept), np.nan)

    def add(self, values: Array) -> None:
        """Take in a block of float64, which is overwritten."""
        over: dict[str, Any] = {"axis": self._axes, "keepdims": True}
        self._low = np.fmin(self._low, np.fmin.reduce(values, initial=np.nan, **over))
        self._high = np.fmax(self._high, np.fmax.reduce(values, initial=np.nan, **over))
        missing = np.isnan(values)
        added = np.count_nonzero(~missing, **over)
        values[missing] = 0
        mean = values.sum(**over) / np.maximum(added, 1)
        values -= mean
        values[missing] = 0
        share = added / np.maximum(self._count + added, 1)
        self._squares += np.square(values, out=values).sum(**over)
        self._squares += self._count * share * (mean - self._mean) ** 2
        # Stepping towards the block's mean keeps a constant exact, which a weighted sum would not.
        # From an infinite mean that step would be NaN, so the two means are added instead.
        is_infinite = np.isinf(self._mean)
        self._mean += np.where(is_infinite, mean, (mean - self._mean) * share)
        self._count += added

    def stats(self) -> Stats:
        mean = np.where(self._count > 0, self._mean, np.nan)
        found = self._count, mean, np.sqrt(self._squares / self._count), self._low, self._high
        return Stats(*(one.squeeze(self._axes)[()] for one in found))


def _column_of(fields: Any, field: Any) -> Column:
    """The field with this key or position, with missing times as NaN."""
    named = named_fields(fields)
    if field is None and len(named) > 1:
        raise ValueError(f"stats needs to be told one of the fields: {listing(named)}")
    if field is None or field in named:
        column = next(iter(named.values())) if field is None else named[field]
    elif isinstance(field, int | np.integer) and -len(named) <= field < len(named):
        column = list(named.values())[field]
    else:
        raise ValueError(f"there is no field {field!r}; there are {listing(named)}")
    if not isinstance(column, Column):
        raise ValueError(f"field {field!r} has several fields of its own, and stats takes one")
    spec = column.spec
    is_real = (
        not spec.dtype.is_complex
        if isinstance(spec.dtype, torch.dtype)
        else spec.dtype.kind in "biuf"
    )
    if not is_real or spec.kind not in (Kind.NUMBERS, Kind.RAGGED):
        raise ValueError(f"stats needs real numbers, but {column.name} is {spec}")
    return with_missing_times(column, _FLOAT64)


def _axes(axis: Any, shape: tuple[int | None, ...], name: str) -> tuple[int, ...]:
    """``axis`` counted from 0. It must include each axis that has no fixed length in ``shape``."""
    listed = range(len(shape)) if axis is None else np.ravel(axis).tolist()
    if not all(isinstance(one, int) and -len(shape) <= one < len(shape) for one in listed):
        raise ValueError(
            f"axis is {axis!r}, but the rows of {name} together have {len(shape)} axes"
        )
    axes = tuple(sorted({one % len(shape) for one in listed}))
    needed = tuple(place for place, size in enumerate(shape) if size is None)
    if not set(needed) <= set(axes):
        raise ValueError(
            f"axis is {axis!r}, but it must include {needed}: the rows of {name}, and any axis "
            "along which they differ"
        )
    return axes


def _blocks(table: Table, column: Column) -> Iterator[Array]:
    """The table's rows of a column as float64, a few at a time, or singly if they are ragged."""
    order, spec = table.order.sorted(), column.spec
    step = max(1, _STEP_BYTES // max(column.row_bytes, 8 * math.prod(spec.shape)))
    for start in range(0, len(order), step):
        block = column.take(order.between(start, min(start + step, len(order))))
        for values in [row[None] for row in block] if spec.nests else [block]:
            if isinstance(values, torch.Tensor):
                values = values.cpu().double().numpy()
            yield values.astype(_FLOAT64, copy=False)


def stats(table: Table, field: Any, axis: int | tuple[int, ...] | None) -> Stats:
    column = _column_of(table.fields, field)
    if column.spec.nests and column.spec.shape:
        raise ValueError(f"each row of {column.name} holds several ragged arrays; stats takes one")
    shape = (None, *column.spec.shape, *column.spec.item_shape)
    moments = _Moments(
        tuple(1 if size is None else size for size in shape), _axes(axis, shape, column.name)
    )
    with np.errstate(invalid="ignore", over="ignore"):  # NaN is the answer, as it is NumPy's.
        for values in _blocks(table, column):
            moments.add(values)
        return moments.stats()
