"""Finding out what an array of Python objects holds."""

from decimal import Decimal
from numbers import Integral, Number
from typing import Any

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import OBJECT_BYTES, Array, Column, Kind, Spec, objects, whole
from easyloader.columns.casts import checked_cast
from easyloader.columns.converted import common_shape, ragged
from easyloader.errors import listing

#: About so many ragged rows are measured to estimate the size of one.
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
    advice = ", unless categories makes codes of it" if str in types else ""
    return ValueError(
        f"{name} holds {names}; it must be all numbers, all text or all arrays{advice}"
    )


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
        if min(items) >= 0 and max(items) < 2**64:
            return np.array(items, np.uint64)
        raise ValueError(f"{name} holds {max(items, key=abs)}, which no integer type can hold")
    inexact = np.complex128 if any(isinstance(item, complex) for item in items) else np.float64
    numbers = np.array([np.nan if item is None else item for item in items], inexact)
    for position in np.flatnonzero(np.abs(numbers) >= 2**53).tolist():
        item = items[position]
        if isinstance(item, Integral | Decimal) and int(item) != numbers[position].item():
            raise ValueError(f"{name} holds {item}, which {numbers.dtype} cannot hold")
    return numbers


def _exact_array(name: str, row: Any) -> Array:
    """A ragged row as an array. NumPy alone would round large integers and make text of numbers."""
    try:
        array = np.asarray(row)
        if array.dtype == object and array.size and np.ndim(array.flat[0]):
            return _exact_matrix(name, array)
    except ValueError as error:
        raise ValueError(f"a row of {name} is not a regular array: {error}") from None
    kind = array.dtype.kind
    was_guessed = isinstance(row, list | tuple) and (
        kind in "US"
        or (array.dtype in (np.float64, np.complex128) and (np.abs(array) >= 2**53).any())
    )
    if not array.size or not (was_guessed or kind == "O"):
        return array
    values = np.array(row, object)
    column = object_column(name, values.ravel())
    return whole(column).reshape(values.shape)


def _exact_matrix(name: str, lines: Array) -> Array:
    """One array from an array of arrays, which is how Arrow gives a matrix."""
    arrays = [_exact_array(name, line) for line in lines.ravel().tolist()]
    dtype = _value_type(name, arrays)
    if not dtype.hasobject:
        arrays = [checked_cast(array, dtype, name, exact=True) for array in arrays]
    return np.stack(arrays, dtype=dtype).reshape(*lines.shape, *arrays[0].shape)


def filled_or_first(arrays: list[Array]) -> list[Array]:
    """The arrays that are not empty, or else the first. ``[]`` says nothing of type or shape."""
    return [array for array in arrays if array.size] or arrays[:1]


def _value_type(name: str, arrays: list[Array]) -> np.dtype[Any]:
    """The type that can hold the values of all these arrays."""
    filled = filled_or_first(arrays)
    dtypes = {array.dtype for array in filled}
    if all(dtype.kind in "UO" for dtype in dtypes):
        return np.dtype(object)
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        raise _unusable(name, {dtype.type for dtype in dtypes})
    dtype = np.result_type(*dtypes)
    if dtype.kind == "f" and all(one.kind in "biu" for one in dtypes):  # Signed beside uint64.
        return np.dtype(np.uint64 if all(array.min() >= 0 for array in filled) else np.int64)
    return dtype


def _ragged(name: str, shape: tuple[int, ...], items: list[Any]) -> Column:
    arrays = [_exact_array(name, item) for item in items]
    dtype = _value_type(name, arrays)
    if not dtype.hasobject:
        arrays = [
            checked_cast(array, dtype, name, exact=True) if array.size else array
            for array in arrays
        ]
    inner = common_shape({array.shape[1:] for array in filled_or_first(arrays)}, name)
    if inner:
        nothing = np.empty((0, *(size or 0 for size in inner)), dtype)
        arrays = [array if array.size or array.ndim > 1 else nothing for array in arrays]
    sampled = arrays[:: max(1, len(arrays) // _SAMPLED)]
    item_bytes = OBJECT_BYTES + sum(array.size for array in sampled) * dtype.itemsize / len(sampled)
    held = ArrayColumn(name, objects(arrays, shape), row_bytes=item_bytes * len(arrays) / shape[0])
    return ragged(held, dtype, (None, *inner))
