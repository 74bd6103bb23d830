"""What this library relies on in Lightning and Fabric, private names included.

They give a loader another sampler by calling its constructor again, with its attributes or with
the arguments that they recorded. Each function here is covered by ``tests/frameworks``.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from easyloader.compat.callers import find_caller

_PACKAGES = "lightning", "pytorch_lightning", "lightning_fabric"
_RECORDED = "saved_args", "saved_kwargs", "saved_arg_names", "saved_default_kwargs", "inside_init"


def loader_being_rebuilt() -> Any:
    """The loader that Lightning is making a copy of, if it is the one calling a constructor."""
    frame = find_caller(_PACKAGES, "_reinstantiate_wrapped_cls")
    return None if frame is None else frame.f_locals["orig_object"]


@contextmanager
def unrecorded(loader: Any) -> Iterator[None]:
    """Keep Lightning from taking the arguments of torch's constructor for the loader's own.

    In a hook it patches the constructors of the classes that exist when the hook starts. If ours
    was first imported inside the hook, only torch's is patched.
    """
    is_recorded = hasattr(loader, "__pl_saved_args")
    yield
    if not is_recorded:
        for name in _RECORDED:
            vars(loader).pop(f"__pl_{name}", None)


def set_sampler(batch_sampler: Any, sampler: Any) -> None:
    """Set a batch sampler's sampler without Lightning noticing.

    In a hook it records plain assignments and repeats them on its copy, which would overwrite the
    sampler that it gave that copy.
    """
    object.__setattr__(batch_sampler, "sampler", sampler)


def is_worker_seeder(function: Any) -> bool:
    """Whether a ``worker_init_fn`` is the one that ``seed_everything(workers=True)`` adds."""
    function = getattr(function, "func", function)
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return package in _PACKAGES and getattr(function, "__name__", "") == "pl_worker_init_function"


def predicting_batch_sampler(batch_sampler: Any) -> BatchSampler | None:
    """The batch sampler that ``Trainer.predict`` has wrapped to track indices, if this is that."""
    inner = getattr(batch_sampler, "_batch_sampler", None)
    return inner if type(inner) is BatchSampler else None


def wrapped_sampler(sampler: Any) -> Any:
    """The sampler inside one of Lightning's wrappers, which deal its rows out one by one."""
    if isinstance(sampler, DistributedSampler):
        return getattr(sampler.dataset, "_sampler", sampler)
    return sampler


def recount_batches(length: int, remaining: int) -> None:
    """If a Trainer is loading a state, have its count of batches leave just the remaining ones.

    It keeps its own count across a resume, and stops when that reaches ``len(loader)``. At another
    batch size or number of ranks it would cut the epoch short, or skip its validation.
    """
    frame = find_caller(_PACKAGES, "_FitLoop._load_combined_loader_states")
    if frame is None:
        return
    loop = frame.f_locals["self"]
    limit, progress = max(loop._combined_loader.limits), loop.epoch_loop.batch_progress
    if length < limit:  # Another loader is longer, and sets the length of the epoch.
        return
    done = limit if progress.is_last_batch else min(max(length - remaining, 0), limit)
    shift = done - progress.current.ready
    for count in ("ready", "started", "processed", "completed"):
        setattr(progress.current, count, getattr(progress.current, count) + shift)


def recount_epochs() -> None:
    """If a Trainer is saving a state within an epoch, have it count that epoch as begun.

    Once it has resumed from an epoch's last batch, its count of begun epochs is one short. It would
    take its later checkpoints for ones between epochs, and not give the loader its state back.
    """
    if (frame := find_caller(_PACKAGES, "_FitLoop.advance", depth=40)) is not None:
        progress = frame.f_locals["self"].epoch_progress
        for counts in (progress.total, progress.current):
            counts.ready = counts.started = max(counts.started, counts.processed + 1)
