"""From a batch's blocks to the fields that torch's default collation would give."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from easyloader.columns.base import Array, Block, Column, Kind, Spec, objects, raw
from easyloader.columns.casts import checked_cast
from easyloader.columns.memory import aligned_empty
from easyloader.columns.sparse import Csr
from easyloader.dataset.tensors import TORCH_TYPES, as_tensor
from easyloader.order.grid import Ints, offsets_of
from easyloader.tree import Tree

Convert: TypeAlias = Callable[[Block], Any]

#: With this many values a row, a copy for each costs less than one through a mask.
_LONG_ROW = 400


class Padded(NamedTuple):
    """A batch of ragged rows, padded to the longest."""

    #: Of shape (batch, longest, ...).
    values: Any
    #: Each row's length or, where rows vary along later axes too, its whole shape.
    lengths: Any


def _nested(item: Any, convert: Callable[[Any], Any]) -> Any:
    """Object arrays as lists, with the arrays of values inside them converted."""
    if isinstance(item, np.ndarray) and item.dtype.kind in "OUS":
        return [_nested(inner, convert) for inner in item.tolist()]
    if isinstance(item, list):
        return [_nested(inner, convert) for inner in item]
    return convert(item) if isinstance(item, np.ndarray) else item


def _fill_rows(values: Array, items: list[Array], lengths: Ints, value: Any) -> None:
    count, longest, *inner = values.shape
    end_to_end = values.reshape(count * longest, *inner)
    join = partial(np.concatenate, casting="unsafe")  # An empty row may have any type.
    if lengths.min() == longest:
        join(items, out=end_to_end)
    elif values.size >= _LONG_ROW * count:
        filler = np.full((longest - lengths.min(), *inner), value, values.dtype)
        parts = [part for item in items for part in (item, filler[: longest - len(item)])]
        join(parts, out=end_to_end)
    else:
        values[...] = value
        values[np.arange(longest) < lengths[:, None]] = join(items, dtype=values.dtype)


def _pad(block: Array, spec: Spec, value: Any) -> tuple[Block, Array]:
    items = block.ravel().tolist()
    if isinstance(spec.dtype, torch.dtype):
        # Padded as the integers that have the same bits.
        bits = raw(torch.tensor([value], dtype=spec.dtype))
        integers = objects(map(raw, items), block.shape)
        values, lengths = _pad(integers, replace(spec, dtype=bits.dtype), bits[0])
        return torch.from_numpy(values).view(spec.dtype), lengths
    if None in spec.item_shape[1:]:
        lengths = np.array([item.shape for item in items], np.int64).reshape(len(items), -1)
        values = aligned_empty((len(items), *lengths.max(axis=0, initial=0).tolist()), spec.dtype)
        for padded, item in zip(values, items, strict=True):
            padded[...] = value
            padded[tuple(map(slice, item.shape))] = item
    else:
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        inner = tuple(size or 0 for size in spec.item_shape[1:])
        values = aligned_empty((len(items), int(lengths.max(initial=0)), *inner), spec.dtype)
        if items:
            _fill_rows(values, items, lengths, value)
    values = values.reshape(*block.shape, *values.shape[1:])
    return values, lengths.reshape(*block.shape, *lengths.shape[1:])


def _sparse(spec: Spec, block: Block) -> Any:
    """A CSR tensor, from compressed rows, pairs of indices and values, or dense rows."""
    width = spec.item_shape[0] or 0
    if not isinstance(block, Csr):
        if block.dtype != object:
            return as_tensor(block).to_sparse_csr()
        if block.ndim > 1:
            return [_sparse(spec, inner) for inner in block]
        indices, values = zip(*block.tolist(), strict=True)
        is_array = isinstance(spec.dtype, np.dtype)
        joined = np.concatenate(values) if is_array else torch.cat(values).float().numpy()
        indptr = offsets_of(list(map(len, indices)))
        block = Csr(indptr, np.concatenate(indices, dtype=np.int64), joined).canonical(width)
        block.values = block.values if is_array else as_tensor(block.values).to(spec.dtype)
    arrays = map(as_tensor, (block.indptr, block.indices, block.values))
    return torch.sparse_csr_tensor(*arrays, (len(block), width), check_invariants=False)  # type: ignore[call-arg, arg-type]


def _as_array(block: Block) -> Array:
    return block.cpu().numpy() if isinstance(block, torch.Tensor) else block


def _as_sequence(kind: type, block: Array) -> Any:
    return kind(block.tolist())


def _lists(convert: Convert, spec: Spec, block: Array) -> list[Any]:
    flat = block.ndim == 1 and getattr(spec.dtype, "kind", "f") not in "OUS"
    return list(map(convert, block.tolist())) if flat else _nested(block, convert)


def _padded(convert: Convert, spec: Spec, value: Any, block: Array) -> Padded:
    return Padded(*map(convert, _pad(block, spec, value)))


def _is_numeric(spec: Spec) -> bool:
    return isinstance(spec.dtype, torch.dtype) or spec.dtype.kind in "biufc"


def require_batchable(column: Column, as_numpy: bool, pad_value: Any) -> None:
    spec, dtype = column.spec, column.spec.dtype
    if spec.kind is Kind.OTHER or (spec.nests and not _is_numeric(spec) and dtype.kind == "V"):
        raise ValueError(f"{column.name} cannot be batched; leave it out or give a collate_fn")
    is_shared = dtype in TORCH_TYPES or dtype in TORCH_TYPES.values()
    if _is_numeric(spec) and not is_shared and isinstance(dtype, torch.dtype) == as_numpy:
        lacking = "NumPy" if as_numpy else "torch"
        raise ValueError(f"{column.name} is {dtype}, which {lacking} lacks; set dtype")
    is_padded = spec.kind is Kind.RAGGED and pad_value is not None
    if is_padded and isinstance(dtype, np.dtype) and _is_numeric(spec):
        checked_cast(np.array([pad_value]), dtype, f"pad_value for {column.name}")


def _converter(spec: Spec, as_numpy: bool, pad_value: Any, in_tuple: bool) -> Convert:
    # torch's own function saves a call of Python for each field or ragged row, where it will do.
    is_plain = isinstance(spec.dtype, np.dtype) and spec.dtype != np.uint64
    to_tensor: Convert = torch.from_numpy if is_plain else as_tensor
    if spec.kind is Kind.NUMBERS:
        return _as_array if as_numpy else to_tensor
    if spec.kind is Kind.TEXT:
        return _as_array if as_numpy else partial(_as_sequence, tuple if in_tuple else list)
    if spec.kind in (Kind.SPARSE, Kind.CSR):
        return np.ndarray.tolist if as_numpy else partial(_sparse, spec)
    convert = np.asarray if as_numpy else to_tensor
    if pad_value is None or not _is_numeric(spec):
        return partial(_lists, convert, spec)
    if isinstance(spec.dtype, np.dtype):
        pad_value = checked_cast(np.array([pad_value]), spec.dtype, "pad_value")[0]
    return partial(_padded, convert, spec, pad_value)


def converters(
    specs: Tree, as_numpy: bool, pad_value: Any, in_tuple: bool = False
) -> list[Convert]:
    """A function for each field, in the order of ``leaves``."""
    if isinstance(specs, Spec):
        return [_converter(specs, as_numpy, pad_value, in_tuple)]
    nodes = specs.values() if isinstance(specs, dict) else specs
    in_tuple = isinstance(specs, tuple)
    return [one for node in nodes for one in converters(node, as_numpy, pad_value, in_tuple)]


def convert_ids(as_numpy: bool, ids: Array) -> Any:
    if as_numpy:
        return ids
    if ids.dtype in TORCH_TYPES:
        return as_tensor(ids)
    return list(ids) if ids.dtype.kind in "Mm" else ids.tolist()
