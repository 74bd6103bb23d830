"""Computing a whole epoch of one of torch's samplers at once, with the draws that it would make."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import (
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from easyloader.compat.draws import Draws
from easyloader.compat.torch_datasets import positions_in
from easyloader.order.grid import Ints
from easyloader.order.orders import Order, Whole
from easyloader.order.seeds import permutation
from easyloader.order.shares import Shard, Shares


class Drawn(NamedTuple):
    """One epoch of a sampler."""

    positions: Ints
    #: What the sampler draws as it runs out, which moves its generator.
    last_draw: Callable[[], Any] | None = None


def covers(sampler: Any, length: int) -> bool:
    """Whether this is torch's sequential, random or distributed sampler, over all the rows."""
    kind = type(sampler)
    if kind is SequentialSampler:
        return len(sampler) == length
    if kind is RandomSampler:
        counts = {len(sampler.data_source), sampler.num_samples}
        return not sampler.replacement and counts == {length} != {0}
    if kind is DistributedSampler:
        is_current = abs(sampler.total_size - length) < sampler.num_replicas
        return 0 < len(sampler.dataset) == length and is_current
    return False


def can_draw_ahead(sampler: Any, length: int) -> bool:
    """Whether drawing another sampler's epoch at its start is the same as drawing as it goes."""
    kind = type(sampler)
    if kind is RandomSampler:
        count = len(sampler.data_source)
        draws_once = not sampler.replacement and sampler.num_samples <= count
        return 0 < count <= length and (sampler.generator is None or draws_once)
    if kind is WeightedRandomSampler:
        return len(sampler.weights) <= length and sampler.weights.is_cpu
    if kind is DistributedSampler:
        count = len(sampler.dataset)
        return 0 < count <= length and abs(sampler.total_size - count) < sampler.num_replicas
    return kind is SubsetRandomSampler and positions_in(sampler.indices, length) is not None


def shuffled(count: int, generator: torch.Generator | None, draws: Draws) -> Drawn:
    """What ``RandomSampler`` gives by default."""
    if generator is None:
        return Drawn(permutation(count, draws.key(None)))
    positions = draws.using(generator, lambda: permutation(count, generator))
    return Drawn(positions, lambda: permutation(count, generator))


def _random(sampler: Any, draws: Draws) -> Drawn:
    count, wanted = len(sampler.data_source), sampler.num_samples
    if not sampler.replacement and wanted <= count:
        positions, last_draw = shuffled(count, sampler.generator, draws)
        return Drawn(positions[:wanted], last_draw if wanted == count else None)
    generator = torch.Generator().manual_seed(draws.key(None))
    if sampler.replacement:
        return Drawn(torch.randint(count, (wanted,), generator=generator, device="cpu").numpy())
    rounds = [permutation(count, generator) for _ in range(-(-wanted // count))]
    return Drawn(np.concatenate(rounds)[:wanted])


def draw_ahead(sampler: Any, length: int, epoch: int, draws: Draws) -> Drawn:
    """The epoch of a sampler that passes ``can_draw_ahead``, over ``length`` rows."""
    if type(sampler) is RandomSampler:
        return _random(sampler, draws)
    if type(sampler) is DistributedSampler:
        seed = sampler.seed + epoch if sampler.shuffle else None
        shares = Strided(Whole(len(sampler.dataset)), seed)  # type: ignore[arg-type]
        return Drawn(shares.share(shard_of(sampler)).rows())
    generator = sampler.generator
    if type(sampler) is WeightedRandomSampler:
        arguments = sampler.weights, sampler.num_samples, sampler.replacement
        drawn = draws.using(generator, lambda: torch.multinomial(*arguments, generator=generator))
        return Drawn(drawn.numpy())
    indices = positions_in(sampler.indices, length)
    assert indices is not None
    source = generator or torch.default_generator
    return Drawn(indices[draws.using(source, lambda: permutation(len(indices), source))])


def shard_of(sampler: DistributedSampler[Any], even_batches: bool = True) -> Shard:
    if not even_batches:
        return Shard(sampler.rank, sampler.num_replicas, "none")
    return Shard(sampler.rank, sampler.num_replicas, "drop" if sampler.drop_last else "repeat")


class Strided(Shares):
    """``DistributedSampler``'s epoch: rows dealt out one by one, and padded with the first."""

    def __init__(self, order: Order, seed: int | None) -> None:
        self._order, count = order, len(order)
        self._positions = np.arange(count) if seed is None else permutation(count, seed)

    def lengths(self, world_size: int) -> Ints:
        return (len(self._order) - np.arange(world_size) + world_size - 1) // world_size

    def own(self, rank: int, world_size: int) -> Order:
        return self._order.select(self._positions[rank::world_size].copy())

    def share(self, shard: Shard) -> Order:
        total = shard.length(self.lengths(shard.world_size)) * shard.world_size
        positions = self._positions
        if total != len(positions):
            positions = np.resize(positions, total)
        return self._order.select(positions[shard.rank :: shard.world_size].copy())
