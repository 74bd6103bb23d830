"""From keys to columns, over one file or many.

Each file gives a key a ``Part``: its stored array, and what a convention says that it means. The
arrays are arranged so that their rows come first, and cached as stored. They are then decoded,
joined end to end, and given one set of codes.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.axes import OneRow
from easyloader.columns.base import Column, Kind
from easyloader.columns.converted import decoded, ragged
from easyloader.columns.fields import presentable
from easyloader.columns.piecewise import piecewise
from easyloader.errors import listing
from easyloader.storage.cached import Cached
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.grains import cache_room
from easyloader.storage.hdf5 import marks
from easyloader.storage.hdf5.agreement import Agreement
from easyloader.storage.hdf5.conventions import meaning_of
from easyloader.storage.hdf5.conventions.anndata import sparse_shape
from easyloader.storage.hdf5.conventions.base import Site
from easyloader.storage.hdf5.conventions.netcdf import is_bare_dimension
from easyloader.storage.hdf5.conventions.pytables import Unconverted, h5py_cannot_read
from easyloader.storage.hdf5.conventions.records import member_meanings, members_of, opaque_as_bytes
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.joining import Part, as_categorical, joined, with_united_codes
from easyloader.storage.hdf5.keys import dataset_id, find, open_h5, some_keys, split_fields
from easyloader.storage.hdf5.layout import ReadPath
from easyloader.storage.hdf5.lengths import Lengths
from easyloader.storage.hdf5.members import Members, match, member_names, members_column
from easyloader.storage.hdf5.opening import DataPath, FileSet
from easyloader.storage.hdf5.sliced import SlicedDataset, ragged_type
from easyloader.storage.rearranged import StoredRows, along_axis, one_row_each, shape_of
from easyloader.tree import Tree, leaves, map_tree


def _text_and_ragged_rows(column: Column) -> Column:
    """Give HDF5's strings as ``str``, and its variable-length rows as ragged ones."""
    spec = column.spec
    if h5py.check_string_dtype(spec.dtype):
        return decoded(column)
    inner = None if spec.nests else ragged_type(spec.dtype)
    return column if inner is None else _text_and_ragged_rows(ragged(column, inner, (None,)))


def _presented(column: Column) -> Tree:
    return presentable(column, _text_and_ragged_rows)


def csr_shape(group: h5py.Group) -> tuple[int, int] | None:
    """The shape of the matrix, if this group is one in CSR form as AnnData writes it."""
    return sparse_shape(group, "csr")


