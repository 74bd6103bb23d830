"""From blocks of rows to what torch's default collation would give."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import default_collate, default_convert

from easyloader.columns.base import Array, Block, Column, Form, Kind
from easyloader.columns.casts import checked_cast
from easyloader.columns.gather import ALIGNMENT
from easyloader.dataset.table import Samples, Table
from easyloader.dataset.tensors import NUMPY_TYPES
from easyloader.order.grid import Ints, offsets_of
from easyloader.tree import Tree, leaves, zip_tree

_TENSOR_TYPES = {*NUMPY_TYPES.values()}


class Padded(NamedTuple):
    """A batch of ragged rows, padded to the longest."""

    #: Of shape (batch, longest, ...).
    values: Any
    #: Each row's length or, where rows vary along later axes too, its whole shape.
    lengths: Any


def as_tensor(block: Block) -> torch.Tensor:
    if isinstance(block, torch.Tensor):
        return block
    # NumPy has two 64-bit types of each sign, and torch knows only one of the unsigned ones.
    return torch.from_numpy(block.view(np.uint64) if block.dtype.char == "Q" else block)


def _slices(items: Any, size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, max(len(items), 1), size)]


def _split(tensor: torch.Tensor, size: int) -> Sequence[torch.Tensor]:
    """Batches that autograd sees as unrelated, each aligned as torch would have allocated it."""
    whole = len(tensor) <= size
    if tensor.is_floating_point() or tensor.is_complex():
        step = 0 if whole else size * tensor.stride(0) * tensor.element_size()
        alignment = ALIGNMENT if tensor.is_cpu else 8 * ALIGNMENT
        if (tensor.data_ptr() | step) % alignment:
            return [tensor.clone()] if whole else torch.split_copy(tensor, size)
    return [tensor] if whole else tensor.unsafe_split(size)


def _nested(item: Any, convert: Callable[[Any], Any]) -> Any:
    """Object arrays as lists, with the arrays of values inside them converted."""
    if isinstance(item, np.ndarray) and item.dtype.kind in "OUS":
        return [_nested(inner, convert) for inner in item.tolist()]
    if isinstance(item, list):
        return [_nested(inner, convert) for inner in item]
    return convert(item) if isinstance(item, np.ndarray) else item


def _pad(block: Array, form: Form, value: Any) -> tuple[Block, Array]:
    items = block.ravel().tolist()
    if isinstance(form.dtype, torch.dtype):
        floats = np.fromiter((item.float().numpy() for item in items), object, len(items))
        plain = Form(form.kind, np.dtype(np.float32), form.shape, form.item_shape)
        values, lengths = _pad(floats.reshape(block.shape), plain, value)
        return torch.from_numpy(values).to(form.dtype), lengths
    if None in form.item_shape[1:]:
        lengths = np.array([item.shape for item in items], np.int64).reshape(len(items), -1)
        values = np.full((len(items), *lengths.max(axis=0, initial=0)), value, form.dtype)
        for padded, item in zip(values, items, strict=True):
            padded[tuple(map(slice, item.shape))] = item
    else:
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        longest, inner = (
            int(lengths.max(initial=0)),
            tuple(size or 0 for size in form.item_shape[1:]),
        )
        values = np.full((len(items), longest, *inner), value, form.dtype)
        if items:
            values[np.arange(longest) < lengths[:, None]] = np.concatenate(items)
    return values.reshape(*block.shape, *values.shape[1:]), lengths.reshape(
        *block.shape, *lengths.shape[1:]
    )


def _sparse(block: Array, form: Form, as_numpy: bool) -> Any:
    if block.ndim > 1:
        return [_sparse(inner, form, as_numpy) for inner in block]
    pairs = block.tolist()
    if as_numpy:
        return pairs
    indices = np.concatenate([pair[0] for pair in pairs]).astype(np.int64)
    rows = offsets_of([len(pair[0]) for pair in pairs])
    values = torch.cat([as_tensor(pair[1]) for pair in pairs])
    shape = (len(pairs), form.item_shape[0] or 0)
    cells = np.repeat(np.arange(len(pairs)), np.diff(rows)) * shape[1] + indices
    if (np.diff(cells) <= 0).any():  # torch requires each row's indices to ascend.
        where = torch.from_numpy(np.stack(np.divmod(cells, shape[1])))
        return torch.sparse_coo_tensor(where, values, shape, check_invariants=False).to_sparse_csr()
    return torch.sparse_csr_tensor(
        as_tensor(rows), as_tensor(indices), values, shape, check_invariants=False
    )


@dataclass(frozen=True)
class Collation:
    """Everything between rows and a batch. It is also a ``collate_fn``, which frameworks keep."""

    collate_fn: Callable[[Any], Any] | None = None
    transform: Callable[[Any], Any] | None = None
    pad_value: Any = None
    output: Literal["torch", "numpy"] = "torch"
    return_ids: bool = False
    batched: bool = True
    #: Whether samples come unaltered from the blocks that they carry.
    trusts_blocks: bool = False

    def wants_samples(self, table: Table) -> bool:
        return self.collate_fn is not None or table.process is not None

    def runs_user_code(self, table: Table) -> bool:
        return self.wants_samples(table) or self.transform is not None

    def check(self, table: Table) -> None:
        """Refuse fields that no batch can hold."""
        if self.pad_value is not None and (table.fields is None or self.wants_samples(table)):
            raise ValueError(
                "pad_value needs a dataset that is sliced, with no collate_fn or sample_processor"
            )
        if table.fields is None or self.wants_samples(table):
            return
        for column in leaves(table.fields):
            form = column.form
            if isinstance(form.dtype, torch.dtype):
                if self.output == "numpy" and form.dtype not in NUMPY_TYPES:
                    raise ValueError(f"{column.name} is {form.dtype}, which NumPy lacks")
            elif form.kind is Kind.OTHER or (form.nests and form.dtype.kind == "V"):
                raise ValueError(
                    f"{column.name} cannot be batched; leave it out or give a collate_fn"
                )
            elif form.dtype.kind in "biufc":
                if self.output == "torch" and form.dtype not in _TENSOR_TYPES:
                    raise ValueError(f"{column.name} is {form.dtype}, which torch lacks; set dtype")
                if form.kind is Kind.RAGGED and self.pad_value is not None:
                    checked_cast(
                        np.array([self.pad_value]), form.dtype, f"pad_value for {column.name}"
                    )

    def cut(self, table: Table, blocks: Tree, size: int) -> Iterator[Any]:
        """Blocks as batches of ``size`` rows, or as lists of samples for ``finish`` to collate."""
        if self.wants_samples(table):
            return iter(_slices(table.samples(blocks), size))
        return zip_tree(self._cut_tree(table.fields, blocks, size, in_tuple=False), lists=True)

    def _cut_tree(self, field: Tree, blocks: Tree, size: int, in_tuple: bool) -> Tree:
        if type(field) is tuple:
            return tuple(
                [self._cut_tree(*pair, size, True) for pair in zip(field, blocks, strict=True)]
            )
        if type(field) is dict:
            return {
                key: self._cut_tree(inner, blocks[key], size, False) for key, inner in field.items()
            }
        return iter(self._cut_field(field, blocks, size, in_tuple))

    def _cut_field(self, column: Column, block: Block, size: int, in_tuple: bool) -> Any:
        form, as_numpy = column.form, self.output == "numpy"
        if form.kind is Kind.NUMBERS:
            if not as_numpy:
                return _split(as_tensor(block), size)
            return _slices(block.cpu().numpy() if isinstance(block, torch.Tensor) else block, size)
        if form.kind is Kind.TEXT:
            if as_numpy:
                return _slices(block, size)
            return _slices(tuple(block.tolist()) if in_tuple else block.tolist(), size)
        if form.kind is Kind.SPARSE:
            return (_sparse(batch, form, as_numpy) for batch in _slices(block, size))
        convert = np.asarray if as_numpy else as_tensor
        if form.dtype == np.dtype(object):
            return _slices(_nested(block, convert), size)
        if self.pad_value is not None:
            padded = (_pad(batch, form, self.pad_value) for batch in _slices(block, size))
            return (Padded(convert(values), convert(lengths)) for values, lengths in padded)
        return _slices(
            list(map(convert, block.tolist())) if block.ndim == 1 else _nested(block, convert), size
        )

    def cut_ids(self, ids: Array, size: int) -> Sequence[Any]:
        if self.output == "numpy":
            return _slices(ids, size)
        if ids.dtype in _TENSOR_TYPES:
            return _split(as_tensor(ids), size)
        return _slices(list(ids) if ids.dtype.kind in "Mm" else ids.tolist(), size)

    def ids_of(self, table: Table, rows: Ints) -> Any:
        return self.cut_ids(table.ids.take(rows), max(len(rows), 1))[0]

    def collate(self, samples: Any) -> Any:
        """A list of samples as a batch, as torch would make it, and then transformed."""
        batch = (self.collate_fn or (default_collate if self.batched else default_convert))(samples)
        if self.output == "numpy":
            batch = tree_map_only(torch.Tensor, lambda tensor: tensor.numpy(force=True), batch)
        return batch if self.transform is None else self.transform(batch)

    def finish(self, table: Table, cut: Any) -> Any:
        """Run the user's code on one of the things that ``cut`` gave."""
        if self.wants_samples(table):
            return self.collate(table.processed(cut))
        return cut if self.transform is None else self.transform(cut)

    def whole(self, table: Table, blocks: Tree, size: int) -> Any:
        return self.finish(table, next(self.cut(table, blocks, max(size, 1))))

    def __call__(self, samples: Any) -> Any:
        if not (self.trusts_blocks and isinstance(samples, Samples)):
            if self.return_ids or self.pad_value is not None:
                raise TypeError(
                    "under another library's loader, return_ids and pad_value need an EasyDataset "
                    "or a Subset of one"
                )
            return self.collate(samples)
        table = samples.table
        if self.wants_samples(table):
            batch = self.collate(list(samples))
        else:
            batch = self.whole(table, samples.blocks, len(samples))
        return (batch, self.ids_of(table, samples.rows)) if self.return_ids else batch
