"""A dataset over HDF5 files."""

import os
from collections.abc import Iterable, KeysView, Mapping
from typing import Any, Unpack

import numpy as np

from easyloader.columns.base import Column
from easyloader.columns.composed import Channels, Stacked
from easyloader.dataset.arguments import combinations, lists_names, refuse_loader_options
from easyloader.dataset.base import Contents, DatasetOptions, EasyDataset, budget_in
from easyloader.dataset.categories import Categories
from easyloader.dataset.labels import id_column, is_name, single_column
from easyloader.dataset.per_field import is_integer, named_fields, zip_fields
from easyloader.dataset.resources import closed_on_failure
from easyloader.signatures import forwards_to
from easyloader.storage.hdf5.layout import ReadPath
from easyloader.storage.hdf5.opening import DataPath
from easyloader.storage.hdf5.source import Source
from easyloader.tree import Tree


def _fields_in(keys: Any, axis: Any) -> Iterable[tuple[Any, Any]]:
    """Each entry of a list or dict of keys, with its share of ``axis``."""
    fields = dict(keys) if isinstance(keys, Mapping) else tuple(keys)
    if not isinstance(axis, Mapping | list | tuple):
        axis = [axis] * len(fields)
    pairs = zip_fields(lambda *pair: pair, fields, axis, "axis", default=0)
    return named_fields(pairs).values()


def _keys_with_axes(keys: Any, axis: Any) -> list[tuple[Any, int]]:
    """Every key in a nested list or dict, with the axis that holds its rows."""
    if not isinstance(keys, Mapping | list | tuple):
        ((_, axis),) = _fields_in([keys], axis)
        if not is_integer(axis):
            raise TypeError(f"axis must be an integer, not {axis!r}")
        return [(keys, int(axis))]
    return [pair for inner in _fields_in(keys, axis) for pair in _keys_with_axes(*inner)]


def _same_column(key: str, other: Any, is_coded: bool) -> bool:
    """Whether two keys name one column: extra slashes, or a last step ``codes``, do not count."""

    def steps(spelling: str) -> list[str]:
        found = [step for step in spelling.split("/") if step not in ("", ".")]
        return found[:-1] if is_coded and found[-1:] == ["codes"] else found

    if not isinstance(other, str):
        return False
    # Where the column is plain text, the other dataset may still have had codes for it.
    return steps(other) in (steps(key), [*steps(key), "codes"])


def _file_names(paths: list[str]) -> list[str]:
    """Each file's name, with as many of its folders as tell the files apart."""
    steps = [path.replace(os.sep, "/").split("/") for path in paths]
    depth = 1
    while len({tuple(path[-depth:]) for path in steps}) < len(set(map(tuple, steps))):
        depth += 1
    return ["/".join(path[-depth:]) for path in steps]


class H5Dataset(EasyDataset):
    """Rows of HDF5 files, read as they are needed.

    Values mean what their writer meant: netCDF's are unpacked, AnnData's categories share one set
    of codes over all files, and so on.

    Args:
        data_path: A path, a list of paths, a glob (in natural order: 2 before 10) or an open
            ``h5py.File``.
        keys: ``"x"`` gives one array, a list a tuple and a dict a dict; an inner list stacks
            columns into a matrix, or images into channels. ``*`` stands for each member of a
            group, one row each, and ``"table/a"`` for a field of a compound. None is every
            top-level dataset but the one that ``ids`` names, as a dict.
        ids: A key, or an ID for each row. By default, the rows' positions or, with ``*``, the
            members' names.
        locking: Passed to ``h5py.File``.
        raw: Give values as they are stored.
        axis: The axis that holds the rows, or a list or dict with one for each field.
        one_row_per_file: Make all of a key one row in each file. The files' names are then the
            default IDs.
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
        raw: bool = False,
        axis: Any = 0,
        one_row_per_file: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        **options: Unpack[DatasetOptions],
    ) -> None:
        refuse_loader_options(self, options)
        if one_row_per_file and axis != 0:
            raise ValueError("one_row_per_file makes all of a key one row, so axis cannot apply")
        categories = Categories(options.pop("categories", None), blank_is_missing=True)
        #: The axis of a key that is no field, such as one that only ``ids`` names.
        self._other_axis = 0 if isinstance(axis, Mapping | list | tuple) else axis
        self._source = source = Source(
            data_path, locking, budget_in(options), storage_options,
            raw=raw, one_row_per_file=one_row_per_file,
        )  # fmt: skip
        with closed_on_failure(source):
            if isinstance(keys, KeysView | np.ndarray):
                keys = list(map(str, keys))
            elif keys is None:
                skipped = ids.strip("/") if isinstance(ids, str) else None
                keys = {key: key for key in source.default_keys() if key != skipped}
            wanted = _keys_with_axes(keys, axis)
            self._axes = {key: own for key, own in wanted if isinstance(key, str)}
            if isinstance(ids, str):
                wanted.append((ids, self._axis_of(ids)))
            source.look_up(wanted)
            fields = self._parse(keys, axis, categories, stacks=False)
            categories.require_known([*self._axes, *categories.labels])
            source.lengths.require_equal()
            lengths = source.lengths.of_files
            if ids is None and one_row_per_file:
                ids = _file_names([file.path for file in source.files])
            ids = id_column(source.member_names if ids is None else ids, sum(lengths), self._named)
            contents = Contents(
                fields, ids, files=source, file_lengths=lengths, categories=categories.labels
            )
            super().__init__(contents, **options)

    def _parse(self, keys: Any, axis: Any, categories: Categories, stacks: bool) -> Tree:
        """The columns for ``keys``. With ``stacks``, a list is stacked into one column."""
        if not isinstance(keys, Mapping | list | tuple):
            ((key, axis),) = _keys_with_axes(keys, axis)
            return self._coded(key, self._source.field(key, axis), categories)
        if not keys:
            raise ValueError("keys names no datasets")
        fields = [self._parse(*inner, categories, stacks=True) for inner in _fields_in(keys, axis)]
        if isinstance(keys, Mapping):
            return dict(zip(keys, fields, strict=True))
        if not stacks:
            return tuple(fields)
        self._source.lengths.require_equal()
        columns = list(map(single_column, fields, keys))
        return Channels(columns) if len(columns[0].spec.row_shape) > 1 else Stacked(columns)

    def _axis_of(self, key: str) -> int:
        return self._axes.get(key, self._other_axis)

    def _coded(self, key: str, field: Tree, categories: Categories) -> Tree:
        """A field with the ``categories`` option applied to it, and to a compound's fields."""
        if isinstance(field, dict):
            field = {
                name: self._coded(f"{key}/{name}", inner, categories)
                for name, inner in field.items()
            }
        own = self._source.labels.get(key)
        categories.respell(key, lambda other: _same_column(key, other, own is not None))
        return categories.apply(key, field, own)

    def _is_name(self, given: Any) -> bool:
        return is_name(given) or lists_names(given, len(self), self._source.has_key)

    def _named(self, name: Any) -> Column:
        if isinstance(name, list):
            return combinations([self._named(one) for one in name])
        field = self._source.field(name, self._axis_of(name))
        self._source.lengths.require_equal(name)
        return single_column(field, name)

    @property
    def read_paths(self) -> dict[str, ReadPath]:
        """For each key, the path that its reads take and the reason."""
        return dict(self._source.read_paths)
