"""How each epoch is ordered, whether that was set by our options or by one of torch's samplers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import torch

from easyloader.compat import torch_samplers
from easyloader.compat.draws import Draws
from easyloader.dataset.table import Table
from easyloader.loader.weights import Weights
from easyloader.order.mixing import Window
from easyloader.order.orders import Whole
from easyloader.order.plan import Plan
from easyloader.order.seeds import key_of, world
from easyloader.order.shares import Blocks, Shard, Shares

#: Where an order comes from: "plan" is ``order.plan``, "randperm" imitates ``RandomSampler``,
#: "strided" imitates ``DistributedSampler``, and "sampler" is any other of torch's samplers.
Method: TypeAlias = Literal["plan", "randperm", "strided", "sampler"]


@dataclass(frozen=True)
class OrderOptions:
    """The loader's own options that bear on the order."""

    shuffle: bool = False
    seed: int | None = None
    window: int | None = None
    weights: Weights | None = None
    epoch_size: int | None = None
    #: Whether to shard. Without a rank, that is looked up late: its process group may come later.
    distributed: bool = False
    rank: int | None = None
    world_size: int | None = None
    even_batches: bool = True

    @property
    def is_random(self) -> bool:
        return self.shuffle or self.weights is not None

    def shard(self) -> Shard | None:
        if not self.distributed:
            return None
        rank, size = self.rank, self.world_size
        if rank is None or size is None:
            rank, size = world()
        return Shard(rank, size, "repeat" if self.even_batches else "none")

    def are_torchs(self, table: Table) -> bool:
        """Whether torch's samplers could give this order: no grains, seed, weights or size."""
        given = self.seed, table.shuffle_seed, self.weights, self.epoch_size
        return table.grid.size == 1 and all(option is None for option in given)

    def ordering(self, table: Table, shard: Shard | None, shared_seed: int = 0) -> "Ordering":
        """These options applied to a table. Ranks that have no seed use ``shared_seed``."""
        if self.shuffle and shard is None and self.are_torchs(table):
            return Ordering(table, "randperm", self)
        seeds = self.seed, table.shuffle_seed, None if shard is None else shared_seed
        seed = next((seed for seed in seeds if seed is not None), None)
        return Ordering(table, "plan", self, seed if self.is_random else None, shard or Shard())


@dataclass(frozen=True)
class Ordering:
    """A way to give a table's rows for a whole epoch at once."""

    table: Table
    method: Method
    options: OrderOptions
    #: With this, the order is a function of the epoch's number; without, it is drawn.
    seed: int | None = None
    shard: Shard = field(default_factory=Shard)
    #: The user's sampler, if it is theirs and not our options that set the order.
    sampler: Any = None

    @classmethod
    def of_torchs(cls, table: Table, sampler: Any) -> "Ordering | None":
        """The ordering of one of torch's samplers; None if it must be asked batch by batch."""
        length = len(table.order)
        if not torch_samplers.covers(sampler, length):
            # An unsliced dataset must be given a SubsetRandomSampler's own index objects.
            is_opaque = hasattr(sampler, "indices") and not table.is_sliced
            if is_opaque or not torch_samplers.can_draw_ahead(sampler, length):
                return None
            seed = getattr(sampler, "seed", None)
            return cls(table, "sampler", OrderOptions(shuffle=True), seed, sampler=sampler)
        if isinstance(sampler, torch.utils.data.DistributedSampler):
            seed = sampler.seed if sampler.shuffle else None
            shard = torch_samplers.shard_of(sampler)
            return cls(table, "strided", OrderOptions(sampler.shuffle), seed, shard, sampler)
        shuffle = isinstance(sampler, torch.utils.data.RandomSampler)
        return cls(table, "randperm" if shuffle else "plan", OrderOptions(shuffle), sampler=sampler)

    @property
    def window(self) -> Window | None:
        given = self.options.window
        return self.table.auto_window if given is None else Window(given)

    @property
    def in_positions(self) -> bool:
        """Whether epochs list positions, since the dataset itself may have to be indexed."""
        table = self.table
        return not table.is_sliced or table.has_own_code or bool(table.guards)

    def _plan(self) -> Plan:
        table, options = self.table, self.options
        size, weights = options.epoch_size, options.weights
        if size is not None and weights is None and size > len(table.order):
            raise ValueError(
                f"epoch_size is {size}, but the dataset has only {len(table.order)} rows; "
                "to draw with replacement, give weights"
            )
        totals = None if weights is None else weights.totals(table.order)
        size = size if len(table.order) else None
        return Plan(table.order, table.grid, 0, options.shuffle, self.window, totals, size)

    def __len__(self) -> int:
        """The rows in this rank's share of a whole epoch."""
        if self.sampler is not None:
            return len(self.sampler)
        return self.shard.length(self._plan().lengths(self.shard.world_size))

    def shares(
        self, epoch: int, generator: torch.Generator | None, draws: Draws, in_positions: bool
    ) -> tuple[Shares, Callable[[], Any] | None]:
        """An epoch for all ranks, and the draw that torch would make at its end, if any."""
        length = len(self.table.order)
        source = Whole(length) if in_positions else self.table.order
        if self.method == "plan":
            if not self.options.is_random:
                key = 0
            elif self.seed is None:
                key = draws.key(generator)
            else:
                key = key_of(self.seed, "epoch", epoch)
            return replace(self._plan(), key=key, as_positions=in_positions), None
        if self.method == "strided":
            seed = None if self.seed is None else self.seed + epoch
            return torch_samplers.Strided(source, seed), None
        if self.method == "randperm":
            drawn = torch_samplers.shuffled(length, generator, draws)
        else:
            drawn = torch_samplers.draw_ahead(self.sampler, length, epoch, draws)
        return Blocks(source.select(drawn.positions)), drawn.last_draw

    @property
    def could_use_grains(self) -> bool:
        """Whether ``grain_size="auto"`` would change this order."""
        is_ours = self.sampler is None and self.options.weights is None
        return is_ours and self.table.auto_window is None and not self.table.has_own_code

    @property
    def mixes_within_budget(self) -> bool:
        """Whether ``"auto"`` chose its windows, and so made them fit."""
        options = self.options
        is_auto = options.window is None and self.table.auto_window is not None
        return is_auto and self.method == "plan" and options.shuffle and options.weights is None

    def locality(self) -> tuple[int, int | None] | None:
        """The rows in a grain and in a window of mixing; None if rows come in source order."""
        table, options = self.table, self.options
        if not options.is_random:
            return None if table.order.sorted() is table.order else (table.grid.size, None)
        if self.method != "plan" or options.weights is not None:
            return 1, None
        return table.grid.size, None if self.window is None else self.window.rows
