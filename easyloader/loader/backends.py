"""Loaders that build their own dataset."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch.utils.data import DistributedSampler

from easyloader.dataset import ArrayDataset, DFDataset, EasyDataset, H5Dataset
from easyloader.loader.base import EasyDataLoader
from easyloader.loader.lightning import wrapped_sampler
from easyloader.signatures import forwards_to, options_of
from easyloader.storage.hdf5.source import DataPath

if TYPE_CHECKING:
    import pandas as pd

_DATASET_OPTIONS = {option.name for option in options_of(EasyDataset.__init__)}
_LOADER_OPTIONS = {"dataset", *(option.name for option in options_of(EasyDataLoader.__init__))}

#: What each loader-built dataset was built from.
_arguments: weakref.WeakKeyDictionary[EasyDataset, dict[Any, Any]] = weakref.WeakKeyDictionary()


def _carried_by_sampler(options: dict[str, Any], arguments: dict[Any, Any]) -> EasyDataset | None:
    """Lightning calls a loader's constructor again with a new sampler, which has the dataset.

    Building a second one would draw a second sample.
    """
    sampler = wrapped_sampler(
        getattr(options.get("batch_sampler"), "sampler", options.get("sampler"))
    )
    dataset = getattr(
        sampler, "dataset" if isinstance(sampler, DistributedSampler) else "data_source", None
    )
    earlier = _arguments.get(dataset) if isinstance(dataset, EasyDataset) else None
    same = earlier is not None and earlier.keys() == arguments.keys()
    return (
        dataset
        if earlier and same and all(earlier[key] is arguments[key] for key in earlier)
        else None
    )


def _dataset(
    build: Callable[..., EasyDataset], options: dict[str, Any], **source: Any
) -> EasyDataset:
    """Build a dataset from its share of the options, which are taken out."""
    own = {name: options.pop(name) for name in _DATASET_OPTIONS & options.keys()}
    if unknown := options.keys() - _LOADER_OPTIONS:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    (first, data), given = next(iter(source.items())), options.pop("dataset")
    if (data is None) == (given is None):
        raise TypeError(f"give {first}, or a dataset that is already built, but not both")
    if given is not None:
        if "shuffle_seed" in own:
            options["shuffle_seed"] = own.pop("shuffle_seed")
        if own:
            raise TypeError(f"{min(own)} has no effect on a dataset that is already built")
        return given
    arguments = source | own
    dataset = _carried_by_sampler(options, arguments)
    if dataset is None:
        dataset = build(**arguments)
        _arguments[dataset] = arguments
    return dataset


class ArrayDataLoader(EasyDataLoader[Any]):
    """Builds an :class:`~easyloader.ArrayDataset`, exposed as ``.dataset``, and loads it.

    It takes that dataset's arguments and :class:`EasyDataLoader`'s.
    """

    dataset: ArrayDataset

    @forwards_to(EasyDataset.__init__, EasyDataLoader.__init__)
    def __init__(
        self,
        arrays: Any = None,
        ids: Any = None,
        *,
        shuffle: bool | None = False,
        dataset: ArrayDataset | None = None,
        **options: Any,
    ) -> None:
        options |= {"dataset": dataset, "shuffle": shuffle}
        super().__init__(_dataset(ArrayDataset, options, arrays=arrays, ids=ids), **options)


class DFDataLoader(EasyDataLoader[Any]):
    """Builds a :class:`~easyloader.DFDataset`, exposed as ``.dataset``, and loads it.

    It takes that dataset's arguments and :class:`EasyDataLoader`'s.
    """

    dataset: DFDataset

    @forwards_to(EasyDataset.__init__, EasyDataLoader.__init__)
    def __init__(
        self,
        df: "pd.DataFrame | None" = None,
        columns: Any = None,
        ids: Any = None,
        *,
        shuffle: bool | None = False,
        dataset: DFDataset | None = None,
        **options: Any,
    ) -> None:
        options |= {"dataset": dataset, "shuffle": shuffle}
        super().__init__(_dataset(DFDataset, options, df=df, columns=columns, ids=ids), **options)


class H5DataLoader(EasyDataLoader[Any]):
    """Builds an :class:`~easyloader.H5Dataset`, exposed as ``.dataset``, and loads it.

    It takes that dataset's arguments and :class:`EasyDataLoader`'s.
    """

    dataset: H5Dataset

    @forwards_to(EasyDataset.__init__, EasyDataLoader.__init__)
    def __init__(
        self,
        data_path: DataPath | None = None,
        keys: Any = None,
        ids: Any = None,
        *,
        locking: bool | str | None = None,
        shuffle: bool | None = False,
        dataset: H5Dataset | None = None,
        **options: Any,
    ) -> None:
        options |= {"dataset": dataset, "shuffle": shuffle}
        source = {"data_path": data_path, "keys": keys, "ids": ids, "locking": locking}
        super().__init__(_dataset(H5Dataset, options, **source), **options)