class Source(FileSet):
    """HDF5 files with the same keys, read end to end.

    It is also the ``Reader`` that conventions are given, which ``plain``, ``members`` and
    ``reserve`` are for.
    """

    def __init__(
        self,
        data_path: DataPath,
        locking: bool | str | None,
        budget: int,
        storage_options: Mapping[str, Any] | None = None,
        *,
        raw: bool = False,
        one_row_per_file: bool = False,
    ) -> None:
        super().__init__(data_path, locking, budget, storage_options)
        self._budget, self.raw, self._one_row_per_file = budget, raw, one_row_per_file
        #: What ``*`` stood for in each row, once a key has had one.
        self.member_names: list[str] | None = None
        self.lengths = Lengths([file.path for file in self.files])
        #: For the keys read so far: the labels of those that hold codes, and how each is decoded.
        self.labels: dict[str, list[Any]] = {}
        self.summaries: dict[str, str] = {}
        #: What ``look_up`` found for a key and axis: a ``Part`` or ``Members`` for each file.
        self._found: dict[tuple[str, int], list[Any]] = {}
        #: The bytes of each key that conventions read whole.
        self._reserved: dict[str, int] = {}
        #: These let keys that name fields of one compound share one cache of it.
        self._compound_parts: dict[tuple[DataFile, str, int], Part] = {}
        self._compound_trees: dict[tuple[Any, ...], Tree] = {}

    def top_level_datasets(self) -> list[str]:
        """The first file's top-level datasets, except netCDF dimensions that have no data."""
        return self._top_level(with_images=False)

    def default_keys(self) -> list[str]:
        """The top-level datasets, and any top-level group of encoded images."""
        return self._top_level(with_images=True)

    def _top_level(self, with_images: bool) -> list[str]:
        h5 = open_h5(self.files[0])

        def holds_rows(name: str) -> bool:
            if found := dataset_id(h5, name):
                return not is_bare_dimension(h5py.Dataset(found))
            group = h5.get(name) if with_images else None
            return group is not None and marks.encoded_images(group) is not None

        with self.files[0].naming_faults("the top level"):
            names = list(filter(holds_rows, member_names(h5.id)))
        if not names:
            raise ValueError(
                f"{self.files[0].path} has no top-level datasets; name some of "
                f"{listing(some_keys(h5))} in keys"
            )
        return names

    def has_key(self, key: str) -> bool:
        h5 = open_h5(self.files[0])
        return bool(match(h5, key)[0]) if "*" in key else split_fields(h5, key)[0] in h5

    def look_up(self, keys: Iterable[tuple[str, int]]) -> None:
        """Find keys, each with its axis, ahead of ``field``, so that each file is opened once."""
        found: dict[tuple[str, int], list[Any]] = {}
        for key, axis in keys:
            if not isinstance(key, str):
                raise TypeError(f"a key must be a str, not {key!r}")
            if (key, axis) not in self._found:
                found[key, axis] = []
                self._reserved.pop(key.strip("/"), None)
        patterns = {key for key, _ in found if "*" in key and key not in open_h5(self.files[0])}
        agreements = {(key, axis): Agreement(key) for key, axis in found}
        for file in self.files if found else ():
            open_h5(file)
            for (key, axis), parts in found.items():
                if key in patterns:
                    parts.append(members_of(file, key))
                else:
                    part = self._part(file, key, axis)
                    meaning = agreements[key, axis].checked(file.path, part.meaning)
                    parts.append(replace(part, meaning=meaning))
        self._found |= found

    def field(self, key: str, axis: int = 0) -> Tree:
        """A key's rows over all files: a column or, for a compound type, a dict of columns."""
        self.look_up([(key, axis)])
        parts = self._found.pop((key, axis))
        if isinstance(parts[0], Members):
            return _presented(self._records(key, parts, axis))
        parts = self._coded_alike(parts)
        self.summaries[key] = parts[0].meaning.summary if parts[0].meaning else ""
        stored = self._arranged(key, parts, axis)
        arrays = [one for one in stored if isinstance(one, ChunkedArray)]
        forms = {(_row_form(one), part.fields) for one, part in zip(arrays, parts, strict=False)}
        if len(arrays) == len(parts) and len(forms) == 1:  # All files can share one cache.
            tree, lengths = self._decoded(parts, arrays, axis), list(map(len, arrays))
        else:
            trees = [
                self._assembled(part, axis) if one is None else self._decoded([part], [one], axis)
                for part, one in zip(parts, stored, strict=True)
            ]
            tree = joined(key, parts, trees, any_shape=self._one_row_per_file)
            lengths = [len(next(leaves(one))) for one in trees]
        last_axes = [None if one is None or axis else shape_of(one)[-1] for one in stored]
        self.lengths.note(key, lengths, last_axes)
        if not isinstance(tree, dict):
            return self._coded(key, "", tree, parts, lengths)
        return {name: self._coded(key, name, one, parts, lengths) for name, one in tree.items()}

    def stored(self, key: str, file: DataFile | None = None) -> Column:
        """One file's dataset, with its values as h5py gives them."""
        file = file or self.files[0]
        with file.naming_faults(f"key {key!r}"):
            found = find(file, key)
            if not isinstance(found, h5py.Group):
                return self._column(key, [self._open(file, key, found)])
            if csr_shape(found) is None:
                raise _group_refused(file, key, found)
        return self._assembled(self._part(file, key, 0), 0)

    def members(self, key: str, paths: Sequence[str], file: DataFile | None = None) -> Column:
        """One row from each of these datasets of one file, by default the first."""
        return self._members(key, [Members(file or self.files[0], key, paths, paths)])

    def plain(self, key: str, file: DataFile) -> Tree:
        return _presented(self.stored(key, file))

    def reserve(self, key: str, nbytes: int) -> bool:
        self._reserved[key] = self._reserved.get(key, 0) + nbytes
        return self._reserved[key] <= self._budget

    def _part(self, file: DataFile, key: str, axis: int) -> Part:
        """One file's share of a key, which may go on into the fields of a compound."""
        with file.naming_faults(f"key {key!r}"):
            path, fields = split_fields(file.h5(), key)
            if not fields:
                return self._open_part(file, key, axis)
            if (file, path, axis) not in self._compound_parts:
                self._compound_parts[file, path, axis] = self._open_part(file, path, axis)
        self._inherit_read_path(key, path)
        return replace(self._compound_parts[file, path, axis], fields=fields)

    def _open_part(self, file: DataFile, key: str, axis: int) -> Part:
        found = find(file, key)
        site = Site(self, file, key, found, row_axis=None if self._one_row_per_file else axis)
        meaning = meaning_of(site)
        if meaning is not None and meaning.rows is not None:
            self._inherit_read_path(key, site.main_key)
            return Part(file, key, (), None, meaning)
        if site.is_group:
            raise _group_refused(file, key, found)
        if self._one_row_per_file and found.shape == ():
            self.read_paths[key] = ReadPath("h5py", "it is a single value")
            value = ArrayColumn(f"key {key!r}", site.node[...][np.newaxis])
            return Part(file, key, (), value, meaning, is_scalar=True)
        return Part(file, key, (), self._open(file, key, found), meaning)

    def _inherit_read_path(self, key: str, origin: str | None) -> None:
        if origin in self.read_paths:
            self.read_paths[key] = self.read_paths[origin]

    def _open(self, file: DataFile, key: str, found: h5py.h5d.DatasetID) -> StoredRows:
        stored = self.open_dataset(file, key, found)
        if isinstance(stored, SlicedDataset) and h5py_cannot_read(found):
            return Unconverted(file, key, stored)
        return stored

    def _arranged(self, key: str, parts: list[Part], axis: int) -> list[StoredRows | None]:
        """Each file's stored array with its rows first; None where a convention has the rows."""
        name = f"key {key!r}"
        arrays = [part.stored for part in parts if part.stored is not None and not part.is_scalar]
        if self._one_row_per_file:
            arranged = iter(one_row_each(name, arrays, cache_room(self._budget)))
        else:
            arranged = (along_axis(array, axis, name) for array in arrays)
        return [
            part.stored if part.stored is None or part.is_scalar else next(arranged)
            for part in parts
        ]

    def _decoded(self, parts: Sequence[Part], stored: Sequence[StoredRows], axis: int) -> Tree:
        """The decoded rows of one file, or of several whose stored arrays share one cache."""
        first = parts[0]
        compound = (first.file, first.path, len(parts), axis)
        if first.fields and compound in self._compound_trees:
            return first.picked(self._compound_trees[compound])
        decoders = [part.meaning.decoder if part.meaning else None for part in parts]
        column = self._column(first.path, stored)
        tree = _presented(piecewise(column, list(map(len, stored)), decoders))
        if first.fields:
            self._compound_trees[compound] = tree
        return first.picked(tree)

    def _assembled(self, part: Part, axis: int) -> Tree:
        """The rows that a convention has put together."""
        assert part.meaning is not None
        rows = part.picked(part.meaning.rows)
        has_one_axis = not any(column.spec.shape for column in leaves(rows))
        if axis and not (has_one_axis and axis == -1):
            raise ValueError(
                f"key {part.path!r} in {part.file.path} is {part.meaning.summary}, so its axis "
                "must be 0"
            )
        return map_tree(OneRow, rows) if self._one_row_per_file else rows

    def _coded_alike(self, parts: list[Part]) -> list[Part]:
        """If some files store a column as codes, turn the other files' text into codes too.

        AnnData stores text as codes only if a value repeats, which differs from file to file.
        """
        coded = [labels for part in parts if (labels := part.labels("")) is not None]
        if len(coded) in (0, len(parts)):
            return parts
        blank_is_label = any("" in labels for labels in coded)

        def alike(part: Part) -> Part:
            if part.labels("") is not None or part.is_scalar:
                return part
            if part.stored is not None:
                rows = self._decoded([part], [part.stored], 0)
            else:
                rows = part.picked(part.meaning and part.meaning.rows)
            is_text = isinstance(rows, Column) and rows.spec.kind is Kind.TEXT
            if not is_text or rows.spec.shape:
                return part
            return as_categorical(part, rows, blank_is_label)

        return list(map(alike, parts))

    def _coded(self, key: str, field: str, tree: Tree, parts: list[Part], rows: list[int]) -> Tree:
        """Give a key, or one field of it, the same codes in all files, and note their labels."""
        runs = [(part.file.path, part.labels(field)) for part in parts]
        column, labels = with_united_codes(tree, runs, rows)
        if labels is not None:
            self.labels[f"{key}/{field}" if field else key] = labels
        return column

    def _column(self, key: str, stored: Sequence[Any]) -> Column:
        """One column as it is, or chunked arrays end to end behind one cache."""
        if isinstance(stored[0], Column):
            return stored[0]
        return Cached(f"key {key!r}", stored, cache_room(self._budget))

    def _members(self, key: str, scans: list[Members]) -> Column:
        self.read_paths[key] = ReadPath("members", "each row is a dataset of its own")
        return members_column(f"key {key!r}", scans, cache_room(self._budget))

    def _records(self, key: str, scans: list[Members], axis: int) -> Column:
        """The column of a key with ``*``, in which each member is decoded by its own meaning."""
        if axis or self._one_row_per_file:
            option = "axis" if axis else "one_row_per_file"
            raise ValueError(f"key {key!r} has a row for each member, so {option} cannot apply")
        self.lengths.note(key, [len(scan.names) for scan in scans])
        self._note_member_names(key, [name for scan in scans for name in scan.names])
        agreement = Agreement(key, "members")
        lengths, decoders, runs = [], [], []
        for scan in scans:
            opaque_as_bytes(scan)
            for length, path, meaning in member_meanings(self, scan):
                place = f"{path!r} in {scan.file.path}"
                agreement.checked(place, meaning)
                lengths.append(length)
                decoders.append(meaning.decoder if meaning else None)
                runs.append((place, meaning.labels.get("") if meaning else None))
        stored = piecewise(self._members(key, scans), lengths, decoders)
        column, labels = with_united_codes(stored, runs, lengths)
        if labels is not None:
            self.labels[key] = labels
        return column

    def _note_member_names(self, key: str, names: list[str]) -> None:
        """Keys are paired row by row, so two that have some members in common must have all."""
        if self.member_names is None:
            self.member_names = names
        elif names != self.member_names and not set(names).isdisjoint(self.member_names):
            unpaired = sorted(set(names).symmetric_difference(self.member_names))
            raise ValueError(
                f"key {key!r} and an earlier key differ in members: {listing(unpaired)}"
            )


def _group_refused(file: DataFile, key: str, group: h5py.Group) -> ValueError:
    inside = [f"{key.rstrip('/')}/{name}" for name in some_keys(group)]
    return ValueError(f"key {key!r} in {file.path} is a group; it has {listing(inside)}")


def _row_form(array: ChunkedArray) -> tuple[Any, ...]:
    """What arrays must have in common to share a cache."""
    # All object types compare equal. Only their metadata, which ``descr`` shows, tells them apart.
    return array.dtype, array.shape[1:], repr(array.dtype.descr)
