"""A loader over HDF5 files."""

from collections.abc import Mapping
from typing import Any

from easyloader.dataset import EasyDataset, H5Dataset
from easyloader.loader.base import EasyDataLoader
from easyloader.loader.building import dataset_from
from easyloader.signatures import forwards_to
from easyloader.storage.hdf5.opening import DataPath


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
        raw: bool = False,
        axis: Any = 0,
        one_row_per_file: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        shuffle: bool | None = False,
        dataset: H5Dataset | None = None,
        **options: Any,
    ) -> None:
        options |= {"dataset": dataset, "shuffle": shuffle}
        source = {"data_path": data_path, "keys": keys, "ids": ids, "locking": locking}
        source |= {"raw": raw, "axis": axis, "one_row_per_file": one_row_per_file}
        source["storage_options"] = storage_options
        super().__init__(dataset_from(H5Dataset, options, **source), **options)
