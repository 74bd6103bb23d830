"""Loom files, whose matrices have a row for each gene and a column for each cell."""

import h5py

from easyloader.storage.hdf5.conventions.base import Shared, Site, listed

#: Where writers put the genes' IDs or names, with the most exact first.
_GENE_KEYS = ("row_attrs/Accession", "row_attrs/Gene", "row_attrs/var_names")


def shared(site: Site) -> list[Shared]:
    """The genes, if this is a matrix that is read with a row for each cell."""
    is_matrix = site.key == "matrix" or site.key.startswith("layers/")
    if not is_matrix or site.row_axis == 0:
        return []
    for key in _GENE_KEYS:
        if isinstance(genes := site.h5.get(key), h5py.Dataset):
            return [Shared("genes", listed(genes[()]))]
    return []
