"""Where each chunk of a dataset lies in its file."""

import math
from array import array
from typing import Any

import h5py
import numpy as np

from easyloader.storage.hdf5.layout import NotDirect

#: Marks a chunk that only h5py can read.
INDIRECT = -1


class ChunkIndex:
    """The address, stored size and filter mask of every chunk, in C order over the chunk grid."""

    def __init__(self, dataset: h5py.Dataset, file_size: int, filtered: bool) -> None:
        _require_true_addresses(dataset)
        shape, chunks = np.array(dataset.shape), np.array(dataset.chunks)
        self.grid: tuple[int, ...] = tuple((-(-shape // chunks)).tolist())
        self.raw_size = math.prod(dataset.chunks) * dataset.dtype.itemsize
        count = math.prod(self.grid)
        entries = _entries(dataset)
        if len(entries) * 4 < count:
            raise NotDirect("most of its chunks were never written")
        corners, (masks, addresses, sizes) = entries[:, :-3], entries[:, -3:].T
        ends = addresses + sizes
        sound = (
            ((corners >= 0) & (corners < shape) & (corners % chunks == 0)).all()
            and ((addresses >= 0) & (sizes > 0) & (ends > 0) & (ends <= file_size)).all()
            and (filtered or (sizes == self.raw_size).all())
        )
        numbers = np.ravel_multi_index(tuple((corners // chunks).T), self.grid, mode="clip")
        if not sound or np.bincount(numbers).max() > 1:
            raise NotDirect("its chunk index is inconsistent")
        if filtered:
            # H5Pset_chunk_opts can store edge chunks unfiltered without setting their masks. h5py
            # does not expose that option, so it is left to read any such chunk of the raw size.
            edge = (corners + chunks > shape).any(axis=1)
            addresses[edge & (masks == 0) & (sizes == self.raw_size)] = INDIRECT
        self.addresses = np.full(count, INDIRECT)
        self.sizes, self.masks = np.zeros(count, np.int64), np.zeros(count, np.uint32)
        self.addresses[numbers], self.sizes[numbers], self.masks[numbers] = addresses, sizes, masks


def _require_true_addresses(dataset: h5py.Dataset) -> None:
    """Raise ``NotDirect`` where HDF5 is known to list chunks wrongly, or cannot list them."""
    if not hasattr(dataset.id, "chunk_iter"):
        raise NotDirect("this build of HDF5 cannot list its chunks")
    if dataset.file.userblock_size and h5py.version.hdf5_version_tuple < (1, 14, 4):
        raise NotDirect("HDF5 before 1.14.4 misreports chunk addresses after a user block")
    unlimited = [axis for axis, size in enumerate(dataset.maxshape) if size is None]
    if len(unlimited) == 1 and unlimited != [0]:
        raise NotDirect("HDF5 can misreport chunk addresses when only a later axis is unlimited")


def _entries(dataset: h5py.Dataset) -> Any:
    """A row for each stored chunk: its corner, filter mask, address and size."""
    flat = array("Q")
    extend = flat.fromlist

    def add(chunk: Any) -> None:
        corner, mask, address, size = chunk
        extend([*corner, mask, address, size])

    dataset.id.chunk_iter(add)
    return np.frombuffer(flat, np.int64).reshape(-1, dataset.ndim + 3)
