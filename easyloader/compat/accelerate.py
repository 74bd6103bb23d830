"""What this library relies on in Accelerate.

Accelerate drops the loader and runs torch's loop over its dataset, batch sampler and
``collate_fn``. ``prepare`` deals the batches out to the ranks, while ``skip_first_batches`` alone
does not. ``use_seedable_sampler`` replaces any ``RandomSampler`` in the batch sampler.
"""

from easyloader.compat.callers import find_caller


def is_dealing() -> bool:
    """Whether Accelerate is calling a sampler to deal its batches out to the ranks itself."""
    dealers = "BatchSamplerShard.", "DataLoaderDispatcher."
    return any(find_caller(("accelerate",), dealer) for dealer in dealers)
