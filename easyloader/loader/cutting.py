"""Cutting blocks of rows into the batches that torch's default collation would give."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from easyloader.columns.base import Array, Block, Column, Kind, Spec
from easyloader.columns.casts import checked_cast
from easyloader.columns.memory import ALIGNMENT, aligned_empty
from easyloader.dataset.tensors import NUMPY_TYPES
from easyloader.order.grid import Ints, offsets_of
from easyloader.tree import Tree

#: From one field's block and a batch size to that field of each batch.
Cut: TypeAlias = Callable[[Block, int], Iterable[Any]]

_copies: Any = torch.split_copy  # Its stubs know only the form that fills given tensors.
#: With this many values a row, a copy for each costs less than one through a mask.
_LONG_ROW = 400
_TENSOR_TYPES = {*NUMPY_TYPES.values()}


class Padded(NamedTuple):
    """A batch of ragged rows, padded to the longest."""

    #: Of shape (batch, longest, ...).
    values: Any
    #: Each row's length or, where rows vary along later axes too, its whole shape.
    lengths: Any


def as_tensor(block: Block) -> torch.Tensor:
    if not isinstance(block, np.ndarray):  # Much quicker to ask than whether it is a tensor.
        return block
    # NumPy has two 64-bit types of each sign, and torch knows only one of the unsigned ones.
    return torch.from_numpy(block.view(np.uint64) if block.dtype.char == "Q" else block)


def slices(items: Any, size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, max(len(items), 1), size)]


def _split(block: Block, size: int) -> Sequence[torch.Tensor]:
    """Batches that autograd sees as unrelated, each aligned as torch would have allocated it."""
    tensor, whole = as_tensor(block), block.shape[0] <= size
    if tensor.dtype.is_floating_point or tensor.dtype.is_complex:
        step = 0 if whole else size * tensor.stride(0) * tensor.element_size()
        alignment = ALIGNMENT if tensor.is_cpu else 8 * ALIGNMENT
        if (tensor.data_ptr() | step) % alignment:
            return [tensor.clone()] if whole else _copies(tensor, size)
    return [tensor] if whole else tensor.unsafe_split(size)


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
        floats = np.fromiter((item.float().numpy() for item in items), object, len(items))
        plain = Spec(spec.kind, np.dtype(np.float32), spec.shape, spec.item_shape)
        values, lengths = _pad(floats.reshape(block.shape), plain, value)
        return torch.from_numpy(values).to(spec.dtype), lengths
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


def _sparse(block: Array, spec: Spec, as_numpy: bool) -> Any:
    if block.ndim > 1:
        return [_sparse(inner, spec, as_numpy) for inner in block]
    pairs = block.tolist()
    if as_numpy:
        return pairs
    indices = np.concatenate([pair[0] for pair in pairs]).astype(np.int64)
    rows = offsets_of([len(pair[0]) for pair in pairs])
    values = torch.cat([as_tensor(pair[1]) for pair in pairs])
    shape = (len(pairs), spec.item_shape[0] or 0)
    cells = np.repeat(np.arange(len(pairs)), np.diff(rows)) * shape[1] + indices
    if (np.diff(cells) <= 0).any():  # torch requires each row's indices to ascend.
        where = torch.from_numpy(np.stack(np.divmod(cells, shape[1])))
        return torch.sparse_coo_tensor(where, values, shape, check_invariants=False).to_sparse_csr()
    return torch.sparse_csr_tensor(
        as_tensor(rows), as_tensor(indices), values, shape, check_invariants=False
    )


def _arrays(block: Block, size: int) -> list[Array]:
    return slices(block.cpu().numpy() if isinstance(block, torch.Tensor) else block, size)


def _texts(sequence: type, block: Array, size: int) -> list[Any]:
    return slices(sequence(block.tolist()), size)


def _lists(convert: Callable[[Any], Any], spec: Spec, block: Array, size: int) -> list[Any]:
    flat = block.ndim == 1 and getattr(spec.dtype, "kind", "f") not in "OUS"
    return slices(list(map(convert, block.tolist())) if flat else _nested(block, convert), size)


def _padded(
    convert: Callable[[Any], Any], spec: Spec, value: Any, block: Array, size: int
) -> Iterator[Padded]:
    return (Padded(*map(convert, _pad(batch, spec, value))) for batch in slices(block, size))


def _field_cut(column: Column, as_numpy: bool, pad_value: Any, in_tuple: bool) -> Cut:
    spec, dtype = column.spec, column.spec.dtype
    numeric = isinstance(dtype, torch.dtype) or dtype.kind in "biufc"
    if spec.kind is Kind.OTHER or (spec.nests and not numeric and dtype.kind == "V"):
        raise ValueError(f"{column.name} cannot be batched; leave it out or give a collate_fn")
    if (
        numeric
        and dtype not in _TENSOR_TYPES
        and dtype not in NUMPY_TYPES
        and isinstance(dtype, torch.dtype) == as_numpy
    ):
        raise ValueError(
            f"{column.name} is {dtype}, which {'NumPy' if as_numpy else 'torch'} lacks; set dtype"
        )
    if spec.kind is Kind.NUMBERS:
        return _arrays if as_numpy else _split
    if spec.kind is Kind.TEXT:
        return slices if as_numpy else partial(_texts, tuple if in_tuple else list)
    if spec.kind is Kind.SPARSE:
        return lambda block, size: (_sparse(batch, spec, as_numpy) for batch in slices(block, size))
    convert = np.asarray if as_numpy else as_tensor
    if pad_value is None or not numeric:
        return partial(_lists, convert, spec)
    if isinstance(dtype, np.dtype):
        pad_value = checked_cast(np.array([pad_value]), dtype, f"pad_value for {column.name}")[0]
    return partial(_padded, convert, spec, pad_value)


def field_cuts(field: Tree, as_numpy: bool, pad_value: Any, in_tuple: bool = False) -> list[Cut]:
    """A cut for each field, in the order of ``leaves``. What no batch can hold is refused."""
    if isinstance(field, Column):
        return [_field_cut(field, as_numpy, pad_value, in_tuple)]
    nodes = field.values() if isinstance(field, dict) else field
    return [
        cut
        for node in nodes
        for cut in field_cuts(node, as_numpy, pad_value, isinstance(field, tuple))
    ]


def cut_ids(ids: Array, size: int, as_numpy: bool) -> Sequence[Any]:
    if as_numpy:
        return slices(ids, size)
    if ids.dtype in _TENSOR_TYPES:
        return _split(ids, size)
    return slices(list(ids) if ids.dtype.kind in "Mm" else ids.tolist(), size)
