"""Writing rows with h5py's low-level calls, since assignment is slow and guesses at shapes."""

from collections.abc import Sequence

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t

from easyloader.columns.base import Array, objects


def write_rows(dataset: h5py.Dataset, first: int, block: Array) -> None:
    """Fill consecutive rows from a block of the dataset's own type."""
    space = dataset.id.get_space()
    space.select_hyperslab((first,) + (0,) * (block.ndim - 1), block.shape)
    memory_type = h5t.py_create(block.dtype if block.dtype.kind in "iuf" else dataset.dtype)
    dataset.id.write(
        h5s.create_simple(block.shape), space, np.ascontiguousarray(block), memory_type
    )


def write_variable_rows(dataset: h5py.Dataset, first: int, rows: Sequence[Array]) -> None:
    """Fill part of a variable-length dataset. h5py would mistake equally long rows for a matrix."""
    write_rows(dataset, first, objects(map(np.ascontiguousarray, rows), (len(rows),)))


def write_members(group: h5py.Group, first: int, rows: Sequence[Array]) -> None:
    """Store each row as a dataset named by its number."""
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)
    types = {dtype: h5t.py_create(dtype, logical=True) for dtype in {row.dtype for row in rows}}
    parent = group.id
    for number, row in enumerate(rows, first):
        name = str(number).encode()
        if parent.links.exists(name):  # Left by a write that was interrupted.
            parent.unlink(name)
        dataset = h5d.create(
            parent, name, types[row.dtype], h5s.create_simple(row.shape), properties
        )
        dataset.write(h5s.ALL, h5s.ALL, np.require(row, requirements="C"))
