"""Choosing, once for each dataset, the fastest way to read it that gives what h5py would."""

from typing import NamedTuple

import h5py
import numpy as np

from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.index import INDIRECT, ChunkIndex
from easyloader.storage.hdf5.layout import (
    NotDirect,
    ReadPath,
    filters_of,
    require_bounded_chunks,
    require_direct,
)
from easyloader.storage.sources import ByteSource

#: A larger chunk is not read just to check the index.
_COMPARED_BYTES = 1 << 22


class Route(NamedTuple):
    """How to read a dataset, with its chunks if they are read directly."""

    read_path: ReadPath
    chunks: ChunkIndex | None = None


def choose_route(dataset: h5py.Dataset, home: DataFile, what: str) -> Route:
    """The route for a dataset that ``extent_of`` found not to be plain and contiguous.

    ``home`` is the file that holds it, which after an external link is not the one that was opened.
    """
    require_bounded_chunks(dataset, what)
    try:
        if home.bytes is None:
            raise NotDirect("its file is open for writing, or not as a plain file")
        require_direct(dataset)
        if not dataset.chunks:
            raise NotDirect("it was never written, or it reaches past the end of the file")
        return _chunked_route(dataset, home.bytes)
    except NotDirect as obstacle:
        return Route(ReadPath("h5py", str(obstacle)))


def _chunked_route(dataset: h5py.Dataset, source: ByteSource) -> Route:
    filters = filters_of(dataset)
    index = ChunkIndex(dataset, source.size, filtered=bool(filters))
    if not source.is_remote:  # It would fetch chunks that no batch needs.
        _compare_with_h5py(dataset, index, source)
    indirect = np.count_nonzero(index.addresses == INDIRECT)
    if not filters and not indirect and dataset.chunks[1:] == dataset.shape[1:]:
        reason = "its chunks hold whole rows, uncompressed"
        return Route(ReadPath("chunked" if source.is_remote else "mapped", reason), index)
    reason = f"its chunks are {' + '.join(map(str, filters))}" if filters else "it is in tiles"
    if indirect:
        reason += f"; h5py reads {indirect} that are unwritten or at an edge"
    return Route(ReadPath("chunked", reason), index)


def _compare_with_h5py(dataset: h5py.Dataset, index: ChunkIndex, source: ByteSource) -> None:
    """Check three chunks against h5py, in case HDF5 misreports addresses in some unknown way."""
    direct = np.flatnonzero((index.addresses != INDIRECT) & (index.sizes <= _COMPARED_BYTES))
    for chunk in {direct[0], direct[len(direct) // 2], direct[-1]} if len(direct) else ():
        corner = np.multiply(np.unravel_index(chunk, index.grid), dataset.chunks)
        _, stored = dataset.id.read_direct_chunk(tuple(corner.tolist()))
        start = index.addresses[chunk : chunk + 1]
        if [stored] != list(map(bytes, source.read(start, start + index.sizes[chunk]))):
            raise NotDirect("its chunk index disagrees with h5py")
