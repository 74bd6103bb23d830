"""The ``dtype`` option: one type for every numeric field, or one for each."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Array, Column, Kind
from easyloader.columns.casts import checked_cast, lies_between
from easyloader.columns.composed import Stacked
from easyloader.columns.converted import cast, convert_values
from easyloader.columns.memory import aligned_empty
from easyloader.dataset.tensors import NUMPY_TYPES, TensorColumn, tensor_column
from easyloader.errors import listing
from easyloader.tree import Tree, map_tree


def with_dtypes(fields: Tree, dtype: Any) -> Tree:
    if dtype is None:
        return fields
    if isinstance(dtype, Mapping):
        if not isinstance(fields, dict):
            raise ValueError("dtype is a dict, but the fields are not named by one")
        if unknown := [key for key in dtype if key not in fields]:
            raise ValueError(
                f"dtype names {listing(unknown)}, but the fields are {listing(fields)}"
            )
        return {key: _named_cast(field, dtype.get(key)) for key, field in fields.items()}
    if isinstance(dtype, list | tuple):
        listed = list(fields.values()) if isinstance(fields, dict) else fields
        listed = [listed] if isinstance(listed, Column) else listed
        if len(dtype) != len(listed):
            raise ValueError(f"dtype lists {len(dtype)} types for {len(listed)} fields")
        casts = tuple(map(_named_cast, listed, dtype))
        if isinstance(fields, dict):
            return dict(zip(fields, casts, strict=True))
        return casts[0] if isinstance(fields, Column) else casts
    target = _numeric_type(dtype)
    return map_tree(lambda column: _cast(column, target) if _is_numeric(column) else column, fields)


def _named_cast(field: Tree, dtype: Any) -> Tree:
    if dtype is not None and isinstance(field, Column) and not _is_numeric(field):
        raise ValueError(f"{field.name} is {field.spec}, so it cannot be cast to {dtype}")
    return with_dtypes(field, dtype)


def _is_numeric(column: Column) -> bool:
    dtype = column.spec.dtype
    return column.spec.kind is Kind.NUMBERS or (column.spec.nests and dtype.kind in "biufc")


def _numeric_type(dtype: Any) -> np.dtype[Any] | torch.dtype:
    if isinstance(dtype, torch.dtype):
        if dtype in NUMPY_TYPES or dtype.is_floating_point:
            return NUMPY_TYPES.get(dtype, dtype)
    elif (parsed := np.dtype(dtype)).kind in "biufc":
        return np.dtype(parsed.newbyteorder("=").name)
    raise ValueError(f"dtype must be a numeric type, not {dtype!r}")


def _cast(column: Column, dtype: np.dtype[Any] | torch.dtype) -> Column:
    if isinstance(column, TensorColumn):
        return _cast_tensor(column, dtype)
    if isinstance(dtype, torch.dtype):
        if not np.can_cast(column.spec.dtype, np.float32):
            column = _cast(column, np.dtype(np.float32))
        return convert_values(column, partial(_narrow, dtype=dtype, name=column.name), dtype)
    if isinstance(column, Stacked):
        # Each part goes straight to the type, not by way of the others'.
        return Stacked(column.parts, dtype)
    return cast(column, dtype)


def _narrow(values: Array, dtype: torch.dtype, name: str) -> torch.Tensor:
    """Numbers that float32 holds, as a float type that only torch has."""
    limit = torch.finfo(dtype).max
    can_overflow = values.dtype.kind == "f" or 256**values.itemsize > limit
    if can_overflow and not lies_between(values, -limit, limit):
        floats = values.astype(np.float32, copy=False)
        if (overflowed := (np.abs(floats) > limit) & np.isfinite(floats)).any():
            raise ValueError(f"{name} holds {values[overflowed][0]}, which {dtype} cannot hold")
    out = aligned_empty(values.shape, np.dtype(f"i{dtype.itemsize}"))
    return torch.from_numpy(out).view(dtype).copy_(torch.from_numpy(values))


def _cast_tensor(column: TensorColumn, dtype: np.dtype[Any] | torch.dtype) -> Column:
    """Cast once, so that the tensor is still gathered where it lives."""
    tensor, name = column.tensor, column.name
    if dtype in (tensor.dtype, NUMPY_TYPES.get(tensor.dtype, tensor.dtype)):
        return column
    values = (tensor if tensor.dtype in NUMPY_TYPES else tensor.float()).cpu().numpy()
    if isinstance(dtype, torch.dtype):
        result = _narrow(checked_cast(values, np.dtype(np.float32), name), dtype, name)
    else:
        result = torch.from_numpy(checked_cast(values, dtype, name))
    return tensor_column(name, result.to(tensor.device))
