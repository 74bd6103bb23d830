"""Making a ``Table`` of any map-style dataset, such as a ``TensorDataset`` or a ``Subset``.

A dataset is sliced only if that is known to give exactly torch's batches.
For any other, the table has no fields, and says why.
"""

import weakref
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field, replace
from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, IterableDataset, StackDataset, Subset, TensorDataset

from easyloader.columns.arrays import Counting
from easyloader.columns.base import Column
from easyloader.columns.composed import Lookup, Ordered, concatenated
from easyloader.dataset.base import EasyDataset
from easyloader.dataset.indexing import plain_integers, positions_of
from easyloader.dataset.table import Table
from easyloader.dataset.tensors import TensorColumn
from easyloader.order.grid import Grid, Ints, offsets_of
from easyloader.order.orders import Listed, Order, Whole
from easyloader.storage.ledger import DEFAULT_BUDGET
from easyloader.tree import Tree, map_tree
from easyloader.vectorize import Declined, vectorized
from easyloader.vectorize.values import is_ordinary

_READING_METHODS = ("__getitem__", "__getitems__", "__len__")
_LAYOUT = attrgetter("shape", "dtype", "requires_grad")
#: For each ``Subset``: its dataset's length, a copy of its indices, and those as an array.
_converted: weakref.WeakKeyDictionary[Any, tuple[int, list[int], Ints | None]] = (
    weakref.WeakKeyDictionary()
)


@dataclass(frozen=True)
class Needs:
    """What a loader asks of a table."""

    #: The user's code gets samples, so these must have exactly the types that indexing gives.
    exact_samples: bool = False
    #: A dataset's own ``__getitem__`` may be run by the batch.
    vectorize: bool = False
    #: A ``worker_init_fn`` may change each worker's copy of the dataset.
    edited_in_workers: bool = False
    #: What the dataset's indices are drawn from, since its own code sees their type and sign.
    indices: Any = field(default=(), compare=False)
    #: Bytes for what is decoded from the files that a dataset's own code reads.
    memory_budget: int = DEFAULT_BUDGET


class _Unsliced(Exception):
    """Only torch can read this dataset; the message says why."""


def table_of(dataset: Any, needs: Needs = Needs()) -> Table | None:
    """The dataset's rows as they are now; None if they have no positions."""
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        return None
    if isinstance(dataset, EasyDataset) and len(dataset) == len(dataset._table.order):
        if _reads_as(dataset, EasyDataset):
            return dataset._table
        return replace(dataset._table.unsliced(_own_code(dataset)), has_own_code=True)
    try:
        for base, make in _MAKERS.items():
            if _reads_as(dataset, base):
                return make(dataset, needs)
        return _of_own_code(dataset, needs)
    except _Unsliced as obstacle:
        return Table.plain(None, len(dataset), has_own_code=True, obstacle=str(obstacle))


def _reads_as(dataset: Any, base: type) -> bool:
    """Whether a dataset is of this class, and overrides none of the methods that read it."""
    return isinstance(dataset, base) and all(
        getattr(type(dataset), name, None) is getattr(base, name, None)
        and name not in vars(dataset)
        for name in _READING_METHODS
    )


def _own_code(dataset: Any) -> str:
    return f"{type(dataset).__name__} has its own __getitem__"


def _of_own_code(dataset: Any, needs: Needs) -> Table:
    """A table that does by the batch what the dataset's own ``__getitem__`` does by the row."""
    if not needs.vectorize:
        raise _Unsliced(f"{_own_code(dataset)}, and vectorize is False")
    if needs.edited_in_workers:
        raise _Unsliced(f"{_own_code(dataset)}, and worker_init_fn may change it in each worker")
    if (index_type := index_type_of(needs.indices)) is None:
        raise _Unsliced(f"{_own_code(dataset)}, and is given negative indices, or of mixed types")
    try:
        return vectorized(
            dataset,
            exact_samples=needs.exact_samples,
            index_type=index_type,
            memory_budget=needs.memory_budget,
        )
    except Declined as declined:
        raise _Unsliced(f"{_own_code(dataset)}.\n{declined}") from None


