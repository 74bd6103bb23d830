"""What a dataset hands to a loader: a snapshot of its columns and its order."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from easyloader.columns.arrays import Counting
from easyloader.columns.base import Block, Column
from easyloader.columns.fields import sharing_reads
from easyloader.dataset.resources import Resources
from easyloader.order.grid import Grid, Ints
from easyloader.order.mixing import Window
from easyloader.order.orders import Order, Whole
from easyloader.tree import Tree, leaves, map_tree, zip_tree


@dataclass(frozen=True, eq=False)
class Table:
    """Columns, and the order in which their rows are a dataset's."""

    #: A column, or a tuple or dict of them; None where only the dataset's own code can read it.
    fields: Tree | None
    ids: Column
    order: Order
    grid: Grid
    #: With ``grain_size="auto"``, how many rows to mix at once.
    auto_window: Window | None = None
    shuffle_seed: int | None = None
    #: Whether ``shuffle()`` has reordered it, so that a value for each row could follow two orders.
    is_shuffled: bool = False
    resources: tuple[Resources, ...] = ()
    #: A function that the dataset applies to each sample: the aligned ``sample_processor``.
    process: Callable[[Any], Any] | None = None
    #: If workers index their own copies of the dataset, the orders that those copies must have.
    copied_orders: tuple[Order, ...] = ()
    #: Each says whether something that the fields were made from is still in its place. A loop
    #: asks before every batch, and makes the table again if one says no.
    guards: tuple[Callable[[], bool], ...] = ()
    #: Whether the dataset has a ``__getitem__`` of the user's, which the fields at most imitate.
    has_own_code: bool = False
    #: Where there are no fields: why not, and what would help.
    obstacle: str = ""

    @classmethod
    def plain(cls, fields: Tree | None, length: int, **options: Any) -> "Table":
        """All the rows of some columns, in their own order and with their positions as IDs."""
        return cls(
            fields, Counting(range(length)), Whole(length), Grid.regular(length, 1), **options
        )

    @property
    def is_sliced(self) -> bool:
        return self.fields is not None

    def unsliced(self, obstacle: str) -> "Table":
        """The same rows, to be read by position through the dataset itself."""
        orders = (*self.copied_orders, self.order)
        return replace(
            self, fields=None, process=None, guards=(), copied_orders=orders, obstacle=obstacle
        )

    @cached_property
    def columns(self) -> list[Column]:
        return list(leaves(self.fields))

    @cached_property
    def specs(self) -> Tree:
        return map_tree(lambda column: column.spec, self.fields) if self.is_sliced else None

    @cached_property
    def sample_at(self) -> Callable[[int], Any]:
        """A function from a source row to its sample, built once so that each call is quick."""
        return _row_reader(self.fields)

    def take(self, rows: Ints) -> list[Block]:
        """A block from each of ``columns``."""
        with sharing_reads():
            return [column.take(rows) for column in self.columns]


def samples_of(specs: Tree, blocks: Iterable[Block], process: Any = None) -> list[Any]:
    """The rows of a block from each field, as indexing the dataset would give them."""
    items = (spec.items(block) for spec, block in zip(leaves(specs), blocks, strict=True))
    samples = zip_tree(specs, items)
    return list(samples if process is None else map(process, samples))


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
