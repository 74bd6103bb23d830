"""A dataset over HDF5 files."""

from collections.abc import KeysView, Mapping
from typing import Any, Unpack

import numpy as np

from easyloader.columns.base import Column
from easyloader.columns.composed import Stacked
from easyloader.dataset.base import Contents, DatasetOptions, EasyDataset, budget_in
from easyloader.dataset.labels import id_column, single_column
from easyloader.dataset.table import closed_on_failure
from easyloader.signatures import forwards_to
from easyloader.storage.hdf5.layout import ReadPath
from easyloader.storage.hdf5.opening import DataPath
from easyloader.storage.hdf5.source import Source
from easyloader.tree import Tree


def _named_in(keys: Any) -> list[Any]:
    if not isinstance(keys, Mapping | list | tuple):
        return [keys]
    return [
        key
        for inner in (keys.values() if isinstance(keys, Mapping) else keys)
        for key in _named_in(inner)
    ]


class H5Dataset(EasyDataset):
    """Rows of HDF5 files, read as they are needed.

    Args:
        data_path: A path, a list of paths, a glob (in natural order: 2 before 10) or an open
            ``h5py.File``.
        keys: ``"x"`` gives one array, a list a tuple and a dict a dict; an inner list stacks
            columns into a matrix. ``*`` stands for each member of a group, one row each. None is
            every top-level dataset but the one that ``ids`` names, as a dict.
        ids: A key, or an ID for each row. By default, the rows' positions or, with ``*``, the
            members' names.
        locking: Passed to ``h5py.File``.
        storage_options: For URLs, passed to fsspec.
        options: As for :class:`EasyDataset`.
    """

    @forwards_to(EasyDataset.__init__)
    def __init__(
        self,
        data_path: DataPath,
        keys: Any = None,
        ids: Any = None,
        *,
        locking: bool | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **options: Unpack[DatasetOptions],
    ) -> None:
        self._source = source = Source(data_path, locking, budget_in(options), storage_options)
        with closed_on_failure(source):
            if isinstance(keys, KeysView | np.ndarray):
                keys = list(map(str, keys))
            elif keys is None:
                skipped = ids.strip("/") if isinstance(ids, str) else None
                keys = {key: key for key in source.top_level_datasets() if key != skipped}
            source.look_up([*_named_in(keys), *[ids] * isinstance(ids, str)])
            fields = self._parse(keys, stacks=False)
            source.require_equal_lengths()
            ids = id_column(
                source.member_names if ids is None else ids, sum(source.lengths), self._named
            )
            contents = Contents(fields, ids, files=source, file_lengths=source.lengths)
            super().__init__(contents, **options)

    def _parse(self, keys: Any, stacks: bool) -> Tree:
        if isinstance(keys, Mapping | list | tuple) and not keys:
            raise ValueError("keys names no datasets")
        if isinstance(keys, Mapping):
            return {name: self._parse(inner, stacks=True) for name, inner in keys.items()}
        if not isinstance(keys, list | tuple):
            return self._source.field(keys)
        if stacks:
            return Stacked([self._named(key) for key in keys])
        return tuple(self._parse(inner, stacks=True) for inner in keys)

    def _named(self, name: Any) -> Column:
        column = single_column(self._source.field(name), name)
        self._source.require_equal_lengths(name)
        return column

    @property
    def read_paths(self) -> dict[str, ReadPath]:
        """For each key, the path that its reads take and the reason."""
        return dict(self._source.read_paths)
