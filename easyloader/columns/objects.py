"""Finding out what an array of Python objects holds."""

from decimal import Decimal
from numbers import Integral, Number
from typing import Any

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import OBJECT_BYTES, Array, Column, Kind, Spec, objects
from easyloader.columns.casts import checked_cast
from easyloader.columns.converted import common_shape, ragged
from easyloader.errors import listing

_SAMPLED = 256


def as_array(values: Any) -> Array:
    """Values given one per row, as an array that changes none of them."""
    if hasattr(values, "detach"):
        return np.asarray(values.detach().cpu())
    if (
        not isinstance(getattr(values, "dtype", np.dtype(bool)), np.dtype)
        and hasattr(values, "isna")
        and values.isna().any()
    ):
        return np.asarray(values.astype(object))  # pandas would round nullable integers to floats.
    if hasattr(values, "__array__") or isinstance(values, range):
        return np.asarray(values)
    items = list(values)
    types = set(map(type, items))
    if all(issubclass(kind, Integral) for kind in types):
        array = np.array(items)
        if array.dtype.kind in "biu":
            return array
    elif len(types) == 1 and issubclass(types.pop(), float | complex | np.number | np.bool_):
        return np.array(items)
    return objects(items, (len(items),))


def object_column(name: str, array: Array) -> Column:
    """Text, numbers or ragged rows, whichever an object array holds. None and NaN are missing."""
    items = array.ravel().tolist()
    types = set(map(type, items))
    if any(issubclass(kind, str | bytes) for kind in types) or not items:
        return _text(name, array, items, types)
    if all(issubclass(kind, Number | np.bool_ | type(None)) for kind in types):
        return ArrayColumn(name, _numbers(name, items).reshape(array.shape))
    if all(issubclass(kind, list | tuple) or _is_array_type(kind) for kind in types):
        return _ragged(name, array.shape, items)
    raise _unusable(name, types)


def _is_array_type(kind: type) -> bool:
    return hasattr(kind, "__array__") and not issubclass(kind, np.generic)


def _unusable(name: str, types: set[type]) -> ValueError:
    names = listing(sorted(kind.__name__ for kind in types))
    return ValueError(f"{name} holds {names}; it must be all numbers, all text or all arrays")


def _text(name: str, array: Array, items: list[Any], types: set[type]) -> Column:
    text = bytes if bytes in types else str
    if not all(issubclass(kind, text) for kind in types):
        items = [text() if _is_missing(item) else item for item in items]
        if not all(isinstance(item, text) for item in items):
            raise _unusable(name, types)
        array = objects(items, array.shape)
    return ArrayColumn(name, array, Spec(Kind.TEXT, array.dtype, array.shape[1:]))


def _is_missing(item: Any) -> bool:
    return item is None or (isinstance(item, float) and item != item)


def _numbers(name: str, items: list[Any]) -> Array:
    array = as_array(items)
    if array.dtype != object:
        return array
    if all(isinstance(item, Integral) for item in items):
        raise ValueError(f"{name} holds {max(items, key=abs)}, which no integer type can hold")
    inexact = np.complex128 if any(isinstance(item, complex) for item in items) else np.float64
    numbers = np.array([np.nan if item is None else item for item in items], inexact)
    for position in np.flatnonzero(np.abs(numbers) >= 2**53).tolist():
        item = items[position]
        if isinstance(item, Integral | Decimal) and int(item) != numbers[position].item():
            raise ValueError(f"{name} holds {item}, which {numbers.dtype} cannot hold")
    return numbers


def _ragged(name: str, shape: tuple[int, ...], items: list[Any]) -> Column:
    try:
        arrays = [np.asarray(item) for item in items]
    except ValueError as error:
        raise ValueError(f"a row of {name} is not a regular array: {error}") from None
    filled = [array for array in arrays if array.size] or arrays[:1]  # [] has no type of its own.
    dtypes = {array.dtype for array in filled}
    if all(dtype.kind in "UO" for dtype in dtypes):
        dtype = np.dtype(object)
    elif all(dtype.kind in "biufc" for dtype in dtypes):
        dtype = np.result_type(*dtypes)
    else:
        raise _unusable(name, {dtype.type for dtype in dtypes})
    if len(dtypes) > 1 and not dtype.hasobject:
        arrays = [checked_cast(array, dtype, name, exact=True) for array in arrays]
    inner = common_shape({array.shape[1:] for array in filled}, name)
    if inner:
        nothing = np.empty((0, *(size or 0 for size in inner)), dtype)
        arrays = [array if array.size or array.ndim > 1 else nothing for array in arrays]
    sampled = arrays[:: max(1, len(arrays) // _SAMPLED)]
    item_bytes = OBJECT_BYTES + sum(array.size for array in sampled) * dtype.itemsize / len(sampled)
    held = ArrayColumn(name, objects(arrays, shape), row_bytes=item_bytes * len(arrays) / shape[0])
    return ragged(held, dtype, (None, *inner))
