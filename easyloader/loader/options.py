"""Checking the options that torch's loader lacks, and grouping them for the code that uses them."""

from typing import Any

from torch.utils.data import (
    DistributedSampler,
    SubsetRandomSampler,
    default_collate,
    default_convert,
)

from easyloader.compat import lightning
from easyloader.compat.torch_datasets import Needs
from easyloader.dataset.table import Table
from easyloader.errors import whole_number
from easyloader.loader.ordering import OrderOptions
from easyloader.loader.samplers import OwnSampler, sampler_of
from easyloader.loader.sampling import Sampling
from easyloader.loader.stages.collate import Collation
from easyloader.loader.weights import Weights

_ORDER_OPTIONS = "weights", "balance", "epoch_size", "shuffle_window", "shuffle_seed"


def given_order_options(options: Any) -> list[str]:
    """The names of the options that were given and that change the order."""
    given = [name for name in _ORDER_OPTIONS if getattr(options, name) is not None]
    return [*given, "distributed"] if options.distributed else given


def check(options: Any, table: Table | None) -> None:
    """Refuse options that are invalid, that conflict, or that the dataset cannot support."""
    if options.output not in ("torch", "numpy"):
        raise ValueError(f'output must be "torch" or "numpy", not {options.output!r}')
    if options.output == "numpy" and (options.device is not None or options.sparse):
        option = "sparse" if options.sparse else "device"
        raise ValueError(f'{option} needs tensors, which output="numpy" does not give')
    for name in ("transform", "sample_transform"):
        if (function := getattr(options, name)) is not None and not callable(function):
            raise TypeError(f"{name} must be callable, not {function!r}")
    if options.weights is not None and options.balance is not None:
        raise ValueError("weights and balance both set how rows are drawn; give only one")
    if table is None:
        flags = {"pad_value": options.pad_value is not None, "sparse": options.sparse}
        flags["return_ids"] = options.return_ids
        if needy := given_order_options(options) + [name for name in flags if flags[name]]:
            raise ValueError(f"{needy[0]} needs a map-style dataset that has a length")


def _whole_or_none(name: str, value: Any, minimum: int = 1) -> int | None:
    return None if value is None else whole_number(name, value, minimum=minimum)


def order_options(options: Any, dataset: Any, table: Table | None, shuffle: bool) -> OrderOptions:
    if (options.rank is None) != (options.world_size is None):
        raise ValueError("rank and world_size must be given together")
    world_size = _whole_or_none("world_size", options.world_size)
    rank = _whole_or_none("rank", options.rank, minimum=0)
    if rank is not None and world_size is not None and rank >= world_size:
        raise ValueError(f"rank must be below world_size {world_size}, not {rank}")
    weights = None
    if table is not None and options.weights is not None:
        weights = Weights("weights", options.weights, dataset, table)
    elif table is not None and options.balance is not None:
        weights = Weights("balance", options.balance, dataset, table)
    return OrderOptions(
        shuffle,
        options.shuffle_seed,
        _whole_or_none("shuffle_window", options.shuffle_window),
        weights,
        _whole_or_none("epoch_size", options.epoch_size),
        options.distributed,
        rank,
        world_size,
        options.even_batches,
    )


def check_sampler(loader: Any, sampling: Sampling) -> None:
    """Refuse options that the user's sampler would leave without effect."""
    ordering, sampler, options = sampling.ordering, sampling.sampler, loader._options
    idle = given_order_options(options)
    if ordering is not None and ordering.sampler is None:
        if ordering.options.epoch_size is not None:
            if not ordering.options.is_random:
                raise ValueError("epoch_size needs shuffle=True, weights or balance")
            len(ordering)  # Raises if there are too few rows.
        return
    if isinstance(lightning.wrapped_sampler(sampler), OwnSampler):
        is_sharded = not isinstance(sampler, OwnSampler) or sampler.options.distributed
        idle = ["distributed"] if options.distributed and not is_sharded else []
    elif isinstance(sampler, DistributedSampler):
        idle = [name for name in idle if name != "distributed"]
    if idle:
        raise ValueError(f"{idle[0]} cannot be combined with a sampler that sets the order itself")


def collation_of(loader: Any) -> Collation:
    options = loader._options
    collate_fn, batched = loader.collate_fn, loader.batch_sampler is not None
    if isinstance(collate_fn, Collation):
        collate_fn = collate_fn.collate_fn
    if collate_fn is (default_collate if batched else default_convert):
        collate_fn = None
    return Collation(
        collate_fn,
        options.sample_transform,
        options.transform,
        options.pad_value,
        options.sparse,
        options.output,
        options.return_ids,
        batched,
    )


def needs_of(loader: Any, indices: Any) -> Needs:
    """What a loader needs of its table. ``indices`` is a batch from its sampler, or empty."""
    collation, sampler = collation_of(loader), sampler_of(loader)
    starter = loader.worker_init_fn if loader.num_workers else None
    return Needs(
        exact_samples=collation.takes_samples,
        vectorize=loader._options.vectorize and collation.batched,
        edited_in_workers=starter is not None and not lightning.is_worker_seeder(starter),
        indices=sampler.indices if type(sampler) is SubsetRandomSampler else indices,
    )
