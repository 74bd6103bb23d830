"""What patches and exploded rows share: each is a piece of a row of an older dataset.

The pieces get numbers of their own, and are a dataset like any other. Its :class:`Origin` keeps the
older dataset, to answer what only that can: which values a named column has, and how to split. To
split the pieces is to split the old rows, so whatever kept those from leaking still does.
"""

import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from easyloader.columns.base import Column
from easyloader.columns.boxes import Cuts, SourceRows
from easyloader.columns.composed import Lookup
from easyloader.dataset.labels import codes_of
from easyloader.dataset.resources import Resources
from easyloader.dataset.table import Table
from easyloader.dataset.windows import Reach
from easyloader.order import splits
from easyloader.order.boxes import order_of_runs
from easyloader.order.grid import Grid, Ints, distinct
from easyloader.order.orders import Listed, Order
from easyloader.storage.ledger import Ledger
from easyloader.tree import Tree

if TYPE_CHECKING:
    from easyloader.dataset.base import EasyDataset

D = TypeVar("D", bound="EasyDataset")


@dataclass(frozen=True)
class Pieces:
    """A table's rows, cut up: the new fields, where the cuts lie, and the order of the pieces."""

    fields: Tree
    cuts: Cuts
    order: Order
    #: Whether that order comes from ``shuffle()``.
    is_shuffled: bool


def repeated(column: Column, cuts: Cuts) -> Column:
    """Each row of a column, whole, once for each of its pieces."""
    return Lookup(column, SourceRows(cuts))


def owners_in_order(table: Table) -> Ints:
    """For each row of a table, in its current order, the row's rank in source order."""
    return np.argsort(table.order.ranking().rows())


def row_name(table: Table, row: int) -> str:
    return f"the row with the ID {table.ids.take(np.array([row])).tolist()[0]!r}"


def common_extents(table: Table, rows: Ints, extents: list[tuple[Column, Ints]]) -> Ints:
    """The lengths of some rows along the axes that are cut, which all the fields must share."""
    first, common = extents[0]
    for column, own in extents[1:]:
        if (differs := (own != common).any(axis=1)).any():
            at = int(differs.argmax())
            raise ValueError(
                f"fields must match along the axes that are cut, but in {row_name(table, rows[at])}"
                f", {first.name} has {common[at].tolist()} and {column.name} has {own[at].tolist()}"
            )
    return common


class Origin:
    """The dataset that pieces were cut from.

    It keeps the files open, so the pieces' ``Resources`` close and release it as they would files.
    """

    def __init__(self, dataset: "EasyDataset", cuts: Cuts) -> None:
        self.dataset, self.cuts = dataset, cuts

    def close(self) -> None:
        self.dataset.close()

    def release(self) -> None:
        copy.copy(self.dataset).close()  # Only a copy is closed, so the dataset stays usable.

    def is_cut(self, column: Column) -> bool:
        """Whether a column of the old rows has a value for each piece, not one for them all."""
        return False

    def named(self, name: Any) -> Column:
        return repeated(self.dataset._column(name), self.cuts)

    def split(
        self, pieces: "EasyDataset", fractions: Any, stratify: Any, groups: Any, **options: Any
    ) -> list[Order]:
        """The parts of a dataset of pieces, each of which has all the pieces of its old rows."""
        order = pieces._in_source_order()
        shares = splits.split_shares(fractions, len(order))
        starts, lengths = self.cuts.layout.runs_in(order)
        source_rows = self.cuts.source_rows(starts)
        rows = distinct(source_rows)
        if 0 < len(rows) < len(shares):
            raise ValueError(
                f"a split keeps the pieces of each row together, and {len(rows)} rows cannot be "
                f"split into {len(shares)} parts; use subset to choose pieces yourself"
            )

        def by_old_row(given: Any, what: str) -> Any:
            """``stratify`` or ``groups`` for the old rows: a name, or their commonest values."""
            if given is None or not len(rows):
                return None
            if pieces._is_name(given) and not self.is_cut(self.dataset._column(given)):
                return given
            codes = codes_of(pieces._values(given, what, order))
            owners = np.repeat(rows.searchsorted(source_rows), lengths)
            commonest = splits.commonest(codes, owners)
            if what == "groups" and (commonest[owners] != codes).any():
                row = rows[owners[(commonest[owners] != codes).argmax()]]
                raise ValueError(
                    "a split keeps the pieces of each row together, but those of "
                    f"{row_name(self.dataset._table, row)} are in several groups"
                )
            return commonest

        parts = self.dataset._over(Listed(rows)).split(
            [float(share) for share in shares],
            stratify=by_old_row(stratify, "stratify"),
            groups=by_old_row(groups, "groups"),
            **options,
        )
        kept = [np.isin(source_rows, part.index) for part in parts]
        return [order_of_runs(starts[mask], lengths[mask]) for mask in kept]


def dataset_of(pieces: Pieces, old: D, kind: type[Origin], ledger: Ledger, grain_size: int) -> D:
    """A dataset of the pieces of ``old``'s rows, which later changes to ``old`` do not affect."""
    new = old._over(pieces.order, pieces.is_shuffled)
    old._resources.users.discard(new)
    new._origin, new._reach = kind(copy.copy(old), pieces.cuts), Reach()
    new._resources = Resources(ledger, new._origin)
    new._resources.users.add(new)
    new._table = replace(
        new._table,
        fields=pieces.fields,
        ids=repeated(old._table.ids, pieces.cuts),
        grid=Grid.regular(len(pieces.cuts.layout), grain_size),
        resources=(new._resources,),
    )
    return new