def _stays(owner: Any, name: str) -> Callable[[], bool]:
    """A guard that an attribute has not been given another value."""
    value = getattr(owner, name)
    return lambda: getattr(owner, name) is value


def _of_tensors(dataset: Any, needs: Needs) -> Table:
    tensors = tuple(dataset.tensors)
    if needs.edited_in_workers:
        raise _Unsliced("worker_init_fn may change the tensors in each worker")
    if not tensors or not all(map(is_ordinary, tensors)):
        raise _Unsliced("a tensor requires gradients, or is not an ordinary dense one")
    if len({len(tensor) for tensor in tensors}) > 1:
        raise _Unsliced("the tensors differ in length")
    layouts = list(map(_LAYOUT, tensors))

    def is_current() -> bool:
        now = dataset.tensors
        return list(map(_LAYOUT, now)) == layouts and (
            now is tensors or all(map(is_, now, tensors))
        )

    fields = tuple(
        TensorColumn(f"tensor {number}", tensor, tensor_samples=needs.exact_samples)
        for number, tensor in enumerate(tensors)
    )
    return Table.plain(fields, len(tensors[0]), guards=(is_current,))


def positions_in(indices: Any, length: int) -> Ints | None:
    """Plain integers as positions among so many rows; None if they are not that."""
    integers = plain_integers(indices)
    try:
        return None if integers is None else positions_of(integers, length)
    except IndexError:
        return None  # torch raises its own error, at the batch that holds the index.


def index_type_of(indices: Any) -> Callable[[int], Any] | None:
    """The type of these indices' items, such as ``int`` or ``np.int64``, as a constructor.

    None if they are of mixed types, are not integers, or include a negative one.
    """
    if type(indices) is torch.Tensor:
        is_plain = indices.dtype is torch.int64 and indices.is_cpu and indices.ndim == 1
        return torch.tensor if is_plain and index_type_of(indices.numpy()) else None
    if type(indices) is np.ndarray:
        return indices.dtype.type if indices.dtype.kind in "iu" and (indices >= 0).all() else None
    if type(indices) is range:
        return int if min(indices.start, indices.stop + 1) >= 0 else None
    if type(indices) not in (list, tuple):
        return None
    kind, *others = set(map(type, indices)) or {int}
    is_integer = kind is int or issubclass(kind, np.integer)
    return kind if is_integer and not others and min(indices, default=0) >= 0 else None


def _subset_positions(subset: Any, length: int) -> Ints | None:
    """A ``Subset``'s indices as positions; None if they are not plain integers in range.

    A list is converted only if it has changed, since comparing it is ten times faster.
    """
    indices = subset.indices
    if type(indices) is not list or type(subset) is not Subset:
        return positions_in(indices, length)
    known = _converted.get(subset)
    if known is None or known[0] != length or known[2] is None or known[1] != indices:
        known = _converted[subset] = length, indices.copy(), positions_in(indices, length)
    return known[2]


def _of_subset(subset: Any, needs: Needs) -> Table:
    table = table_of(subset.dataset, replace(needs, indices=subset.indices))
    if table is None or not (table.is_sliced or table.resources):
        raise _Unsliced(table.obstacle if table else "the dataset inside the Subset has no length")
    positions = _subset_positions(subset, len(table.order))
    if positions is None:
        raise _Unsliced("the Subset's indices are not all plain integers within its dataset")
    guards = (_stays(subset, "indices"), _stays(subset, "dataset")) if table.is_sliced else ()
    return replace(table, order=table.order.select(positions), guards=(*table.guards, *guards))


