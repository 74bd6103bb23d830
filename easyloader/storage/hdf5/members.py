"""Keys with ``*``: one row from each member of a group."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5s

from easyloader.columns.base import OBJECT_BYTES, Array, Column
from easyloader.columns.casts import checked_cast
from easyloader.columns.converted import common_shape, ragged
from easyloader.columns.memory import as_bytes
from easyloader.errors import DataFileError, listing
from easyloader.order.grid import Grid, Ints
from easyloader.storage.cache import measured_row_bytes
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.hdf5.chunked import DirectChunks
from easyloader.storage.hdf5.companions import Companions
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.index import INDIRECT
from easyloader.storage.hdf5.layout import Extent, extent_of, require_bounded_chunks
from easyloader.storage.hdf5.member_parts import MemberRows
from easyloader.storage.hdf5.paths import natural_order
from easyloader.storage.hdf5.routes import choose_route
from easyloader.storage.hdf5.sliced import Stored, mend_byte_order, require_filters
from easyloader.storage.sources import Identity
from easyloader.threads import run_all

#: So many members are read to estimate the memory that rows of text or other objects take.
_SAMPLED = 32
#: A smaller member is read by h5py in less time than it takes to index and decode its chunks.
_LARGE_BYTES = 1 << 19


def member_names(group: h5g.GroupID) -> list[str]:
    names: list[bytes] = []
    group.links.iterate(names.append)  # Iterating over a group finds each name from the start.
    return [name.decode("utf-8", "surrogateescape") for name in names]


def _encoded(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")


def match(h5: h5py.File, key: str) -> tuple[list[str], list[str]]:
    """The paths that a key with ``*`` stands for, and what ``*`` stood for in each."""
    found: list[tuple[str, str]] = [("", "")]
    for step in key.strip("/").split("/"):
        if "*" not in step:
            found = [(f"{path}/{step}", name) for path, name in found]
            continue
        fits = re.compile(".*".join(map(re.escape, step.split("*"))), re.DOTALL).fullmatch
        groups = [(h5.get(path or "/"), path, name) for path, name in found]
        found = [
            (f"{path}/{member}", f"{name}/{member}" if name else member)
            for group, path, name in groups
            if isinstance(group, h5py.Group)
            for member in natural_order(filter(fits, member_names(group.id)))
        ]
    return [path for path, _ in found], [name for _, name in found]


class Members:
    """The type, shape and address of the dataset that each member of one file has for a key.

    Args:
        paths: Where each member's dataset should be.
        names: What ``*`` stood for in each path.
        dataset_inside: Given a group that is found at one of the paths, the name of the dataset in
            it that holds its values, or None if there is no such dataset.
    """

    def __init__(
        self,
        file: DataFile,
        key: str,
        paths: Sequence[str],
        names: Sequence[str],
        dataset_inside: Callable[[h5py.Group], str | None] = lambda group: None,
    ) -> None:
        self.file, self.key = file, key
        #: The names of the attributes that any member has.
        self.attributes: set[bytes] = set()
        self.paths: list[str] = []
        self.names: list[str] = []
        #: The distinct pairs of type and shape. ``form_numbers`` says which each member has, and
        #: ``addresses`` where its values are, or ``INDIRECT`` if they are not in one plain piece.
        self.forms: list[tuple[np.dtype[Any], tuple[int, ...]]] = []
        #: The identities of the other files that hold members' values.
        self._others: list[str | int] = []
        with file.naming_faults(f"key {key!r}"):
            self._scan(paths, names, dataset_inside)
        if not self.paths:
            top = listing(member_names(file.h5().id))
            raise ValueError(f"key {key!r} matches no dataset in {file.path}, which has {top}")

    def _scan(
        self,
        paths: Sequence[str],
        names: Sequence[str],
        dataset_inside: Callable[[h5py.Group], str | None],
    ) -> None:
        h5 = self.file.h5()
        root, file_number, file_size = h5.id, h5.id.fileno, self.file.size
        known: dict[tuple[np.dtype[Any], tuple[int, ...]], int] = {}
        form_numbers, addresses = [], []
        for path, name in zip(paths, names, strict=True):
            try:
                dataset = h5d.open(root, _encoded(path))
            except KeyError:
                found = h5.get(_encoded(path))
                if not isinstance(found, h5py.Group) or not (inner := dataset_inside(found)):
                    self._refuse_if_record(h5, path)
                    continue
                path = f"{path}/{inner}"
                dataset = h5d.open(root, _encoded(path))
            h5a.iterate(dataset, self.attributes.add)
            direct = not self.file.may_change and dataset.fileno == file_number
            extent = extent_of(dataset, file_size) if direct else None
            address, dtype, shape = extent or self._indirect(dataset, path)
            form_numbers.append(known.setdefault((dtype, shape), len(known)))
            addresses.append(address)
            self.paths.append(path)
            self.names.append(name)
        self.forms = list(known)
        self.form_numbers, self.addresses = np.array(form_numbers), np.array(addresses)

    def _indirect(self, dataset: h5d.DatasetID, path: str) -> Extent:
        """The type and shape of a member that has no address, once it is known to be readable."""
        what, dtype, shape = f"{path!r} in {self.file.path}", dataset.dtype, dataset.shape
        if shape is None:
            raise ValueError(f"{what} is an empty dataset with no shape")
        wrapped = h5py.Dataset(dataset)
        self.file.require_own(dataset, what)
        self._others += Companions(wrapped, what, self.file).identity
        require_bounded_chunks(wrapped, what)
        return Extent(INDIRECT, dtype.base, shape + dtype.shape)

    def _refuse_if_record(self, h5: h5py.File, path: str) -> None:
        """Raise for a path with no dataset, unless ``*`` matched a dataset that is to be skipped.

        With ``"*/x"``, every group must have an ``x``, but a dataset beside the groups is ignored.
        """
        depth = self.key.strip("/").rsplit("*", 1)[1].count("/")
        record = path.rsplit("/", depth)[0]
        member = h5o.open(h5.id, _encoded(record))
        if depth and isinstance(h5.get(_encoded(path)), h5py.Group):
            member, depth = h5o.open(h5.id, _encoded(path)), 0
        if not depth:
            inside = member_names(member) if isinstance(member, h5g.GroupID) else []
            hint = f"; name what is inside, such as '{self.key}/{inside[0]}'" if inside else ""
            raise ValueError(f"{path!r} in {self.file.path} is not a dataset{hint}")
        if isinstance(member, h5g.GroupID):
            raise ValueError(
                f"key {self.key!r} is missing from {record!r} in {self.file.path}, "
                f"which has {listing(member_names(member))}"
            )

    def read(self, row: int) -> Array:
        """All the values of one member, in its own type."""
        dtype, shape = self.forms[self.form_numbers[row]]
        path, address = self.paths[row], int(self.addresses[row])
        values = (np.zeros if address == INDIRECT else np.empty)(shape, dtype)
        if address != INDIRECT and self.file.bytes is not None:
            self.file.bytes.read_into([address], [as_bytes(values)])
        elif values.size:
            with self.file.naming_faults(repr(path)):
                dataset = h5d.open(self.file.h5().id, _encoded(path))
                if dataset.get_create_plist().get_nfilters():
                    filtered = h5py.Dataset(dataset)
                    if values.nbytes >= _LARGE_BYTES and self._decode(filtered, path, values):
                        return values
                    require_filters(filtered, f"{path!r} in {self.file.path}")
                memory_type = h5py.h5t.py_create(dataset.dtype)
                dataset.read(h5s.ALL, h5s.ALL, values, memory_type)
            mend_byte_order(values, dataset.dtype.base)
        return values

    def _decode(self, dataset: h5py.Dataset, path: str, values: Array) -> bool:
        """Fill the values from the member's chunks, if those can be read directly."""
        file = self.file
        if dataset.id.fileno != file.h5().id.fileno:
            return False
        _, index = choose_route(dataset, file, f"{path!r} in {file.path}")
        if index is None or file.bytes is None or INDIRECT in index.addresses:
            return False
        array = DirectChunks(Stored(file, path, dataset, file), file.bytes, dataset, index)
        bands = Grid.regular(len(array), array.band_rows)
        starts, stops = bands.bounds(np.arange(len(bands)))
        run_all(array.row_tasks(starts, stops, values, starts), array.threads)
        return True

    @property
    def identity(self) -> Identity | None:
        own = self.file.identity
        return own and (*own, *self.paths, *self._others)

    def first_with(self, form_number: int) -> str:
        """The first member that has a form, as an error names it."""
        return (
            f"{self.paths[int((self.form_numbers == form_number).argmax())]!r} in {self.file.path}"
        )


