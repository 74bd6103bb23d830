"""Values that users give for each row: IDs, classes, groups and weights."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from easyloader.columns.arrays import ArrayColumn, Counting
from easyloader.columns.base import Array, Column
from easyloader.columns.objects import as_array
from easyloader.order.grid import Ints
from easyloader.tree import Tree


def is_name(given: Any) -> bool:
    """Whether an argument names a column, as opposed to listing values."""
    return isinstance(given, str | bytes) or not isinstance(given, Iterable)


def one_per_row(values: Any, length: int, what: str) -> Array:
    array = as_array(values)
    if array.ndim == 0 or len(array) != length:
        count = len(array) if array.ndim else "no"
        raise ValueError(f"{what} has {count} values for {length} rows")
    return array


def refuse_after_shuffle(is_shuffled: bool, what: str) -> None:
    if is_shuffled:
        raise ValueError(
            f"shuffle() has reordered this dataset, so {what} with a value for each row could mean "
            "the old order or the new; name a column instead, or leave the shuffling to the loader"
        )


def single_column(field: Tree, name: Any) -> Column:
    if not isinstance(field, Column):
        raise ValueError(f"{name!r} has several fields, where one value a row is needed")
    return field


def id_column(ids: Any, length: int, named: Callable[[Any], Column]) -> Column:
    """The ``ids`` argument as a column. ``named`` looks a column up by its name."""
    if ids is None:
        return Counting(range(length))
    if is_name(ids):
        return named(ids)
    if isinstance(ids, range) and len(ids) == length:
        return Counting(ids)
    array = one_per_row(ids, length, "ids")
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return ArrayColumn("ids", array.astype(native))


def codes_of(labels: Array) -> Ints:
    """A code for each label, from 0 in order of first appearance. Missing labels share one."""
    import pandas as pd  # Imported late, because it is slow to import.

    if labels.ndim > 1:
        columns = [codes_of(column) for column in labels.reshape(len(labels), -1).T]
        labels = np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
    if labels.dtype.kind in "OUST":
        # pandas compares text as C strings in UTF-8, so it confuses names that differ after a NUL
        # or that hold bytes of another encoding.
        items, numbers = labels.astype(object), dict[Any, int]()
        items[pd.isna(items)] = None
        codes = (numbers.setdefault(item, len(numbers)) for item in items.tolist())
        return np.fromiter(codes, np.int64, len(items))
    native = labels if labels.dtype.isnative else labels.astype(labels.dtype.newbyteorder("="))
    return np.asarray(pd.factorize(native, use_na_sentinel=False)[0])
