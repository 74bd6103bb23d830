"""What Lightning's prediction needs beyond a well-behaved sampler."""

from dataclasses import replace
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from easyloader.loader.samplers import OwnSampler, own_sampler
from easyloader.loader.sampling import shard_of
from easyloader.order.plan import Shard


def wrapped_sampler(sampler: Any) -> Any:
    """The sampler inside one of Lightning's wrappers, which deal its rows out one by one."""
    if isinstance(sampler, DistributedSampler):
        return getattr(sampler.dataset, "_sampler", sampler)
    return sampler


def shard_predictions(batch_sampler: Any, shard: Shard | None) -> None:
    """Have ``Trainer.predict``'s batch sampler yield this rank's whole grains, none repeated.

    Its wrapper tells prediction writers which rows went by, so the change is made inside it.
    """
    inner = getattr(batch_sampler, "_batch_sampler", None)
    if type(inner) is not BatchSampler:
        return
    own = wrapped_sampler(inner.sampler)
    if isinstance(inner.sampler, DistributedSampler):
        shard = shard_of(inner.sampler, even_batches=False)
    if not isinstance(own, OwnSampler) or shard is None:
        return
    if inner.sampler is own or not own.recipe.is_torchs(own.table()):
        recipe = replace(own.recipe, shard=replace(shard, balance="none"))
        inner.sampler = batch_sampler.sampler = own_sampler(own.data_source, recipe, own.generator)
