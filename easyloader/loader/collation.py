"""The options that shape a batch, and the user's code that runs on it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from operator import call
from typing import Any, Literal

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import default_collate, default_convert

from easyloader.columns.base import Block, Column
from easyloader.columns.converted import Copied
from easyloader.dataset.table import Samples, Table
from easyloader.loader.cutting import cut_ids, field_cuts, slices
from easyloader.order.grid import Ints
from easyloader.tree import leaves, zip_tree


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
        if table.fields is not None:
            self.cutter(table)

    def sources(self, table: Table) -> list[Column]:
        """Where to take each field's blocks from. Padding copies rows, so they can be borrowed."""
        pads = self.pad_value is not None
        return [
            one.parts[0]
            if pads and isinstance(one, Copied) and one.spec.dtype.kind in "biufc"
            else one
            for one in leaves(table.fields)
        ]

    def cutter(self, table: Table) -> Callable[[list[Block], int], Iterator[Any]]:
        """From the fields' blocks and a size to batches, or to lists of samples for ``finish``."""
        if self.wants_samples(table):
            # A batch at a time: thousands of live samples keep the garbage collector busy.
            return lambda blocks, size: map(
                table.samples, zip(*map(slices, blocks, repeat(size)), strict=True)
            )
        fields = table.fields
        cuts = field_cuts(fields, self.output == "numpy", self.pad_value)
        return lambda blocks, size: zip_tree(fields, map(call, cuts, blocks, repeat(size)), True)

    def ids_of(self, table: Table, rows: Ints) -> Any:
        return cut_ids(table.ids.take(rows), max(len(rows), 1), self.output == "numpy")[0]

    def collate(self, samples: Any) -> Any:
        """A list of samples as a batch, as torch would make it, and then transformed."""
        batch = (self.collate_fn or (default_collate if self.batched else default_convert))(samples)
        if self.output == "numpy":
            batch = tree_map_only(torch.Tensor, lambda tensor: tensor.numpy(force=True), batch)
        return batch if self.transform is None else self.transform(batch)

    def finish(self, table: Table, cut: Any) -> Any:
        """Run the user's code on one of the things that a cutter gave."""
        if self.wants_samples(table):
            return self.collate(table.processed(cut))
        return cut if self.transform is None else self.transform(cut)

    def whole(self, table: Table, blocks: list[Block], size: int) -> Any:
        return self.finish(table, next(self.cutter(table)(blocks, max(size, 1))))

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
