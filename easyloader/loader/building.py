"""Sharing one constructor's options between a dataset and its loader."""

from collections.abc import Callable
from typing import Any

from easyloader.compat import lightning
from easyloader.dataset import EasyDataset
from easyloader.loader.base import EasyDataLoader
from easyloader.signatures import options_of

_DATASET_OPTIONS = {option.name for option in options_of(EasyDataset.__init__)}
_LOADER_OPTIONS = {"dataset", *(option.name for option in options_of(EasyDataLoader.__init__))}


def dataset_from(build: Callable[..., EasyDataset], options: dict[str, Any], **source: Any) -> Any:
    """Build a dataset from its share of the options, which are taken out."""
    own = {name: options.pop(name) for name in _DATASET_OPTIONS & options.keys()}
    if unknown := options.keys() - _LOADER_OPTIONS:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    (first, data), given = next(iter(source.items())), options.pop("dataset")
    if (data is None) == (given is None):
        raise TypeError(f"give {first}, or a dataset that is already built, but not both")
    if given is None:
        # Lightning's copy must have the rows of the original, which may have been sampled since.
        original = lightning.loader_being_rebuilt()
        return build(**source, **own) if original is None else original.dataset
    if "shuffle_seed" in own:
        options["shuffle_seed"] = own.pop("shuffle_seed")
    if own:
        raise TypeError(f"{min(own)} has no effect on a dataset that is already built")
    return given
