"""A whole epoch of one of torch's own samplers at once, from the very draws that it would make."""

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

from easyloader.loader.chance import Chance
from easyloader.loader.tables import as_positions
from easyloader.order.grid import Ints
from easyloader.order.seeds import permutation


class Drawn(NamedTuple):
    #: None stands for every position in turn.
    positions: Ints | None
    #: What the sampler draws as it runs out, which moves its generator.
    last_draw: Callable[[], Any] | None = None


def can_read_ahead(sampler: Any, length: int) -> bool:
    """Whether drawing everything at the start is the same as drawing as the loop goes."""
    kind = type(sampler)
    if kind is SequentialSampler:
        return len(sampler) == length
    if kind is RandomSampler:
        count = len(sampler.data_source)
        draws_once = not sampler.replacement and sampler.num_samples <= count
        return 0 < count <= length and (sampler.generator is None or draws_once)
    if kind is WeightedRandomSampler:
        return len(sampler.weights) <= length and sampler.weights.is_cpu
    if kind is DistributedSampler:
        count, ranks = len(sampler.dataset), sampler.num_replicas
        return 0 < count <= length and abs(sampler.total_size - count) < ranks
    return kind is SubsetRandomSampler


def shuffled(count: int, generator: torch.Generator | None, chance: Chance) -> Drawn:
    """What ``RandomSampler`` gives by default."""
    if generator is None:
        return Drawn(permutation(count, chance.key(None)))
    positions = chance.using(generator, lambda: permutation(count, generator))
    return Drawn(positions, lambda: permutation(count, generator))


def _random(sampler: Any, chance: Chance) -> Drawn:
    count, wanted = len(sampler.data_source), sampler.num_samples
    if not sampler.replacement and wanted <= count:
        positions, last_draw = shuffled(count, sampler.generator, chance)
        assert positions is not None
        return Drawn(positions[:wanted], last_draw if wanted == count else None)
    generator = torch.Generator().manual_seed(chance.key(None))
    if sampler.replacement:
        return Drawn(torch.randint(count, (wanted,), generator=generator, device="cpu").numpy())
    rounds = [permutation(count, generator) for _ in range(-(-wanted // count))]
    return Drawn(np.concatenate(rounds)[:wanted])


def _distributed(sampler: Any, epoch: int) -> Drawn:
    count = len(sampler.dataset)
    positions = permutation(count, sampler.seed + epoch) if sampler.shuffle else np.arange(count)
    if sampler.total_size != count:
        positions = np.resize(positions, sampler.total_size)
    return Drawn(positions[sampler.rank :: sampler.num_replicas].copy())


def read_ahead(sampler: Any, length: int, epoch: int, chance: Chance) -> Drawn:
    """The epoch of a sampler that passes ``can_read_ahead``, over ``length`` rows."""
    kind = type(sampler)
    if kind is SequentialSampler:
        return Drawn(None)
    if kind is RandomSampler:
        return _random(sampler, chance)
    if kind is DistributedSampler:
        return _distributed(sampler, epoch)
    generator = sampler.generator
    if kind is WeightedRandomSampler:
        arguments = sampler.weights, sampler.num_samples, sampler.replacement
        draws = chance.using(generator, lambda: torch.multinomial(*arguments, generator=generator))
        return Drawn(draws.numpy())
    indices = as_positions(sampler.indices, length)
    source = generator or torch.default_generator
    return Drawn(indices[chance.using(source, lambda: permutation(len(indices), source))])
