"""Seeing through torch's dataset classes to the columns underneath."""

import weakref
from array import array
from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, IterableDataset, StackDataset, Subset, TensorDataset

from easyloader.columns.arrays import Counting
from easyloader.columns.base import Column
from easyloader.columns.composed import Lookup, Ordered, concatenated
from easyloader.dataset.base import EasyDataset
from easyloader.dataset.indexing import positions_of
from easyloader.dataset.table import Table
from easyloader.dataset.tensors import TensorColumn, tensor_column
from easyloader.order.grid import Grid, Ints, offsets_of
from easyloader.order.orders import Listed, Order, Whole
from easyloader.tree import Tree, map_tree

_READING_METHODS = ("__getitem__", "__getitems__", "__len__")
_converted: weakref.WeakKeyDictionary[Any, tuple[int, list[int], Ints]] = (
    weakref.WeakKeyDictionary()
)


def table_of(dataset: Any, *, keep_tensors: bool = False) -> Table | None:
    """The dataset's rows as they are now; None if they have no positions.

    With ``keep_tensors``, what is taken from a tensor stays a tensor, as the user's code expects.
    """
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        return None
    table = None
    if isinstance(dataset, EasyDataset) and len(dataset) == len(dataset._table.order):
        table = dataset._table if _reads_as(dataset, EasyDataset) else dataset._table.unsliced()
    elif _reads_as(dataset, TensorDataset):
        table = _of_tensors(dataset.tensors, keep_tensors)  # type: ignore[attr-defined]
    elif _reads_as(dataset, Subset):
        table = _of_subset(dataset, keep_tensors)
    elif _reads_as(dataset, ConcatDataset):
        table = _of_concatenation(dataset, keep_tensors)
    elif _reads_as(dataset, StackDataset):
        table = _of_stack(dataset, keep_tensors)
    return table or _plain(None, len(dataset))


def _reads_as(dataset: Any, base: type) -> bool:
    return isinstance(dataset, base) and all(
        getattr(type(dataset), name, None) is getattr(base, name, None)
        and name not in vars(dataset)
        for name in _READING_METHODS
    )


def _plain(fields: Tree | None, length: int) -> Table:
    return Table(fields, Counting(range(length)), Whole(length), Grid.regular(length, 1))


def _of_tensors(tensors: Sequence[Any], keep_tensors: bool) -> Table | None:
    if not tensors or not all(map(_is_ordinary, tensors)):
        return None
    length = len(tensors[0])
    if any(len(tensor) != length for tensor in tensors):
        return None
    column = TensorColumn if keep_tensors else tensor_column
    fields = tuple(column(f"tensor {number}", tensor) for number, tensor in enumerate(tensors))
    watched = tuple(tensor for tensor in tensors if not tensor.is_inference())
    return replace(_plain(fields, length), watched=watched)


def _is_ordinary(tensor: Any) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)
    )


def as_positions(indices: Any, length: int) -> Ints:
    """Positions from a list of them, which may be long."""
    listed = np.frombuffer(array("q", indices), np.int64) if isinstance(indices, list) else indices
    return positions_of(listed, length)


def _subset_positions(subset: Any, length: int) -> Ints:
    """Comparing a long list with a copy is ten times faster than converting it again."""
    indices = subset.indices
    if type(indices) is not list or type(subset) is not Subset:
        return as_positions(indices, length)
    known = _converted.get(subset)
    if known is None or known[0] != length or known[1] != indices:
        known = _converted[subset] = length, indices.copy(), as_positions(indices, length)
    return known[2]


def _of_subset(subset: Any, keep_tensors: bool) -> Table | None:
    table = table_of(subset.dataset, keep_tensors=keep_tensors)
    if table is None or (table.fields is None and not table.resources):
        return None
    try:
        positions = _subset_positions(subset, len(table.order))
    except (IndexError, TypeError, OverflowError):
        return None  # torch raises its own error, at the batch that holds the index.
    if positions.shape != (len(subset),):
        return None
    return replace(table, order=table.order.select(positions))


def _parts(datasets: Sequence[Any], keep_tensors: bool) -> list[Table] | None:
    tables = [table_of(dataset, keep_tensors=keep_tensors) for dataset in datasets]
    sliced = [one for one in tables if one and one.fields is not None and one.process is None]
    return sliced if len(sliced) == len(tables) else None


def _combined(tables: list[Table], fields: Tree, ids: Column, order: Order, grid: Grid) -> Table:
    windows = [table.auto_window for table in tables if table.auto_window]
    seeds = {table.shuffle_seed for table in tables} - {None}
    return Table(
        fields,
        ids,
        order,
        grid,
        auto_window=min(windows, key=lambda window: window.rows, default=None),
        shuffle_seed=seeds.pop() if len(seeds) == 1 else None,
        resources=tuple(dict.fromkeys(one for table in tables for one in table.resources)),
        frozen=tuple(one for table in tables for one in table.frozen),
        watched=tuple(one for table in tables for one in table.watched),
    )


def _storage(column: Column) -> tuple[Any, ...]:
    """What must be equal for blocks to be copied into one."""
    return column.spec, getattr(column.empty(0), "device", "cpu"), type(column.empty(0))


def _of_concatenation(concatenation: Any, keep_tensors: bool) -> Table | None:
    tables = _parts(concatenation.datasets, keep_tensors)
    if tables is None:
        return None
    storages = [map_tree(_storage, table.fields) for table in tables]
    sizes = offsets_of([len(table.order) for table in tables])[1:].tolist()
    if (
        any(storage != storages[0] for storage in storages)
        or sizes != concatenation.cumulative_sizes
    ):
        return None
    firsts = offsets_of([len(table.ids) for table in tables]).tolist()
    order: Order = Whole(firsts[-1])
    if sizes != firsts[1:] or not all(isinstance(table.order, Whole) for table in tables):
        shifted = [table.order.rows() + first for table, first in zip(tables, firsts, strict=False)]
        order = Listed(np.concatenate(shifted))
    has_ids = any(table.resources for table in tables)
    ids = concatenated([table.ids for table in tables]) if has_ids else Counting(range(firsts[-1]))
    fields = map_tree(lambda *parts: concatenated(parts), *[table.fields for table in tables])
    return _combined(tables, fields, ids, order, Grid.join([table.grid for table in tables]))


def _of_stack(stack: Any, keep_tensors: bool) -> Table | None:
    named = isinstance(stack.datasets, dict)
    tables = _parts(list(stack.datasets.values()) if named else stack.datasets, keep_tensors)
    length = len(stack)
    if tables is None or any(len(table.order) != length for table in tables):
        return None
    first = tables[0]
    orders = [table.order for table in tables]
    if all(isinstance(one.order, Whole) and len(one.ids) == length for one in tables):
        trees, ids, grid, orders = [table.fields for table in tables], first.ids, first.grid, []
    else:
        trees = [_in_order(table.fields, table.order) for table in tables]
        ids, grid = _in_order(first.ids, first.order), Grid.regular(length, first.grid.size)
    fields = dict(zip(stack.datasets, trees, strict=True)) if named else tuple(trees)
    table = _combined(tables, fields, ids, Whole(length), grid)
    return replace(table, frozen=(*table.frozen, *orders))


def _in_order(fields: Tree, order: Order) -> Tree:
    return map_tree(lambda column: Lookup(column, Ordered(order)), fields)
