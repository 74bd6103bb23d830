"""What a repacked file must keep so that netCDF, PyTables, pandas and MATLAB can still open it.

These libraries tell meanings apart by details that NumPy's types lack: how a string is padded,
whether a byte is a bitfield, whether an axis can grow, and the order in which things were made.
"""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5t

from easyloader.errors import DataFileError

#: PyTables' indexes, and the contents of MATLAB's cells and objects.
_HIDDEN = re.compile(r"/_i_|/#refs#/|/#subsystem#/")
#: The labels of rows and columns, and the categories, that pandas keeps beside its values.
_PANDAS_LABELS = re.compile(r"/meta/.*/meta/|/(axis\d|block\d+_items|index)(_(level|label)\d+)?$")
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


def tracks_order(node: Any) -> bool:
    return bool(node.id.get_create_plist().get_attr_creation_order())


def creation_settings(path: Path) -> tuple[bytes, bool]:
    """A file's user block, where MATLAB has its header, and whether its root tracks order."""
    with open(path, "rb") as file:
        try:
            with h5py.File(file) as h5:
                size, is_ordered = h5.userblock_size, tracks_order(h5["/"])
        except (OSError, KeyError) as error:
            raise DataFileError(f"{path} cannot be repacked: {error}") from None
        file.seek(0)
        return file.read(size), is_ordered


def has_own_library(h5: h5py.File) -> bool:
    if {"_NCProperties", "_nc3_strict", "PYTABLES_FORMAT_VERSION"} & set(h5.attrs):
        return True
    # MATLAB and early netCDF mark their variables, not the file.
    nodes = (h5.get(name) for name in h5)
    marked = ("MATLAB_class", "_Netcdf4Dimid")
    return any(node is not None and name in node.attrs for node in nodes for name in marked)


def is_data(dataset: h5py.Dataset) -> bool:
    """Whether a dataset holds the user's values, and not its library's bookkeeping."""
    attributes = dataset.attrs
    name = attributes.get("NAME")
    return not (
        (isinstance(name, bytes) and name.startswith(_BARE_DIMENSION))
        or "PSEUDOATOM" in attributes  # Pickles, as a rule.
        or "MATLAB_empty" in attributes
        or _HIDDEN.search(dataset.name)
        or ("pandas_type" in dataset.parent.attrs and _PANDAS_LABELS.search(dataset.name))
    )


def has_references(kind: h5t.TypeID) -> bool:
    return bool(kind.detect_class(h5t.REFERENCE))


def has_numpy_type(dataset: h5py.Dataset) -> bool:
    try:
        return dataset.dtype is not None
    except (TypeError, ValueError):
        return False


def survives_numpy(dataset: h5py.Dataset) -> bool:
    """Whether h5py would give a copy of the dataset the very same type."""
    return dataset.dtype.shape == () and h5t.py_create(dataset.dtype, logical=True).equal(
        dataset.id.get_type()
    )


def options_of(dataset: h5py.Dataset) -> dict[str, Any]:
    """Arguments for ``create_dataset`` that keep all but the chunks and the filters."""
    options: dict[str, Any] = {"track_order": tracks_order(dataset)}
    if dataset.dtype.kind in "iuf":
        options["fillvalue"] = dataset.fillvalue
    # PyTables needs a CARRAY to be chunked, which any maxshape brings about.
    if dataset.maxshape != dataset.shape or dataset.attrs.get("CLASS") == b"CARRAY":
        options["maxshape"] = dataset.maxshape
    return options


def copy_attribute(source: Any, target: Any, name: str) -> None:
    """Copy it in its own HDF5 type, with no conversion."""
    old = source.attrs.get_id(name)
    kind = old.get_type().copy()
    new = h5a.create(target.id, old.name, kind, old.get_space())
    if old.shape is not None and 0 not in old.shape:
        values = np.zeros(old.shape, f"V{kind.get_size()}")
        old.read(values, kind)
        new.write(values, kind)
