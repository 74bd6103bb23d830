"""A dataset over arrays."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import torch

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Column, whole
from easyloader.columns.fields import presentable
from easyloader.columns.objects import as_array, object_column
from easyloader.columns.sparse import ScipyRows
from easyloader.dataset.base import Contents, DatasetOptions, EasyDataset
from easyloader.dataset.labels import id_column, single_column
from easyloader.dataset.tensors import tensor_column
from easyloader.errors import listing
from easyloader.signatures import forwards_to
from easyloader.tree import Tree, leaves


def _field(name: str, array: Any) -> Tree:
    if isinstance(array, Column):
        return presentable(array)
    if hasattr(array, "tocsr"):
        return ScipyRows(name, array)
    if isinstance(array, Mapping):
        return _fields(array)
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise ValueError(f"{name} has masked values; fill them first")
    if isinstance(array, list | tuple):
        return _from_list(name, array)
    if not hasattr(array, "__array__") and not isinstance(array, range):
        raise TypeError(f"{name} must be an array, not {type(array).__name__}")
    if not np.ndim(array):
        raise ValueError(f"{name} is a single value, with no rows")
    if isinstance(array, torch.Tensor):
        return tensor_column(name, array)
    array = np.asarray(array)
    return (
        object_column(name, array)
        if array.dtype == object
        else presentable(ArrayColumn(name, array))
    )


def _from_list(name: str, items: Any) -> Tree:
    """Nested lists of one shape are an array, as to NumPy; others are ragged."""
    field = _field(name, as_array(items))
    if (
        field.spec.nests
        and field.spec.dtype != object
        and len({np.shape(item) for item in items}) == 1
    ):
        return ArrayColumn(name, np.stack(list(whole(field))))
    return field


def _fields(arrays: Any) -> Tree:
    if hasattr(arrays, "tocsr"):  # One of SciPy's formats is a dict.
        return _field("the array", arrays)
    if isinstance(arrays, Mapping | list | tuple) and not arrays:
        raise ValueError("there must be at least one array")
    if isinstance(arrays, Mapping):
        return {key: _field(f"array {key!r}", array) for key, array in arrays.items()}
    if isinstance(arrays, list | tuple):
        return tuple(_field(f"array {number}", array) for number, array in enumerate(arrays))
    return _field("the array", arrays)


class ArrayDataset(EasyDataset):
    """Rows of arrays, which are left where they are.

    Args:
        arrays: One array, or a list, tuple or dict of them; samples have the same structure. An
            array is a NumPy array, memmap or view, a tensor, a SciPy sparse matrix, an object
            array of text or of ragged rows, or a :class:`Column`.
        ids: An ID for each row, or the key of the array that holds them. By default, the rows'
            positions.
        options: As for :class:`EasyDataset`.
    """

    @forwards_to(EasyDataset.__init__)
    def __init__(self, arrays: Any, ids: Any = None, **options: Unpack[DatasetOptions]) -> None:
        self._arrays = _fields(arrays)
        length = len(next(leaves(self._arrays)))
        super().__init__(Contents(self._arrays, id_column(ids, length, self._named)), **options)

    def _named(self, name: Any) -> Column:
        named = dict(enumerate(self._arrays)) if isinstance(self._arrays, tuple) else self._arrays
        if not isinstance(named, dict):
            return super()._named(name)
        if name not in named:
            raise ValueError(f"there is no array {name!r}; there are {listing(named)}")
        return single_column(named[name], name)
