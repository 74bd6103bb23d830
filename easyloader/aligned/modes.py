"""The five ways to store an object. Each checks and converts all of its data before writing any."""

import math
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any

import h5py
import numpy as np

from easyloader.aligned.layout import Header
from easyloader.columns.base import Array
from easyloader.columns.casts import checked_cast
from easyloader.columns.composed import in_range
from easyloader.columns.objects import filled_or_first
from easyloader.order.grid import offsets_of
from easyloader.storage.hdf5.writing import write_members, write_variable_rows

_GROWING_CHUNK = 1 << 15
_ANY_BYTES = np.dtype("S")
#: The most that HDF5 spends on a member of a group, on a variable-length row's place in its
#: dataset, and on an unused part of a heap.
_MEMBER_BYTES, _VLEN_BYTES, _HEAP_BYTES = 512, 16, 4096


def _array(data: Any, what: str) -> Array:
    try:
        array = np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
    except ValueError:
        raise ValueError(
            f'the rows of {what} differ in shape; use mode "vlen" or "separate"'
        ) from None
    types = set(map(type, array.flat)) if array.dtype.kind in "OT" else set()
    kinds = str, bytes, Real | np.bool_
    if types and any(all(issubclass(one, kind) for one in types) for kind in kinds):
        array = np.array(array.tolist())  # Objects that are all of one kind get a plain type.
    if array.dtype.kind not in "biufcSU":
        raise ValueError(f"{what} must hold numbers or text, not {array.dtype}")
    return array


def _converted(values: Array, saved: np.dtype[Any], what: str) -> Array:
    if saved.kind != "S":
        if values.dtype.kind in "SU":
            raise ValueError(f"{what} is text, which cannot be saved as {saved}")
        return checked_cast(values, saved, what)
    try:
        encoded = values.astype("S", copy=False)
    except UnicodeEncodeError:
        encoded = np.char.encode(values, "utf-8")
    if not saved.itemsize:
        return encoded
    if (longest := int(np.char.str_len(encoded).max(initial=0))) > saved.itemsize:
        raise ValueError(f"{what} holds text of {longest} bytes, which {saved} cannot hold")
    return encoded.astype(saved)


class Data(ABC):
    """An object's data, or more rows for it, ready to be written."""

    #: The shape of what was given.
    shape: tuple[int, ...]
    given_type: np.dtype[Any]
    saved: np.dtype[Any]
    holds_text = False

    def __init__(self, data: Any, saved: np.dtype[Any] | None, what: str) -> None:
        self._what = what
        arrays = self._read(data)
        types = {array.dtype for array in filled_or_first(arrays)}
        self.given_type = np.result_type(*types or [np.float64]).newbyteorder("=")
        is_text = self.given_type.kind in "SU"
        self.saved = (_ANY_BYTES if is_text else self.given_type) if saved is None else saved
        if self.saved.kind == "U":
            self.saved = _ANY_BYTES
        if self.saved.kind == "S" and not self.holds_text:
            raise ValueError(f'{what} is text, which needs mode "N-D" or "separate"')
        if saved is None and not is_text and len(types) > 1:
            arrays = [checked_cast(array, self.saved, what, exact=True) for array in arrays]
        self._arrays = [
            array if array.dtype == self.saved else _converted(array, self.saved, what)
            for array in arrays
        ]

    def require_loadable(self, loaded: np.dtype[Any]) -> None:
        if loaded.kind in "biu" and loaded != self.saved:
            for array in self._arrays:
                checked_cast(array, loaded, f"{self._what}, which is loaded as {loaded},")

    @property
    def nbytes(self) -> int:
        """About how much is written."""
        return sum(array.nbytes for array in self._arrays)

    @abstractmethod
    def growth(self, node: Any, length: int) -> int:
        """A bound on what writing adds to the file. ``node`` is None if it has yet to be made."""

    @abstractmethod
    def _read(self, data: Any) -> list[Array]:
        """Set ``shape``, and give the arrays of values."""

    @abstractmethod
    def create(self, file: h5py.File, key: str, length: int) -> Any:
        """Make the object, with room for ``length`` rows."""

    @abstractmethod
    def write(self, node: Any, header: Header) -> None:
        """Write the rows after those that the header counts as filled."""