def _parts(datasets: Sequence[Any], needs: Needs) -> list[Table]:
    """The tables inside a ``ConcatDataset`` or ``StackDataset``, which must all be sliced."""
    tables = []
    needs = replace(needs, memory_budget=max(1, needs.memory_budget // max(1, len(datasets))))
    for dataset in datasets:
        table = table_of(dataset, needs)
        if table is None or table.process is not None:
            raise _Unsliced(f"a {type(dataset).__name__} in it has no length, or processes samples")
        if not table.is_sliced:
            raise _Unsliced(table.obstacle)
        tables.append(table)
    return tables


def _combined(
    whole: Any, tables: list[Table], fields: Tree, ids: Column, order: Order, grid: Grid
) -> Table:
    """The table of a dataset that is made of others, with the settings that it takes from them."""
    windows = [table.auto_window for table in tables if table.auto_window]
    seeds = {table.shuffle_seed for table in tables} - {None}
    return Table(
        fields,
        ids,
        order,
        grid,
        auto_window=min(windows, key=lambda window: window.rows, default=None),
        shuffle_seed=seeds.pop() if len(seeds) == 1 else None,
        is_shuffled=any(table.is_shuffled for table in tables),
        resources=tuple(dict.fromkeys(one for table in tables for one in table.resources)),
        guards=(_stays(whole, "datasets"), *(one for table in tables for one in table.guards)),
        has_own_code=any(table.has_own_code for table in tables),
    )


def _of_concatenation(concatenation: Any, needs: Needs) -> Table:
    tables = _parts(concatenation.datasets, needs)
    kinds = [map_tree(lambda column: (column.spec, column.device), one.fields) for one in tables]
    if any(kind != kinds[0] for kind in kinds):
        raise _Unsliced("the parts of the ConcatDataset differ in structure, type or shape")
    sizes = offsets_of([len(table.order) for table in tables])[1:].tolist()
    if sizes != concatenation.cumulative_sizes:
        raise _Unsliced("a part of the ConcatDataset has changed its length")
    firsts = offsets_of([len(table.ids) for table in tables]).tolist()
    order: Order = Whole(firsts[-1])
    if sizes != firsts[1:] or not all(isinstance(table.order, Whole) for table in tables):
        shifted = [table.order.rows() + first for table, first in zip(tables, firsts, strict=False)]
        order = Listed(np.concatenate(shifted))
    has_ids = any(table.resources and not table.has_own_code for table in tables)
    ids = concatenated([table.ids for table in tables]) if has_ids else Counting(range(firsts[-1]))
    fields = map_tree(lambda *parts: concatenated(parts), *[table.fields for table in tables])
    grid = Grid.join([table.grid for table in tables])
    return _combined(concatenation, tables, fields, ids, order, grid)


def _of_stack(stack: Any, needs: Needs) -> Table:
    named = isinstance(stack.datasets, dict)
    tables = _parts(list(stack.datasets.values()) if named else stack.datasets, needs)
    length, first = len(stack), tables[0]
    if any(len(table.order) != length for table in tables):
        raise _Unsliced("a part of the StackDataset has changed its length")
    if all(isinstance(one.order, Whole) and len(one.ids) == length for one in tables):
        trees, ids, grid = [table.fields for table in tables], first.ids, first.grid
    else:
        trees = [_in_order(table.fields, table.order) for table in tables]
        ids, grid = _in_order(first.ids, first.order), Grid.regular(length, first.grid.size)
    fields = dict(zip(stack.datasets, trees, strict=True)) if named else tuple(trees)
    return _combined(stack, tables, fields, ids, Whole(length), grid)


def _in_order(fields: Tree, order: Order) -> Tree:
    return map_tree(lambda column: Lookup(column, Ordered(order)), fields)


_MAKERS: dict[type, Callable[[Any, Needs], Table]] = {
    TensorDataset: _of_tensors,
    Subset: _of_subset,
    ConcatDataset: _of_concatenation,
    StackDataset: _of_stack,
}