class _MemberArray(ChunkedArray):
    """The members of one file as an array, each a chunk of one row."""

    def __init__(self, members: Members, dtype: np.dtype[Any], shape: tuple[Any, ...]) -> None:
        self._members, self._value_type, self._ragged = members, dtype, None in shape
        self.may_change, length = members.file.values_may_change, len(members.paths)
        self.identity = members.identity and (*members.identity, dtype.str, str(shape))
        if members.file.bytes is not None and INDIRECT not in members.addresses:
            self.in_flight = members.file.bytes.in_flight
        row_type, row_shape = (np.dtype(object), ()) if self._ragged else (dtype, shape)
        super().__init__((length, *row_shape), row_type, (1, *row_shape))
        sizes = np.array([math.prod(shape) for _, shape in members.forms])[members.form_numbers]
        item_bytes = dtype.itemsize
        if dtype.hasobject:
            rows = range(0, length, -(-length // _SAMPLED))
            item_bytes = max(measured_row_bytes(members.read(row).ravel()) for row in rows)
        self.row_bytes = max(1, int(sizes.mean() * item_bytes)) + OBJECT_BYTES * self._ragged

    @property
    def threads(self) -> int:
        return self.in_flight

    def read_chunks(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        members, dtype = self._members, self._value_type
        for row, buffer in zip(chunks.tolist(), buffers, strict=True):
            values = members.read(row)
            if values.dtype != dtype and dtype.kind in "biufc":
                name = f"{members.paths[row]!r} in {members.file.path}"
                values = checked_cast(values, dtype, name, exact=True)
            buffer[0] = values if self._ragged else values[()]
        members.file.check()


def _common_type(scans: Sequence[Members]) -> np.dtype[Any]:
    """The type that can hold the values of every member."""
    found = [
        (dtype, scan, number)
        for scan in scans
        for number, (dtype, shape) in enumerate(scan.forms)
        if math.prod(shape)  # An empty list is saved as floats, whatever it would have held.
    ] or [(scans[0].forms[0][0], scans[0], 0)]
    dtypes = {dtype for dtype, _, _ in found}
    first, *_ = found[0]
    if len(dtypes) == 1:
        return first
    if all(dtype.kind in "biufc" for dtype in dtypes) or all(dtype.kind == "S" for dtype in dtypes):
        return np.result_type(*dtypes)
    if all(h5py.check_string_dtype(dtype) for dtype in dtypes):
        return h5py.string_dtype()
    other, scan, number = next(entry for entry in found if entry[0] != first)
    raise DataFileError(f"{scan.first_with(number)} holds {other}, but other members hold {first}")


def members_column(name: str, scans: Sequence[Members], room: int) -> Column:
    """One row from each member: dense if all have one shape, else ragged."""
    dtype = _common_type(scans)
    shape = common_shape({shape for scan in scans for _, shape in scan.forms}, name)
    arrays = [_MemberArray(scan, dtype, shape) for scan in scans]
    column = MemberRows(name, arrays, room, scans, dtype)
    return ragged(column, dtype, shape) if None in shape else column
