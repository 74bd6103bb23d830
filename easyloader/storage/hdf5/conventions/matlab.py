"""MATLAB's cell arrays, in files of version 7.3.

A cell array holds references to datasets in the group ``#refs#``. Like all of MATLAB's arrays,
those have their axes in reverse order. An empty one holds its dimensions in place of values.
"""

from typing import Any

import h5py
import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Array, Column, Kind, Spec, objects
from easyloader.columns.composed import Concatenated, Lookup
from easyloader.columns.converted import Converted, ragged
from easyloader.columns.fields import presentable
from easyloader.columns.joining import AsRagged
from easyloader.storage.hdf5.conventions.base import Meaning, Site, text_attribute
from easyloader.storage.hdf5.members import member_names

_CONTENTS = "#refs#"


def meaning(site: Site) -> Meaning | None:
    if site.is_group or site.text("MATLAB_class") != "cell" or site.has("MATLAB_empty"):
        return None
    if sum(size > 1 for size in site.node.shape) > 1:
        raise ValueError(
            f"{site.name} is a cell array of shape {site.node.shape}; only one row or one column "
            "of cells can be loaded"
        )
    paths, classes = _contents(site)
    filled = [path for path in paths if path is not None]
    if not filled:
        raise ValueError(f"every cell of {site.name} is empty")
    rows = _as_ragged(site.members(filled))
    if len(filled) < len(paths):
        rows = _with_empty_rows(rows, np.array([path is not None for path in paths]))
    if classes == {"char"}:
        text = Converted(rows, _texts, Spec(Kind.TEXT, np.dtype(object)))
        return Meaning("a cell array, as text", text)
    if "char" in classes:
        raise ValueError(f"the cells of {site.name} hold both text and numbers")
    return Meaning("a cell array, as a ragged row for each cell", presentable(rows))


def _contents(site: Site) -> tuple[list[str | None], set[str | None]]:
    """The path of each cell's dataset, or None where it is empty, and the classes of the others."""
    group = site.h5[_CONTENTS]
    # HDF5 would search the whole file for the name of each.
    names = {
        h5py.h5o.get_info(group.id, name.encode()).addr: name for name in member_names(group.id)
    }
    paths: list[str | None] = []
    classes = set()
    for reference in site.node[()].ravel():
        cell = site.h5[reference]
        if "MATLAB_empty" in cell.attrs:
            paths.append(None)
            continue
        held = text_attribute(cell, "MATLAB_class")
        if not isinstance(cell, h5py.Dataset) or cell.dtype.hasobject:
            raise ValueError(f"{site.name} holds a {held} that is not a plain array")
        name = names.get(h5py.h5o.get_info(cell.id).addr)
        paths.append(cell.name if name is None else f"{_CONTENTS}/{name}")
        classes.add(held)
    return paths, classes


def _as_ragged(cells: Column) -> Column:
    """Make cells ragged even if they all have one shape, since another file's may differ."""
    shape: list[Any] = list(cells.spec.shape)
    if cells.spec.nests:
        return cells
    shape[int(np.argmax(shape))] = None
    return AsRagged(cells, tuple(shape))


def _with_empty_rows(filled: Column, is_filled: Array) -> Column:
    dtype, shape = filled.spec.dtype, filled.spec.item_shape
    nothing = objects([np.empty([size or 0 for size in shape], dtype)], (1,))
    rows = Concatenated([filled, ragged(ArrayColumn(filled.name, nothing), dtype, shape)])
    places = np.where(is_filled, np.cumsum(is_filled) - 1, len(filled))
    return Lookup(rows, ArrayColumn(filled.name, places))


def _texts(cells: Array) -> Array:
    texts = [cell.T.astype("<u2").tobytes().decode("utf-16-le", "surrogatepass") for cell in cells]
    return objects(texts, cells.shape)
