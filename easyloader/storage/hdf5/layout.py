"""The rules for whether a dataset can be read directly, giving exactly what h5py would."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5t

from easyloader.errors import DataFileError
from easyloader.storage.hdf5.codecs import DECODABLE, Filter

#: A larger chunk is refused, since decoding it would take this much memory at once.
LARGEST_CHUNK = 1 << 30


class ReadPath(NamedTuple):
    """How a key is read: ``"mapped"``, ``"chunked"``, ``"members"`` or ``"h5py"``, and why."""

    path: str
    reason: str


class NotDirect(Exception):
    """Only h5py can read this dataset; the message says why."""


def _is_plain(file_type: h5t.TypeID) -> bool:
    """Whether HDF5 hands over values of this type unconverted."""
    try:
        dtype = file_type.dtype
    except (TypeError, ValueError):
        return False
    if dtype.itemsize != file_type.get_size():
        return False
    match file_type.get_class():
        case h5t.INTEGER if dtype.itemsize == 1:
            return bool(file_type.get_precision() == 8)
        case h5t.INTEGER | h5t.FLOAT:
            return bool(dtype.itemsize <= 8 and file_type == h5t.py_create(dtype))
        case h5t.STRING:
            return not file_type.is_variable_str() and file_type.get_strpad() == h5t.STR_NULLPAD
        case h5t.ENUM | h5t.ARRAY:
            inner = [file_type.get_super()]
        case h5t.COMPOUND:
            inner = [file_type.get_member_type(i) for i in range(file_type.get_nmembers())]
        case _:
            return False
    return all(map(_is_plain, inner)) and file_type == h5t.py_create(dtype, logical=True)


def filters_of(dataset: h5py.Dataset) -> list[Filter]:
    properties = dataset.id.get_create_plist()
    stored = map(properties.get_filter, range(properties.get_nfilters()))
    return [Filter(code, values, name.decode(errors="replace")) for code, _, values, name in stored]


def require_bounded_chunks(dataset: h5py.Dataset, what: str) -> None:
    chunk_bytes = math.prod(dataset.chunks or (0,)) * dataset.id.get_type().get_size()
    if chunk_bytes > LARGEST_CHUNK:
        raise DataFileError(
            f"{what} has chunks of {chunk_bytes:,} bytes, over the limit of {LARGEST_CHUNK:,}"
        )


def require_direct(dataset: h5py.Dataset) -> None:
    """Raise ``NotDirect`` for whatever rules out direct reads before any address is looked at."""
    properties = dataset.id.get_create_plist()
    layout = properties.get_layout()
    if not dataset.size:
        raise NotDirect("it is empty")
    if layout == h5d.VIRTUAL:
        raise NotDirect("it is virtual")
    if layout == h5d.COMPACT:
        raise NotDirect("it is stored inside the file's metadata")
    if properties.get_external_count():
        raise NotDirect("it is stored in external files")
    if dataset.dtype.hasobject:
        raise NotDirect("it holds variable-length values or references")
    if _plain_type(dataset.id.get_type().encode()) is None:
        raise NotDirect("HDF5 converts its type on reading")
    for one in filters_of(dataset):
        if one.code not in DECODABLE:
            raise NotDirect(f"only HDF5 decodes its {one} filter")


class Extent(NamedTuple):
    """Values that lie in the file in one piece."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


def extent_of(dataset: h5d.DatasetID, file_size: int) -> Extent | None:
    """Where a dataset lies, if it is contiguous and can be read directly.

    It uses h5py's low-level calls, since the others' cost adds up over many files or members.
    """
    address = dataset.get_offset()  # None for any other layout, and for external storage.
    if address is None or (dtype := _plain_type(dataset.get_type().encode())) is None:
        return None
    shape = dataset.get_space().get_simple_extent_dims()
    nbytes = 0 if shape is None else math.prod(shape) * dtype.itemsize
    # With a user block, storage that was never allocated has an address all the same.
    if not nbytes or dataset.get_storage_size() != nbytes or address + nbytes > file_size:
        return None
    return Extent(address, dtype.base, shape + dtype.shape)


@lru_cache(256)
def _plain_type(encoded: bytes) -> np.dtype[Any] | None:
    """NumPy's type for an encoded HDF5 type, or None if HDF5 would convert its values."""
    file_type = h5t.decode(encoded)
    return file_type.dtype if _is_plain(file_type) else None
