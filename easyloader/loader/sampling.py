"""From a loader's samplers and options to its epochs."""

from collections.abc import Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler

from easyloader.compat.draws import Draws
from easyloader.compat.torch_samplers import shard_of
from easyloader.dataset.table import Table
from easyloader.loader.epoch import Planned, Streamed
from easyloader.loader.ordering import Ordering, OrderOptions
from easyloader.loader.samplers import OwnSampler, sampler_of
from easyloader.loader.state import State
from easyloader.order.shares import Leg, resume


def _ordering(table: Table, sampler: Any, options: OrderOptions) -> Ordering | None:
    """How to compute a sampler's epochs ahead; None if it must be asked batch by batch."""
    length = len(table.order)
    if isinstance(sampler, OwnSampler):
        shard = sampler.options.shard() or options.shard()
        is_current = len(sampler.data_source) == length
        return sampler.options.ordering(table, shard) if is_current else None
    is_distributed = type(sampler) is DistributedSampler and len(sampler.dataset) == length  # type: ignore[arg-type]
    if is_distributed and not (options.are_torchs(table) and options.even_batches):
        # Dealing out single rows would break grains, so the sampler is read as settings.
        options = replace(options, shuffle=sampler.shuffle)
        return options.ordering(table, shard_of(sampler, options.even_batches), sampler.seed)
    return Ordering.of_torchs(table, sampler)


@dataclass(frozen=True)
class Sampling:
    """A snapshot of a loader's dataset and samplers, from which its epochs are made."""

    table: Table
    sampler: Any
    #: What torch would loop over, and whether that yields batches.
    index_sampler: Any
    batched: bool
    #: None where the sampler has to be asked a batch at a time.
    ordering: Ordering | None

    @classmethod
    def of(cls, loader: Any, table: Table, options: OrderOptions) -> "Sampling":
        sampler, batches = sampler_of(loader), loader.batch_sampler
        if batches is None:
            table = table.unsliced("batch_size is None, so there are no batches to slice")
            return cls(table, sampler, sampler, False, _ordering(table, sampler, options))
        ordering = _ordering(table, sampler, options) if type(batches) is BatchSampler else None
        return cls(table, sampler, batches, True, ordering)

    @property
    def generator(self) -> torch.Generator | None:
        generator = getattr(self.sampler, "generator", None)
        return generator if isinstance(generator, torch.Generator) else None

    def __len__(self) -> int:
        if self.ordering is None or self.ordering.sampler is not None:
            return len(self.index_sampler)
        if not self.batched:
            return len(self.ordering)
        whole, rest = divmod(len(self.ordering), self.index_sampler.batch_size)
        return whole + bool(rest and not self.index_sampler.drop_last)

    def planned(
        self, ordering: Ordering, number: int, draws: Draws, resumed: State | None
    ) -> tuple[Planned, list[Leg]]:
        """An epoch, or the rest of a resumed one, and its finished legs (see ``order.shares``)."""
        shares, last_draw = ordering.shares(number, self.generator, draws, ordering.in_positions)
        legs = [] if resumed is None else resumed.legs
        if ordering.method == "sampler":  # It gives this rank's rows, however many ranks there are.
            legs = [leg._replace(world_size=1) for leg in legs]
        order, start, over = resume(shares, legs, ordering.shard)
        batches = self.index_sampler
        epoch = Planned(
            self.table,
            order,
            batches.batch_size if self.batched else None,
            self.batched and batches.drop_last,
            in_positions=ordering.in_positions,
            first=0 if resumed is None else resumed.batch,
            start=start,
            last_draw=last_draw,
        )
        return epoch, over

    def streamed(self, items: Iterator[Any]) -> Streamed:
        count = None
        if isinstance(self.index_sampler, Sized):
            with suppress(TypeError, NotImplementedError):
                count = len(self.index_sampler)
        return Streamed(self.table, items, self.batched, count)
