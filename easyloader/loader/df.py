"""A loader over a DataFrame."""

from typing import Any

from easyloader.dataset import DFDataset, EasyDataset
from easyloader.loader.base import EasyDataLoader
from easyloader.loader.building import dataset_from
from easyloader.signatures import forwards_to


class DFDataLoader(EasyDataLoader[Any]):
    """Builds a :class:`~easyloader.DFDataset`, exposed as ``.dataset``, and loads it.

    It takes that dataset's arguments and :class:`EasyDataLoader`'s.
    """

    dataset: DFDataset

    @forwards_to(EasyDataset.__init__, EasyDataLoader.__init__)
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
        options |= {"dataset": dataset, "shuffle": shuffle}
        super().__init__(
            dataset_from(DFDataset, options, df=df, columns=columns, ids=ids), **options
        )