class Dense(Data):
    holds_text = True

    def _read(self, data: Any) -> list[Array]:
        array = _array(data.toarray() if hasattr(data, "toarray") else data, self._what)
        if not array.ndim:
            raise ValueError(f"{self._what} is a single value; it must have at least one axis")
        self.shape = array.shape
        return [array]

    def growth(self, node: Any, length: int) -> int:
        width, count = self._arrays[0].itemsize, length * math.prod(self.shape[1:])
        if node is None:
            return count * width
        if width > node.dtype.itemsize:
            return count * 2 * width
        return count * node.dtype.itemsize - node.id.get_storage_size()

    def create(self, file: h5py.File, key: str, length: int) -> Any:
        return file.create_dataset(key, (length, *self.shape[1:]), self._arrays[0].dtype)

    def write(self, node: Any, header: Header) -> None:
        values = self._arrays[0]
        if values.dtype.itemsize > node.dtype.itemsize and values.dtype.kind == "S":
            node = _widened(
                node, header.filled, max(values.dtype.itemsize, 2 * node.dtype.itemsize)
            )
        node[header.filled : header.filled + len(values)] = values


def _widened(narrow: h5py.Dataset, filled: int, width: int) -> h5py.Dataset:
    """Replace a dataset of text with one whose rows can be longer."""
    file, key = narrow.file, narrow.name
    wide = file.create_dataset(None, narrow.shape, f"S{width}")
    wide[:filled] = narrow[:filled]
    wide.attrs.update(narrow.attrs)
    del file[key]
    file[key] = wide
    return wide


def _index_type(largest: int) -> Any:
    return np.int32 if largest < 2**31 else np.int64


class Csr(Data):
    def _read(self, data: Any) -> list[Array]:
        matrix = data.tocsr() if hasattr(data, "tocsr") else _array(data, self._what)
        if matrix.ndim != 2:
            raise ValueError(f'{self._what} has {matrix.ndim} axes, but mode "csr" needs 2')
        self.shape = matrix.shape
        if isinstance(matrix, np.ndarray):
            rows, columns, values = _stored_cells(matrix)
            self._indptr = offsets_of(np.bincount(rows, minlength=len(matrix)))
        else:
            if not matrix.has_canonical_format:
                matrix = matrix.copy()
                matrix.sum_duplicates()
            self._indptr, columns, values = matrix.indptr, matrix.indices, matrix.data
        self._indices = columns.astype(_index_type(self.shape[1]), copy=False)
        return [values]

    def growth(self, node: Any, length: int) -> int:
        count = len(self._indices)
        if node is not None or length > self.shape[0]:  # It grows by whole chunks, with an index.
            count += count // 64 + _GROWING_CHUNK
        pointers = length + 1 if node is None or not node["indptr"].id.get_storage_size() else 0
        return count * (self.saved.itemsize + self._indices.itemsize) + 8 * pointers

    def create(self, file: h5py.File, key: str, length: int) -> Any:
        group, count = file.create_group(key), len(self._indices)
        grows = length > self.shape[0]
        layout = {"maxshape": (None,), "chunks": (_GROWING_CHUNK,)} if grows else {}
        group.create_dataset("data", (count,), self.saved, **layout)
        group.create_dataset("indices", (count,), self._indices.dtype, **layout)
        group.create_dataset("indptr", (length + 1,), np.int64 if grows else _index_type(count))
        return group

    def write(self, node: Any, header: Header) -> None:
        indptr, first = node["indptr"], header.filled
        start = int(indptr[first]) if first else 0
        ends = checked_cast(
            self._indptr.astype(np.int64) + start, indptr.dtype, f"the indptr of {self._what}"
        )
        for name, values in (("data", self._arrays[0]), ("indices", self._indices)):
            part = node[name]
            if len(part) != start + len(values):
                part.resize((start + len(values),))
            part[start:] = values
        indptr[first : first + len(ends)] = ends


