"""The count matrices of 10x Genomics' Cell Ranger.

They are genes by cells and compressed by column, which is cells by genes compressed by row.
"""

from easyloader.storage.hdf5.conventions.base import Meaning, Shared, Site, listed
from easyloader.storage.hdf5.conventions.compressed import MATRIX_PARTS, csr_rows

#: Where the IDs of the genes are, from version 3 on and before it.
_GENE_KEYS = ("features/id", "genes")


def meaning(site: Site) -> Meaning | None:
    if not site.is_group or any(
        key not in site.node for key in (*MATRIX_PARTS, "barcodes", "shape")
    ):
        return None
    group = site.node
    genes, cells = map(int, group["shape"][()])
    key = next((key for key in _GENE_KEYS if key in group), None)
    shared = (Shared("genes", listed(group[key][()])),) if key and site.has_peers else ()
    summary = "a 10x matrix, as a dense row for each cell"
    return Meaning(summary, csr_rows(site, cells, genes), shared=shared)
