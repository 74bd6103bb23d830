"""A loader over a DataFrame."""

from typing import Any

from easyloader.dataset import DFDataset
from easyloader.loader.base import EasyDataLoader
from easyloader.loader.building import dataset_and_options
from easyloader.signatures import forwards_to


class DFDataLoader(EasyDataLoader[Any]):
    """Builds a :class:`~easyloader.DFDataset`, exposed as ``.dataset``, and loads it.

    It takes that dataset's arguments and :class:`EasyDataLoader`'s.
    """

    dataset: DFDataset

    @forwards_to(DFDataset.__init__, EasyDataLoader.__init__)
    def __init__(
        self,
        df: Any = None,
        columns: Any = None,
        ids: Any = None,
        *,
        shuffle: bool | None = False,
        dataset: DFDataset | None = None,
        **options: Any,
    ) -> None:
        source = {"df": df, "columns": columns, "ids": ids}
        super().__init__(
            shuffle=shuffle, **dataset_and_options(DFDataset, dataset, source, options)
        )
