"""How a loader's arguments decide each epoch's schedule."""

from collections.abc import Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler

from easyloader.dataset.table import Table
from easyloader.loader import torch_samplers
from easyloader.loader.chance import Chance
from easyloader.loader.samplers import OwnSampler, Recipe, arranged
from easyloader.loader.schedules import Locality, Planned, Streamed
from easyloader.order.plan import Shard


def sampler_of(loader: Any) -> Any:
    """The sampler that picks the rows, which a batch sampler may hold."""
    if loader.batch_sampler is None:
        return loader.sampler
    return getattr(loader.batch_sampler, "sampler", loader.batch_sampler)


def shard_of(sampler: DistributedSampler[Any], even_batches: bool) -> Shard:
    if not even_batches:
        return Shard(sampler.rank, sampler.num_replicas, "none")
    return Shard(sampler.rank, sampler.num_replicas, "drop" if sampler.drop_last else "repeat")


@dataclass(frozen=True)
class Sampling:
    """A loader's way of picking rows from its dataset, both as they are at one moment."""

    table: Table
    sampler: Any
    #: What torch would loop over.
    index_sampler: Any
    batched: bool
    #: Set where the order is ours to make.
    recipe: Recipe | None

    @classmethod
    def of(cls, loader: Any, table: Table, options: Recipe) -> "Sampling":
        sampler, batched = sampler_of(loader), loader.batch_sampler is not None
        recipe = None
        if type(loader.batch_sampler) is BatchSampler or not batched:
            if isinstance(sampler, OwnSampler) and len(sampler.data_source) == len(table.order):
                recipe = replace(sampler.recipe, shard=sampler.recipe.shard or options.shard)
            elif (
                type(sampler) is DistributedSampler
                and len(sampler.dataset) == len(table.order)  # type: ignore[arg-type]
                and not (options.is_torchs(table) and loader.even_batches)
            ):
                # Dealing out single rows would break grains, so it is read as settings.
                shard = shard_of(sampler, loader.even_batches)
                recipe = replace(
                    options, shuffle=sampler.shuffle, shard=shard, shared_seed=sampler.seed
                )
        return cls(table, sampler, loader.batch_sampler if batched else sampler, batched, recipe)

    @property
    def is_planned(self) -> bool:
        if type(self.index_sampler) is not BatchSampler or not self.batched:
            return False
        length = len(self.table.order)
        return self.recipe is not None or torch_samplers.can_read_ahead(self.sampler, length)

    @property
    def depends_on_epoch(self) -> bool:
        if self.recipe is None:
            return type(self.sampler) is DistributedSampler and self.is_planned
        return self.recipe.seed_for(self.table) is not None

    @property
    def generator(self) -> torch.Generator | None:
        generator = getattr(self.sampler, "generator", None)
        return generator if isinstance(generator, torch.Generator) else None

    def __len__(self) -> int:
        if self.recipe is None:
            return len(self.index_sampler)
        rows = len(self.recipe.plan(self.table))
        if not self.batched:
            return rows
        size = self.index_sampler.batch_size
        return int(rows // size if self.index_sampler.drop_last else -(-rows // size))

    def _locality(self) -> Locality | None:
        """None where the rows come in the dataset's own order."""
        table, recipe = self.table, self.recipe
        if recipe is None or recipe.weights is not None:
            return Locality(1)
        if not recipe.shuffle:
            return None if table.order.sorted() is table.order else Locality(table.grid.size)
        if recipe.window is None and table.auto_window is not None:
            return None
        return Locality(table.grid.size, recipe.window, has_grains=table.auto_window is None)

    def planned(self, epoch: int, chance: Chance) -> Planned:
        table, as_positions = self.table, self.table.fields is None
        if self.recipe is not None:
            order, last_draw = self.recipe.arrange(
                table, epoch, self.generator, chance, as_positions
            )
        else:
            drawn = torch_samplers.read_ahead(self.sampler, len(table.order), epoch, chance)
            order, last_draw = arranged(drawn, table, as_positions)
        locality = None if order is table.order and self.recipe is None else self._locality()
        batches = self.index_sampler
        return Planned(table, order, batches.batch_size, batches.drop_last, locality, last_draw)

    def streamed(self, epoch: int, items: Iterator[Any]) -> Streamed:
        if self.recipe is not None:
            items = self.recipe.positions(self.table, epoch, self.generator)
        count = None
        if isinstance(self.index_sampler, Sized):
            with suppress(TypeError, NotImplementedError):
                count = len(self)
        return Streamed(self.table, items, self.batched, count)
