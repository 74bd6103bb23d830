"""What several conventions share: rows that are stored end to end, beside their offsets."""

from typing import Any

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Array, Column, whole
from easyloader.columns.spans import Spans
from easyloader.columns.sparse import SparseRows
from easyloader.errors import DataFileError, require
from easyloader.storage.hdf5.conventions.base import Site

MATRIX_PARTS = ("data", "indices", "indptr")


def spans(values: Column, offsets: Array, name: str) -> Column:
    """Ragged rows, of which row ``i`` is ``values[offsets[i]:offsets[i + 1]]``."""
    bounds = np.concatenate([[0], offsets.astype(np.int64), [len(values)]])
    if not len(offsets) or (np.diff(bounds) < 0).any():
        raise DataFileError(f"the index of {name} falls, or points outside its values")
    return Spans(values, bounds[1:-2], bounds[2:-1])


def _parts(site: Site) -> list[Column]:
    return [site.column(f"{site.key}/{part}") for part in MATRIX_PARTS]


def csr_rows(site: Site, length: int, width: int) -> Column:
    """The rows of a group that holds a matrix in compressed sparse row form."""
    data, indices, indptr = _parts(site)
    if len(indptr) != length + 1:
        raise DataFileError(
            f"{site.name} declares {length} rows, but its indptr has {len(indptr) - 1}"
        )
    return SparseRows(site.name, data=data, indices=indices, indptr=whole(indptr), width=width)


def csc_rows(site: Site, length: int, width: int) -> Column:
    """The rows of a CSC matrix. It is read whole, since each row is spread over all of it."""
    parts = _parts(site)
    nbytes = sum(len(part) * part.row_bytes for part in parts)
    if not site.reader.reserve(site.key, nbytes):
        raise ValueError(
            f"{site.name} is a CSC matrix of {nbytes:,} bytes, which must be read whole and does "
            "not fit memory_budget; raise that, or save it as CSR: "
            "adata.X = adata.X.tocsr(); adata.write_h5ad(path)"
        )
    sparse: Any = require("scipy.sparse", "scipy", f"{site.name}, a CSC matrix,")
    try:
        matrix = sparse.csc_array(tuple(map(whole, parts)), (length, width))
        matrix.check_format(full_check=True)  # SciPy would follow a stray index out of its arrays.
    except ValueError as error:
        raise DataFileError(f"{site.name} is damaged: {error}") from None
    csr = matrix.tocsr()
    data, indices = ArrayColumn(site.name, csr.data), ArrayColumn(site.name, csr.indices)
    return SparseRows(site.name, data=data, indices=indices, indptr=csr.indptr, width=width)
