"""A loader over HDF5 files."""

from typing import Any

from easyloader.dataset import H5Dataset
from easyloader.loader.base import EasyDataLoader
from easyloader.loader.building import dataset_and_options
from easyloader.signatures import forwards_to
from easyloader.storage.hdf5.opening import DataPath


class H5DataLoader(EasyDataLoader[Any]):
    """Builds an :class:`~easyloader.H5Dataset`, exposed as ``.dataset``, and loads it.

    It takes that dataset's arguments and :class:`EasyDataLoader`'s.
    """

    dataset: H5Dataset

    @forwards_to(H5Dataset.__init__, EasyDataLoader.__init__)
    def __init__(
        self,
        data_path: DataPath | None = None,
        keys: Any = None,
        ids: Any = None,
        *,
        shuffle: bool | None = False,
        dataset: H5Dataset | None = None,
        **options: Any,
    ) -> None:
        source = {"data_path": data_path, "keys": keys, "ids": ids}
        super().__init__(
            shuffle=shuffle, **dataset_and_options(H5Dataset, dataset, source, options)
        )
