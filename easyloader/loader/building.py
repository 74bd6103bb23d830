"""Dividing the options of ``ArrayDataLoader`` and its kin between the dataset and the loader."""

from functools import cache
from typing import Any

from easyloader.compat import lightning
from easyloader.dataset import EasyDataset
from easyloader.loader.base import EasyDataLoader
from easyloader.signatures import options_of


@cache
def _option_names(constructor: Any) -> frozenset[str]:
    return frozenset(option.name for option in options_of(constructor))


def dataset_and_options(
    kind: type[EasyDataset],
    built: EasyDataset | None,
    source: dict[str, Any],
    options: dict[str, Any],
) -> dict[str, Any]:
    """The arguments for ``EasyDataLoader``: a dataset, and the options that it did not take.

    Args:
        kind: The class of dataset to build.
        built: The dataset that the user gave in place of its data, if any.
        source: The dataset's positional arguments by name, the first of which is the data.
        options: Keywords for the dataset and for the loader.
    """
    names = _option_names(kind.__init__)
    if unknown := options.keys() - names - _option_names(EasyDataLoader.__init__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    data_name = next(iter(source))
    if (source[data_name] is None) == (built is None):
        raise TypeError(f"give {data_name}, or a dataset that is already built, but not both")
    if built is not None:
        names -= {"shuffle_seed"}  # The loader takes this one too.
    for_dataset = {name: value for name, value in source.items() if value is not None}
    for_dataset |= {name: value for name, value in options.items() if name in names}
    for_loader = {name: value for name, value in options.items() if name not in names}
    original = lightning.loader_being_rebuilt()
    if built is None:
        # Lightning's copy must have the rows of the original, which may have been sampled since.
        built = kind(**for_dataset) if original is None else original.dataset
    elif for_dataset and original is None:
        raise TypeError(f"{min(for_dataset)} has no effect on a dataset that is already built")
    return {"dataset": built, **for_loader}
