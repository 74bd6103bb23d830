"""From keys to columns, over one file or many."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import h5py

from easyloader.columns.base import Column, whole
from easyloader.columns.composed import concatenated
from easyloader.columns.converted import decoded, ragged
from easyloader.columns.fields import presentable
from easyloader.columns.sparse import SparseRows
from easyloader.errors import DataFileError, listing
from easyloader.storage.cached import Cached
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.grains import cache_room
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.keys import dataset_id, find, some_keys
from easyloader.storage.hdf5.layout import ReadPath
from easyloader.storage.hdf5.members import Members, match, member_names, members_column
from easyloader.storage.hdf5.opening import DataPath, FileSet
from easyloader.storage.hdf5.sliced import ragged_type
from easyloader.tree import Tree, leaves, map_tree


def _refine(column: Column) -> Column:
    """Text as ``str``, and variable-length rows as ragged ones."""
    spec = column.spec
    if h5py.check_string_dtype(spec.dtype):
        return decoded(column)
    inner = None if spec.nests else ragged_type(spec.dtype)
    return column if inner is None else _refine(ragged(column, inner, (None,)))


def as_users_see(column: Column) -> Tree:
    return presentable(column, _refine)


def csr_shape(group: h5py.Group) -> tuple[int, int] | None:
    """The shape of the matrix, if this group is one in CSR form as AnnData writes it."""
    encoding = group.attrs.get("encoding-type", group.attrs.get("h5sparse_format"))
    if encoding not in ("csr_matrix", "csr", b"csr_matrix", b"csr"):
        return None
    rows, width = group.attrs.get("shape", group.attrs.get("h5sparse_shape"))
    return int(rows), int(width)


class Source(FileSet):
    """HDF5 files with the same keys, read end to end."""

    def __init__(
        self,
        data_path: DataPath,
        locking: bool | str | None,
        budget: int,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(data_path, locking, budget, storage_options)
        self._budget = budget
        #: What ``*`` stood for in each row, once a key has had one.
        self.member_names: list[str] | None = None
        #: The rows of each file, which every field must have.
        self.lengths: list[int] = []
        self._key_lengths: dict[str, list[int]] = {}
        self._found: dict[str, list[Any]] = {}

    def top_level_datasets(self) -> list[str]:
        h5 = self.files[0].h5()
        with self.files[0].naming_faults("the top level"):
            names = [name for name in member_names(h5.id) if dataset_id(h5, name)]
        if not names:
            raise ValueError(
                f"{self.files[0].path} has no top-level datasets; name some of "
                f"{listing(some_keys(h5))} in keys"
            )
        return names

    def look_up(self, keys: Iterable[str]) -> None:
        """Find keys ahead of ``field``, so that each file is opened once for all of them."""
        found: dict[str, list[Any]] = {}
        for key in keys:
            if not isinstance(key, str):
                raise TypeError(f"a key must be a str, not {key!r}")
            if key not in self._found:
                found[key] = []
        patterns = {key for key in found if "*" in key and key not in self.files[0].h5()}
        for file in self.files if found else ():
            for key, parts in found.items():
                is_pattern = key in patterns
                parts.append(
                    Members(file, key, *match(file.h5(), key))
                    if is_pattern
                    else self._part(file, key)
                )
        self._found |= found

    def field(self, key: str) -> Tree:
        """A key's rows over all files: a column or, for a compound type, a dict of columns."""
        self.look_up([key])
        parts = self._found.pop(key)
        if isinstance(parts[0], Members):
            return as_users_see(self._records(key, parts))
        self._note_lengths(key, [len(part) for part in parts])
        arrays = [part for part in parts if isinstance(part, ChunkedArray)]
        if len(arrays) == len(parts) and len({_exact_form(array) for array in arrays}) == 1:
            return as_users_see(self._column(key, *arrays))
        trees = [as_users_see(self._column(key, part)) for part in parts]
        forms = [map_tree(lambda column: column.spec, tree) for tree in trees]
        for file, spec in zip(self.files, forms, strict=True):
            if spec != forms[0]:
                found, wanted = (", ".join(map(str, leaves(one))) for one in (spec, forms[0]))
                raise ValueError(
                    f"key {key!r} is {found} in {file.path}, but {wanted} in {self.files[0].path}"
                )
        return map_tree(lambda *columns: concatenated(columns), *trees)

    def _note_lengths(self, key: str, lengths: list[int]) -> None:
        self._key_lengths[key] = lengths
        self.lengths = self.lengths or lengths

    def require_equal_lengths(self, *keys: str) -> None:
        """Refuse a file whose keys differ in length: these keys, or all that were read so far."""
        known = {key: self._key_lengths[key] for key in keys or self._key_lengths}
        for number, file in enumerate(self.files):
            if any(lengths[number] != self.lengths[number] for lengths in known.values()):
                first = dict([next(iter(self._key_lengths.items()))])
                each = ", ".join(
                    f"{key!r} has {rows[number]}" for key, rows in (first | known).items()
                )
                raise ValueError(
                    f"keys must have the same number of rows, but in {file.path} {each}"
                )

    def stored(self, key: str, file: DataFile | None = None) -> Column:
        """One file's dataset, with its values as h5py gives them."""
        return self._column(key, self._part(file or self.files[0], key))

    def members(self, key: str, paths: Sequence[str]) -> Column:
        """One row from each of these datasets of the first file."""
        return self._members(key, [Members(self.files[0], key, paths, paths)])

    def _column(self, key: str, *parts: Any) -> Column:
        if isinstance(parts[0], Column):
            return parts[0]
        return Cached(f"key {key!r}", parts, cache_room(self._budget))

    def _members(self, key: str, scans: list[Members]) -> Column:
        self.read_paths[key] = ReadPath("members", "each row is a dataset of its own")
        return members_column(f"key {key!r}", scans, cache_room(self._budget))

    def _records(self, key: str, scans: list[Members]) -> Column:
        self._note_lengths(key, [len(scan.names) for scan in scans])
        names = [name for scan in scans for name in scan.names]
        if self.member_names is None:
            self.member_names = names
        elif names != self.member_names and not set(names).isdisjoint(self.member_names):
            unpaired = sorted(set(names).symmetric_difference(self.member_names))
            raise ValueError(
                f"key {key!r} and an earlier key differ in members: {listing(unpaired)}"
            )
        return self._members(key, scans)

    def _part(self, file: DataFile, key: str) -> Column | ChunkedArray:
        with file.naming_faults(f"key {key!r}"):
            found = find(file, key)
            if isinstance(found, h5py.h5d.DatasetID):
                return self.open_dataset(file, key, found)
            shape = csr_shape(found)
        if shape is None:
            inside = [f"{key.rstrip('/')}/{name}" for name in some_keys(found)]
            by_columns = "csc" in str(found.attrs.get("encoding-type"))
            advice = "a CSC matrix, which must be saved as CSR" if by_columns else "a group"
            raise ValueError(f"key {key!r} in {file.path} is {advice}; it has {listing(inside)}")
        data, indices, indptr = (
            as_users_see(self.stored(f"{key}/{part}", file))
            for part in ("data", "indices", "indptr")
        )
        name = f"key {key!r} in {file.path}"
        if len(indptr) != shape[0] + 1:
            raise DataFileError(
                f"{name} declares {shape[0]} rows, but its indptr has {len(indptr) - 1}"
            )
        self.read_paths[key] = self.read_paths[f"{key}/data"]
        return SparseRows(name, data=data, indices=indices, indptr=whole(indptr), width=shape[1])


def _exact_form(array: ChunkedArray) -> tuple[Any, ...]:
    # All object types compare equal; h5py says in their metadata what they hold.
    return array.dtype, array.shape[1:], repr(array.dtype.descr)
