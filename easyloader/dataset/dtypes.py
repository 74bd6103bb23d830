"""The ``dtype`` option: one type for every numeric field, or one for each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Column, Kind
from easyloader.columns.casts import checked_cast
from easyloader.columns.composed import Channels, Stacked
from easyloader.columns.converted import cast
from easyloader.columns.times import with_missing_times
from easyloader.dataset.per_field import zip_fields
from easyloader.dataset.tensors import NUMPY_TYPES, TensorColumn, as_tensor, tensor_column
from easyloader.tree import Tree, map_tree


def with_dtypes(fields: Tree, dtype: Any) -> Tree:
    """The fields, cast as asked. One type for them all skips those that are not numbers."""
    if dtype is None:
        return fields
    if isinstance(dtype, Mapping | list | tuple):
        return zip_fields(_named_cast, fields, dtype, "dtype")
    target = _numeric_type(dtype)
    return map_tree(lambda column: _cast(column, target) if _is_numeric(column) else column, fields)


def _named_cast(field: Tree, dtype: Any) -> Tree:
    """A field that the user gave a type of its own, and that must therefore be numeric."""
    if dtype is not None and isinstance(field, Column) and not _is_numeric(field):
        advice = "; categories turns text into codes" if field.spec.kind is Kind.TEXT else ""
        raise ValueError(f"{field.name} is {field.spec}, so it cannot be cast to {dtype}{advice}")
    return with_dtypes(field, dtype)


def _is_numeric(column: Column) -> bool:
    dtype = column.spec.dtype
    return column.spec.kind is Kind.NUMBERS or (column.spec.nests and dtype.kind in "biufc")


def _numeric_type(dtype: Any) -> np.dtype[Any] | torch.dtype:
    """The type in NumPy's terms and in native byte order, unless only torch has it."""
    if isinstance(dtype, torch.dtype):
        if dtype in NUMPY_TYPES or dtype.is_floating_point:
            return NUMPY_TYPES.get(dtype, dtype)
    elif (parsed := np.dtype(dtype)).kind in "biufc":
        return np.dtype(parsed.newbyteorder("=").name)
    raise ValueError(f"dtype must be a numeric type, not {dtype!r}")


def _cast(column: Column, dtype: np.dtype[Any] | torch.dtype) -> Column:
    if isinstance(column, TensorColumn) and isinstance(column.spec.dtype, torch.dtype):
        return _cast_tensor(column, dtype)
    nearest = dtype if isinstance(dtype, np.dtype) else np.dtype(np.float32)

    def with_gaps(part: Column) -> Column:
        return with_missing_times(part, nearest) if nearest.kind == "f" else part

    if isinstance(column, Stacked | Channels):
        # Cast each part directly, since promoting them to a common type first could round them.
        column = type(column)(list(map(with_gaps, column.parts)), nearest)
    return cast(with_gaps(column), dtype)


def _cast_tensor(column: TensorColumn, dtype: np.dtype[Any] | torch.dtype) -> Column:
    """A tensor that NumPy cannot read is cast once, so that it is still gathered where it lives."""
    tensor, name = column.tensor, column.name
    if dtype in (tensor.dtype, NUMPY_TYPES.get(tensor.dtype, tensor.dtype)):
        return column
    values = (tensor if tensor.dtype in NUMPY_TYPES else tensor.float()).cpu().numpy()
    return tensor_column(name, as_tensor(checked_cast(values, dtype, name)).to(tensor.device))
