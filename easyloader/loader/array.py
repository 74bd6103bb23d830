"""A loader over arrays."""

from typing import Any

from easyloader.dataset import ArrayDataset
from easyloader.loader.base import EasyDataLoader
from easyloader.loader.building import dataset_and_options
from easyloader.signatures import forwards_to


class ArrayDataLoader(EasyDataLoader[Any]):
    """Builds an :class:`~easyloader.ArrayDataset`, exposed as ``.dataset``, and loads it.

    It takes that dataset's arguments and :class:`EasyDataLoader`'s.
    """

    dataset: ArrayDataset

    @forwards_to(ArrayDataset.__init__, EasyDataLoader.__init__)
    def __init__(
        self,
        arrays: Any = None,
        ids: Any = None,
        *,
        shuffle: bool | None = False,
        dataset: ArrayDataset | None = None,
        **options: Any,
    ) -> None:
        source = {"arrays": arrays, "ids": ids}
        super().__init__(
            shuffle=shuffle, **dataset_and_options(ArrayDataset, dataset, source, options)
        )
