"""Our own way to order an epoch, in the shape of torch's samplers.

Lightning and Fabric shard the two classes that these extend by whole loaders, but deal any other
sampler out row by row. Accelerate shards what a sampler yields, so these yield every rank's rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import RandomSampler, SequentialSampler

from easyloader.dataset.table import Table
from easyloader.loader import torch_samplers
from easyloader.loader.chance import Chance
from easyloader.loader.tables import table_of
from easyloader.loader.weights import Weights
from easyloader.order.mixing import Window
from easyloader.order.orders import Order, Whole
from easyloader.order.plan import Plan, Shard
from easyloader.order.seeds import key_of

_LISTED_AT_ONCE = 1 << 16

#: An epoch's order, and a draw that is due when it runs out.
Arranged = tuple[Order, Callable[[], Any] | None]


def arranged(drawn: torch_samplers.Drawn, table: Table, as_positions: bool) -> Arranged:
    source = Whole(len(table.order)) if as_positions else table.order
    return source if drawn.positions is None else source.select(drawn.positions), drawn.last_draw


@dataclass(frozen=True)
class Recipe:
    """The loader's options that bear on the order."""

    shuffle: bool
    seed: int | None = None
    window: int | None = None
    weights: Weights | None = None
    #: None for all rows, and for an order that may differ from process to process.
    shard: Shard | None = None
    #: The seed of ranks that were given none.
    shared_seed: int = 0

    def plan(self, table: Table) -> Plan:
        window = table.auto_window if self.window is None else Window(self.window)
        totals = None if self.weights is None else self.weights.totals(table.order)
        return Plan(table.order, table.grid, self.shard or Shard(), self.shuffle, window, totals)

    def seed_for(self, table: Table) -> int | None:
        fallback = None if self.shard is None else self.shared_seed
        return next(
            (seed for seed in (self.seed, table.shuffle_seed) if seed is not None), fallback
        )

    def is_torchs(self, table: Table) -> bool:
        """Whether nothing is asked for that torch's samplers lack."""
        unseeded = self.seed is None and table.shuffle_seed is None
        return unseeded and self.weights is None and table.grid.size == 1

    def arrange(
        self,
        table: Table,
        epoch: int,
        generator: torch.Generator | None,
        chance: Chance,
        as_positions: bool,
    ) -> Arranged:
        plan, seed = self.plan(table), self.seed_for(table)
        if self.shuffle and self.shard is None and self.is_torchs(table):
            return arranged(
                torch_samplers.shuffled(len(plan), generator, chance), table, as_positions
            )
        key = 0
        if plan.is_random:
            key = chance.key(generator) if seed is None else key_of(seed, "epoch", epoch)
        return plan.epoch(key, as_positions=as_positions), None

    def positions(
        self, table: Table, epoch: int, generator: torch.Generator | None
    ) -> Iterator[int]:
        order, last_draw = self.arrange(table, epoch, generator, Chance(), as_positions=True)
        for start in range(0, len(order), _LISTED_AT_ONCE):
            yield from order.between(start, min(start + _LISTED_AT_ONCE, len(order))).tolist()
        if last_draw is not None:
            last_draw()


class OwnSampler:
    """Positions by a recipe. Each loop moves on by one epoch."""

    def __init__(self, dataset: Any, recipe: Recipe, generator: torch.Generator | None) -> None:
        self.data_source, self.recipe, self.generator = dataset, recipe, generator
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def table(self) -> Table:
        table = table_of(self.data_source)
        assert table is not None
        return table

    def __len__(self) -> int:
        return len(self.recipe.plan(self.table()) if self.recipe.shard else self.data_source)

    def __iter__(self) -> Iterator[int]:
        epoch, self.epoch = self.epoch, self.epoch + 1
        yield from self.recipe.positions(self.table(), epoch, self.generator)


class OrderedSampler(OwnSampler, SequentialSampler):
    pass


class ShuffledSampler(OwnSampler, RandomSampler):
    replacement = False
    _num_samples = None


def own_sampler(dataset: Any, recipe: Recipe, generator: torch.Generator | None) -> OwnSampler:
    is_random = recipe.shuffle or recipe.weights is not None
    return (ShuffledSampler if is_random else OrderedSampler)(dataset, recipe, generator)
