"""A dataset at one moment, as loaders see it."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import torch

from easyloader.columns.base import Block, Column
from easyloader.order.grid import Grid, Ints
from easyloader.order.mixing import Window
from easyloader.order.orders import Order
from easyloader.storage.ledger import Budget
from easyloader.tree import Tree, leaves, zip_tree


class Closable(Protocol):
    def close(self) -> None: ...


class Files(Closable, Protocol):
    def release(self) -> None:
        """Let go of the files without disturbing reads that are under way."""


@contextmanager
def closed_on_failure(files: Closable) -> Iterator[None]:
    """A dataset that could not be built must leave no file open behind its traceback."""
    try:
        yield
    except BaseException:
        files.close()
        raise


class Resources:
    """What a dataset and its subsets hold together: memory, files, threads and workers."""

    def __init__(self, budget: Budget, files: Files | None) -> None:
        self.budget, self._files = budget, files
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()
        #: The threads, workers and spare memory of loops.
        self.held: weakref.WeakSet[Closable] = weakref.WeakSet()
        self.has_suggested_auto = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Resources, (self.budget, self._files)

    def leave(self, user: Any) -> None:
        self.users.discard(user)
        for one in list(self.held):  # A loop that goes on does without them.
            one.close()
        if not self.users:
            self.budget.release()
        if self._files is not None:
            (self._files.release if self.users else self._files.close)()


@dataclass(frozen=True, eq=False)
class Table:
    """Columns, and the order in which their rows are a dataset's."""

    #: None where only the dataset's own ``__getitem__`` can read it.
    fields: Tree | None
    ids: Column
    order: Order
    grid: Grid
    #: With ``grain_size="auto"``, how many rows to mix at once.
    auto_window: Window | None = None
    shuffle_seed: int | None = None
    resources: tuple[Resources, ...] = ()
    #: The user's function of each sample.
    process: Callable[[Any], Any] | None = None
    #: Orders built into the fields, which a worker's copy does not follow.
    frozen: tuple[Order, ...] = ()
    #: Tensors that the user may edit between batches.
    watched: tuple[torch.Tensor, ...] = ()

    def unsliced(self) -> "Table":
        """The same rows, to be read by position through the dataset itself."""
        return replace(self, fields=None, process=None, frozen=(*self.frozen, self.order))

    @cached_property
    def sample_at(self) -> Callable[[int], Any]:
        """Gives a source row's sample, with no walk over the fields at each call."""
        return _row_reader(self.fields)

    def take(self, rows: Ints) -> list[Block]:
        """A block from each field, in the order of ``leaves``."""
        return [column.take(rows) for column in leaves(self.fields)]

    def samples(self, blocks: Iterable[Block]) -> list[Any]:
        return list(zip_tree(self.fields, map(_items, blocks)))

    def processed(self, samples: list[Any]) -> list[Any]:
        return samples if self.process is None else list(map(self.process, samples))


def _row_reader(field: Tree) -> Callable[[int], Any]:
    if isinstance(field, Column):
        return field.row
    if isinstance(field, tuple):
        return partial(_tuple_row, list(map(_row_reader, field)))
    return partial(_dict_row, [(key, _row_reader(inner)) for key, inner in field.items()])


def _tuple_row(readers: list[Callable[[int], Any]], row: int) -> tuple[Any, ...]:
    return tuple([read(row) for read in readers])


def _dict_row(readers: list[tuple[Any, Callable[[int], Any]]], row: int) -> dict[Any, Any]:
    return {key: read(row) for key, read in readers}


def _items(block: Block) -> Any:
    if isinstance(block, torch.Tensor):
        return list(block.unbind())
    return block.tolist() if block.ndim == 1 and block.dtype.kind in "USO" else list(block)


class Samples(list[Any]):
    """A real list of samples that also carries them as blocks, for our own collation to use."""

    def __init__(self, table: Table, rows: Ints) -> None:
        self.table, self.rows, self.blocks = table, rows, table.take(rows)
        super().__init__(table.processed(table.samples(self.blocks)))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
