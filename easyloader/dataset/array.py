"""A dataset over arrays."""

from collections.abc import Container, Mapping
from typing import Any, Unpack

import numpy as np
import torch

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Column, whole
from easyloader.columns.fields import presentable
from easyloader.columns.objects import as_array, object_column
from easyloader.columns.sparse import ScipyRows
from easyloader.dataset.arguments import combinations, lists_names, refuse_loader_options
from easyloader.dataset.base import Contents, DatasetOptions, EasyDataset, budget_in
from easyloader.dataset.categories import Categories
from easyloader.dataset.labels import id_column, is_name, single_column
from easyloader.dataset.on_disk import OnDisk, is_on_disk
from easyloader.dataset.per_field import named_fields, zip_fields
from easyloader.dataset.resources import closed_on_failure
from easyloader.dataset.tensors import tensor_column
from easyloader.errors import listing
from easyloader.signatures import forwards_to
from easyloader.tree import Tree, leaves


def _in_memory(name: str, array: Any) -> Tree:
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
    if array.dtype == object:
        return object_column(name, array)
    return presentable(ArrayColumn(name, array))


def _from_list(name: str, items: Any) -> Tree:
    """Nested lists become one array if they have one shape, as in NumPy, and else ragged rows."""
    field = _in_memory(name, as_array(items))
    if (
        field.spec.nests
        and field.spec.dtype != object
        and len({np.shape(item) for item in items}) == 1
    ):
        return ArrayColumn(name, np.stack(list(whole(field))))
    return field


def _field(name: str, array: Any, on_disk: OnDisk) -> Tree:
    if isinstance(array, Column):
        return presentable(array)
    if hasattr(array, "tocsr"):
        return ScipyRows(name, array)
    if isinstance(array, Mapping):
        return _fields(array, on_disk)
    return on_disk.field(name, array) if is_on_disk(array) else _in_memory(name, array)


def _labels_as_given(name: str, array: Any) -> Column | None:
    """An array of Python objects that ``categories`` names, unconverted; None for any other.

    The usual conversion would turn None into empty text, and refuse labels of mixed types.
    """
    if isinstance(array, Column | Mapping) or hasattr(array, "tocsr") or is_on_disk(array):
        return None
    labels = as_array(array)
    are_objects = labels.dtype == object and labels.size and not np.ndim(labels.flat[0])
    return ArrayColumn(name, labels) if are_objects else None


def _fields(arrays: Any, on_disk: OnDisk, labelled: Container[Any] = ()) -> Tree:
    """The arrays as columns. ``labelled`` has the keys of those that ``categories`` names."""

    def field(key: Any, name: str, array: Any) -> Tree:
        labels = _labels_as_given(name, array) if key in labelled else None
        return _field(name, array, on_disk) if labels is None else labels

    # SciPy's DOK matrix is a dict, but it is one array.
    if hasattr(arrays, "tocsr") or not isinstance(arrays, Mapping | list | tuple):
        return field(0, "the array", arrays)
    if not arrays:
        raise ValueError("there must be at least one array")
    named = arrays if isinstance(arrays, Mapping) else dict(enumerate(arrays))
    fields = {key: field(key, f"array {key!r}", array) for key, array in named.items()}
    return fields if isinstance(arrays, Mapping) else tuple(fields.values())


def _coded(fields: Tree, categories: Categories) -> Tree:
    keys = list(named_fields(fields))
    categories.require_known(keys)
    return zip_fields(lambda field, key: categories.apply(key, field), fields, keys, "categories")


class ArrayDataset(EasyDataset):
    """Rows of arrays, which are left where they are.

    Args:
        arrays: One array, or a list, tuple or dict of them; samples have the same structure. An
            array is a NumPy array, memmap or view, a tensor, a SciPy sparse matrix, an object
            array of text or of ragged rows, or a :class:`Column`. Any other array with ``shape``,
            ``dtype`` and slicing, such as Zarr's, h5py's or netCDF4's, is read by the chunk.
        ids: An ID for each row, or the key of the array that holds them. By default, the rows'
            positions.
        options: As for :class:`EasyDataset`.
    """

    @forwards_to(EasyDataset.__init__)
    def __init__(self, arrays: Any, ids: Any = None, **options: Unpack[DatasetOptions]) -> None:
        refuse_loader_options(self, options)
        categories = Categories(options.pop("categories", None))
        on_disk = OnDisk(budget_in(options))
        with closed_on_failure(on_disk):
            self._arrays = _fields(arrays, on_disk, categories.asked)
            fields = _coded(self._arrays, categories)
            ids = id_column(ids, len(next(leaves(fields))), self._named)
            contents = Contents(fields, ids, files=on_disk, categories=categories.labels)
            super().__init__(contents, **options)

    def _is_name(self, given: Any) -> bool:
        named = self._arrays if isinstance(self._arrays, dict) else {}
        return is_name(given) or lists_names(given, len(self), named.__contains__)

    def _named(self, name: Any) -> Column:
        if isinstance(name, list):
            return combinations([self._named(one) for one in name])
        if isinstance(self._arrays, Column):
            return super()._named(name)
        named = named_fields(self._arrays)
        if name not in named:
            raise ValueError(f"there is no array {name!r}; there are {listing(named)}")
        return single_column(named[name], name)
