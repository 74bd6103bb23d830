"""The options that shape a batch, and the user's code that runs on it.

A batch goes: read, ``sample_transform``, collation, ``transform``. Where no code of the user's
needs samples, none are made, and collation is a conversion of each field's block.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate, default_convert

from easyloader.columns.base import Block, Column, Kind, Spec
from easyloader.columns.converted import Copied
from easyloader.columns.sparse import SparseRows, compressed
from easyloader.dataset.samples import Samples
from easyloader.dataset.table import Table, samples_of
from easyloader.dataset.tensors import TORCH_TYPES, as_tensor
from easyloader.loader.stages.convert import Convert, convert_ids, converters, require_batchable
from easyloader.loader.stages.deliver import Delivery
from easyloader.loader.stages.read import Assemble
from easyloader.order.grid import Ints
from easyloader.tree import Tree, map_nested, map_tree, zip_tree


class Layout(NamedTuple):
    """All that has to be known of a table to make batches of its blocks. It holds no data."""

    specs: Tree
    process: Callable[[Any], Any] | None


class Fetched(NamedTuple):
    """A batch's samples as the dataset's own code gave them, in place of its blocks."""

    samples: Any


def fetch(dataset: Any, batched: bool, indices: Any) -> Fetched:
    """Index a dataset as torch does."""
    if not batched:
        return Fetched(dataset[indices])
    if getattr(dataset, "__getitems__", None):
        return Fetched(dataset.__getitems__(indices))
    return Fetched([dataset[index] for index in indices])


def _to_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype in TORCH_TYPES:
        return as_tensor(np.require(np.asarray(value), requirements=["C", "W"]))
    return value


def _to_array(value: Any) -> Any:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else value


def _is_stored_sparse(column: Column) -> bool:
    is_matrix = column.spec.kind is Kind.NUMBERS and len(column.spec.shape) == 1
    widths = [part.width for part in column.walk() if isinstance(part, SparseRows)]
    return is_matrix and column.spec.shape[0] in widths


@dataclass(frozen=True)
class Collation:
    """Everything between rows and a batch. It is also a ``collate_fn``, which frameworks keep."""

    collate_fn: Callable[[Any], Any] | None = None
    sample_transform: Callable[[Any], Any] | None = None
    transform: Callable[[Any], Any] | None = None
    pad_value: Any = None
    sparse: bool = False
    output: Literal["torch", "numpy"] = "torch"
    return_ids: bool = False
    batched: bool = True
    #: Whether samples come unaltered from the blocks that they carry.
    trusts_blocks: bool = field(default=False, compare=False)

    @property
    def takes_samples(self) -> bool:
        return self.collate_fn is not None or self.sample_transform is not None

    def runs_user_code(self, table: Table) -> bool:
        return self.takes_samples or self.transform is not None or table.process is not None

    def check(self, table: Table) -> None:
        """Refuse fields that no batch can hold."""
        if table.is_sliced and not self.takes_samples and table.process is None:
            for column in table.columns:
                require_batchable(column, self.output == "numpy", self.pad_value)
        elif self.pad_value is not None or self.sparse:
            raise ValueError(
                f"{'sparse' if self.sparse else 'pad_value'} needs a dataset that is sliced, with "
                "no collate_fn, sample_transform or sample_processor"
            )

    def layout(self, table: Table) -> Layout:
        specs = map_tree(self._spec, table.fields) if self.sparse else table.specs
        return Layout(specs, table.process)

    def _spec(self, column: Column) -> Spec:
        spec = column.spec
        return Spec(Kind.CSR, spec.dtype, (), spec.shape) if _is_stored_sparse(column) else spec

    def sources(self, table: Table) -> list[Column]:
        """Where to read each field's blocks from."""
        if self.takes_samples or table.process is not None:
            return table.columns
        return list(map(self._source, table.columns))

    def _source(self, column: Column) -> Column:
        spec = column.spec
        if self.output == "torch" and (self.sparse or spec.kind is Kind.SPARSE):
            column = compressed(column) or column
        if self.pad_value is not None and isinstance(column, Copied) and spec.dtype.kind in "biufc":
            return column.parts[0]  # Padding copies the rows, so they can be borrowed.
        return column

    def assembly(self, table: Table, delivery: Delivery | None) -> tuple[list[Column], Assemble]:
        """Where no code of the user's runs: the columns to read, and how they become batches."""
        specs, columns = self.layout(table).specs, self.sources(table)
        converts = converters(specs, self.output == "numpy", self.pad_value)
        if delivery is not None:
            for at, (column, convert) in enumerate(zip(columns, converts, strict=True)):
                columns[at], converts[at] = delivery.shortcut(column, convert)
        if not self.return_ids:
            return columns, partial(_assemble, specs, converts)

        def with_ids(blocks: list[Iterator[Block]]) -> Iterable[Any]:
            ids = map(partial(convert_ids, self.output == "numpy"), blocks[-1])
            return zip(_assemble(specs, converts, blocks[:-1]), ids, strict=True)

        return [*columns, table.ids], with_ids

    def ids_of(self, table: Table, rows: Ints) -> Any:
        return convert_ids(self.output == "numpy", table.ids.take(rows))

    def of_item(self, layout: Layout, blocks: Sequence[Block] | Fetched) -> Any:
        """The batch of a block from each field, or of the samples that came in their place."""
        if isinstance(blocks, Fetched):
            return self.of_samples(blocks.samples)
        if self.takes_samples or layout.process is not None:
            return self.of_samples(samples_of(layout.specs, blocks, layout.process))
        converts = converters(layout.specs, self.output == "numpy", self.pad_value)
        (batch,) = _assemble(layout.specs, converts, [[block] for block in blocks])
        return batch if self.transform is None else self.transform(batch)

    def of_samples(self, samples: Any) -> Any:
        """The batch of a list of samples or, without batching, of one."""
        if (transform := self.sample_transform) is not None:
            convert = _to_array if self.output == "numpy" else _to_tensor
            listed = samples if self.batched else [samples]
            listed = [transform(map_nested(convert, sample)) for sample in listed]
            samples = listed if self.batched else listed[0]
        batch = (self.collate_fn or (default_collate if self.batched else default_convert))(samples)
        if self.output == "numpy":
            batch = map_nested(_to_array, batch)
        return batch if self.transform is None else self.transform(batch)

    def __call__(self, samples: Any) -> Any:
        if not (self.trusts_blocks and isinstance(samples, Samples)):
            if self.return_ids or self.sparse or self.pad_value is not None:
                raise TypeError(
                    "under another library's loader, return_ids, pad_value and sparse need an "
                    "EasyDataset or a Subset of one"
                )
            return self.of_samples(samples)
        table = samples.table
        if self.takes_samples or table.process is not None:
            batch = self.of_samples(list(samples))
        else:
            batch = self.of_item(self.layout(table), samples.blocks)
        return (batch, self.ids_of(table, samples.rows)) if self.return_ids else batch


def _assemble(
    specs: Tree, converts: list[Convert], blocks: Sequence[Iterable[Block]]
) -> Iterable[Any]:
    return zip_tree(specs, map(map, converts, blocks), lists=True)