def _stored_cells(array: Array) -> tuple[Array, ...]:
    """The indices along each axis, then the values, of the cells that are not zero."""
    cells = np.flatnonzero(array != 0)
    return *np.unravel_index(cells, array.shape), array.reshape(-1)[cells]


class Coo(Data):
    def _read(self, data: Any) -> list[Array]:
        if hasattr(data, "tocoo"):
            matrix = data.tocoo()
            data = (matrix.row, matrix.col), matrix.data, matrix.shape
        elif not isinstance(data, tuple):
            array = _array(data, self._what)
            *indices, values = _stored_cells(array)
            data = indices, values, array.shape
        if len(data) != 3:
            raise ValueError(f"{self._what} must be an array, or (indices, values, shape)")
        self.shape, values = tuple(map(int, data[2])), _array(data[1], self._what)
        where = checked_cast(
            _array(data[0], self._what), np.dtype(np.int64), f"the indices of {self._what}"
        )
        if values.ndim != 1 or where.shape != (len(self.shape), len(values)):
            raise ValueError(
                f"{self._what} has indices of shape {where.shape} and values of shape "
                f"{values.shape}; for {len(self.shape)} axes they must be (axes, n) and (n,)"
            )
        for along, size in zip(where, self.shape, strict=True):
            in_range(along, size, self._what)
        self._indices = where.astype(_index_type(max(self.shape)))
        return [values]

    def growth(self, node: Any, length: int) -> int:
        return self.nbytes + self._indices.nbytes

    def create(self, file: h5py.File, key: str, length: int) -> Any:
        return file.create_group(key)

    def write(self, node: Any, header: Header) -> None:
        node["data"], node["indices"] = self._arrays[0], self._indices


class _Rows(Data):
    """Data that is given as a list of arrays, one for each row."""

    def _read(self, data: Any) -> list[Array]:
        arrays = [
            row
            if type(row) is np.ndarray and row.dtype.kind in "biufc"
            else _array(row, self._what)
            for row in data
        ]
        self.shape = (len(arrays),)
        return arrays


class Vlen(_Rows):
    def _read(self, data: Any) -> list[Array]:
        arrays = super()._read(data)
        if any(array.ndim != 1 for array in arrays):
            raise ValueError(
                f'mode "vlen" needs rows with one axis; for {self._what}, use "separate"'
            )
        return arrays

    def growth(self, node: Any, length: int) -> int:
        places = length if node is None or not node.id.get_storage_size() else 0
        unused = sum(min(array.nbytes + 4 * _VLEN_BYTES, _HEAP_BYTES) for array in self._arrays)
        return self.nbytes + unused + places * _VLEN_BYTES

    def create(self, file: h5py.File, key: str, length: int) -> Any:
        return file.create_dataset(key, (length,), h5py.vlen_dtype(self.saved))

    def write(self, node: Any, header: Header) -> None:
        write_variable_rows(node, header.filled, self._arrays)


class Separate(_Rows):
    holds_text = True

    def growth(self, node: Any, length: int) -> int:
        # Names are padded to 8 bytes. Their heap grows by doubling, and leaves old copies behind.
        names = 4 * length * (len(str(length)) // 8 + 1) * 8
        return self.nbytes + len(self._arrays) * _MEMBER_BYTES + names

    def create(self, file: h5py.File, key: str, length: int) -> Any:
        return file.create_group(key)

    def write(self, node: Any, header: Header) -> None:
        write_members(node, header.filled, self._arrays)


BY_MODE: dict[str, type[Data]] = {
    "N-D": Dense,
    "csr": Csr,
    "coo": Coo,
    "vlen": Vlen,
    "separate": Separate,
}
