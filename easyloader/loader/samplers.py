"""Samplers that give our own orders, for frameworks that take a loader apart.

Our own loop only reads their settings, and never iterates over them. They extend ``RandomSampler``
and ``SequentialSampler`` because Lightning and Fabric replace those two with a
``DistributedSampler``, whose settings we can read too. They would deal any other sampler out row by
row, which breaks grains.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DistributedSampler, RandomSampler, Sampler, SequentialSampler

from easyloader.compat import accelerate, lightning
from easyloader.compat.draws import Draws
from easyloader.compat.torch_datasets import table_of
from easyloader.compat.torch_samplers import shard_of
from easyloader.loader.ordering import Ordering, OrderOptions
from easyloader.loader.tickets import positions_with_tickets
from easyloader.order.shares import Shard


class OwnSampler(Sampler[int]):
    """Positions in the order that some options give. Each loop moves on by one epoch."""

    def __init__(
        self,
        dataset: Any,
        options: OrderOptions,
        generator: torch.Generator | None,
        batch_size: int | None,
    ) -> None:
        self.data_source, self.options, self.generator = dataset, options, generator
        self.batch_size, self.epoch = batch_size, 0
        #: How often it has been iterated over, which only other libraries' loaders do.
        self.foreign_loops = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _ordering(self) -> Ordering:
        table, options = table_of(self.data_source), self.options
        assert table is not None
        if not accelerate.is_dealing():
            return options.ordering(table, options.shard())
        # Accelerate has the ranks agree by giving their samplers a generator, but not always.
        needs_seed = self.generator is None and not options.are_torchs(table)
        return options.ordering(table, Shard() if needs_seed else None)

    def __len__(self) -> int:
        options = self.options
        is_whole = not options.distributed and options.epoch_size is None
        return len(self.data_source) if is_whole else len(self._ordering())

    def __iter__(self) -> Iterator[int]:
        epoch, ordering = self.epoch, self._ordering()
        self.epoch, self.foreign_loops = epoch + 1, self.foreign_loops + 1
        shares, last_draw = ordering.shares(epoch, self.generator, Draws(), in_positions=True)
        yield from positions_with_tickets(ordering, shares.share(ordering.shard), self.batch_size)
        if last_draw is not None:
            last_draw()


class OrderedSampler(OwnSampler, SequentialSampler):
    pass


class ShuffledSampler(OwnSampler, RandomSampler):
    replacement = False
    _num_samples = None


def own_sampler(
    dataset: Any, options: OrderOptions, generator: torch.Generator | None, batch_size: int | None
) -> OwnSampler:
    kind = ShuffledSampler if options.is_random else OrderedSampler
    return kind(dataset, options, generator, batch_size)


class Shielded(Sampler[int]):
    """Hides that our sampler is a ``RandomSampler``, which Accelerate would swap for its own."""

    def __init__(self, sampler: OwnSampler) -> None:
        self.sampler = sampler

    @property
    def generator(self) -> torch.Generator | None:
        return self.sampler.generator

    @generator.setter
    def generator(self, generator: torch.Generator | None) -> None:
        self.sampler.generator = generator

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[int]:
        return iter(self.sampler)


def sampler_of(loader: Any) -> Any:
    """The sampler that picks a loader's rows, which a batch sampler may hold."""
    if loader.batch_sampler is None:
        return loader.sampler
    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
    return sampler.sampler if isinstance(sampler, Shielded) else sampler


def shard_predictions(batch_sampler: Any) -> None:
    """Have ``Trainer.predict``'s batch sampler yield this rank's whole grains, none repeated."""
    inner = lightning.predicting_batch_sampler(batch_sampler)
    own = inner and lightning.wrapped_sampler(inner.sampler)
    if inner is None or not isinstance(own, OwnSampler):
        return
    options, table = own.options, table_of(own.data_source)
    if isinstance(inner.sampler, DistributedSampler):
        if not options.distributed and table is not None and options.are_torchs(table):
            return
        shard = shard_of(inner.sampler)
        options = replace(options, distributed=True, rank=shard.rank, world_size=shard.world_size)
    if options.distributed:
        options = replace(options, even_batches=False)
        own = own_sampler(own.data_source, options, own.generator, None)
        inner.sampler = batch_sampler.sampler = own
