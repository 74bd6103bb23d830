"""From keys to columns, over one file or many."""

import io
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import h5py
import numpy as np

from easyloader.columns.base import Column, Spec, whole
from easyloader.columns.composed import concatenated
from easyloader.columns.converted import decoded, ragged
from easyloader.columns.fields import presentable
from easyloader.columns.sparse import SparseRows
from easyloader.errors import DataFileError, listing
from easyloader.order.grid import Ints
from easyloader.storage.cached import Cached
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.grains import cache_room
from easyloader.storage.hdf5.chunked import DirectChunks
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.keys import dataset_id, find, some_keys
from easyloader.storage.hdf5.layout import ReadPath, companions, extent_of
from easyloader.storage.hdf5.members import Members, match, member_names, members_column
from easyloader.storage.hdf5.paths import PathLike, expand_pattern
from easyloader.storage.hdf5.routes import choose_route
from easyloader.storage.hdf5.sliced import SlicedDataset, Stored, ragged_type, require_filters
from easyloader.storage.mapped import Held, Mapped
from easyloader.storage.sources import ByteSource
from easyloader.tree import Tree, leaves, map_tree

DataPath: TypeAlias = PathLike | h5py.File | Iterable[PathLike | h5py.File]

#: From this many files, reading each once beats visiting all of them for every slab.
_MANY_FILES = 8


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


class Source:
    """HDF5 files with the same keys, read end to end."""

    def __init__(self, data_path: DataPath, locking: bool | str | None, budget: int) -> None:
        self._locking, self._budget = locking, budget
        self.files: list[DataFile] = []
        self._linked: dict[str, DataFile] = {}
        self.read_paths: dict[str, ReadPath] = {}
        #: What ``*`` stood for in each row, once a key has had one.
        self.member_names: list[str] | None = None
        single = isinstance(data_path, str | bytes | os.PathLike | h5py.File)
        if not single and (
            not isinstance(data_path, Iterable) or isinstance(data_path, h5py.HLObject | io.IOBase)
        ):
            raise TypeError(
                f"data_path must be a path, paths or an h5py.File, not {data_path!r:.80}"
            )
        entries: Any = [data_path] if single else data_path
        for entry in entries:
            sources = [entry] if isinstance(entry, h5py.File) else expand_pattern(entry)
            self.files.extend(DataFile(source, locking) for source in sources)
        if not self.files:
            raise ValueError("data_path lists no files")
        self._holds_files = len(self.files) > _MANY_FILES and (
            sum(file.size for file in self.files) <= budget
        )
        #: The rows of each file, which every field must have.
        self.lengths: list[int] = []
        self._key_lengths: dict[str, list[int]] = {}
        self._found: dict[str, list[Any]] = {}

    def release(self) -> None:
        for file in (*self.files, *self._linked.values()):
            file.release()

    def close(self) -> None:
        for file in (*self.files, *self._linked.values()):
            file.close()

    def only_file(self) -> DataFile:
        if len(self.files) > 1:
            self.close()
            raise ValueError(
                f"one file is needed, but {len(self.files)} match: {self.files[0].path}, ..."
            )
        return self.files[0]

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
                return self._dataset(file, key, found)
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

    def _dataset(
        self, file: DataFile, key: str, found: h5py.h5d.DatasetID
    ) -> Column | ChunkedArray:
        home, what = self._home(file, found), f"key {key!r} in {file.path}"
        if home.bytes is not None and found.rank and (extent := extent_of(found, home.size)):
            self.read_paths.setdefault(key, ReadPath("mapped", "it is contiguous"))
            address, dtype, shape = extent
            return self._mapped(key, home.bytes, dtype, shape, np.array([address]), shape[0])
        dataset = h5py.Dataset(found, readonly=not home.may_change)
        if not dataset.shape:
            raise ValueError(f"{what} is a single value, with no rows")
        try:
            dtype = dataset.dtype
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} has a type that NumPy lacks: {error}") from None
        stored = Stored(file, key, companions(dataset, what) + [home.path] * (home is not file))
        read_path, index = choose_route(dataset, home, what)
        if key not in self.read_paths or read_path.path == "h5py":
            self.read_paths[key] = read_path
        if index is None or home.bytes is None:
            require_filters(dataset, what)
            return SlicedDataset(stored, dataset)
        if read_path.path == "mapped":
            shape = dataset.shape + dtype.shape
            return self._mapped(
                key, home.bytes, dtype.base, shape, index.addresses, dataset.chunks[0]
            )
        return DirectChunks(stored, home.bytes, dataset, index)

    def _mapped(
        self,
        key: str,
        source: ByteSource,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        addresses: Ints,
        extent_rows: int,
    ) -> Column | ChunkedArray:
        spec = Spec.plain(dtype, shape[1:])
        mapped = Mapped(f"key {key!r}", source, shape[0], spec, addresses, extent_rows)
        return Held(mapped) if self._holds_files else mapped

    def _home(self, file: DataFile, found: h5py.h5d.DatasetID) -> DataFile:
        if file.may_change or found.fileno == file.h5().id.fileno:
            return file
        linked = h5py.Dataset(found).file
        if linked.filename not in self._linked:
            self._linked[linked.filename] = DataFile(linked)
        return self._linked[linked.filename]


def _exact_form(array: ChunkedArray) -> tuple[Any, ...]:
    # All object types compare equal; h5py says in their metadata what they hold.
    return array.dtype, array.shape[1:], repr(array.dtype.descr)
