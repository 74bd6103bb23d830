"""The ragged columns of Neurodata Without Borders.

A table stores such a column flat. Beside it, ``<name>_index`` holds where each row ends. That index
may have an index of its own, which groups those rows in turn.
"""

from functools import partial

import h5py
import numpy as np

from easyloader.columns.base import whole
from easyloader.storage.hdf5.conventions.base import Meaning, Site, text_attribute
from easyloader.storage.hdf5.conventions.compressed import spans
from easyloader.tree import map_tree

#: NWB's name for the attribute, and that of HDMF, on which it is built.
_TYPE_ATTRIBUTES = ("neurodata_type", "data_type")


def _is_index(node: h5py.HLObject | None) -> bool:
    return isinstance(node, h5py.Dataset) and any(
        text_attribute(node, name) == "VectorIndex" for name in _TYPE_ATTRIBUTES
    )


def meaning(site: Site) -> Meaning | None:
    index = f"{site.key}_index"
    if site.is_group or not site.has(*_TYPE_ATTRIBUTES) or not _is_index(site.h5.get(index)):
        return None
    rows = site.column(site.key)
    while _is_index(site.h5.get(index)):
        offsets = np.insert(whole(site.column(index)), 0, 0)
        rows = map_tree(partial(spans, offsets=offsets, name=site.name), rows)
        index += "_index"
    return Meaning("ragged rows, cut by its index", rows)
