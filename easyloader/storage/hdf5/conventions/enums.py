"""HDF5's enumerations, which are read as their integers.

Files may list different names, as long as no name has two numbers and no number has two names.
"""

from typing import Any

import h5py
import numpy as np

from easyloader.storage.hdf5.conventions.base import Shared, Site
from easyloader.storage.hdf5.conventions.pytables import h5py_cannot_read

_MAY_HOLD_ENUMS = (h5py.h5t.ENUM, h5py.h5t.COMPOUND, h5py.h5t.ARRAY)


def shared(site: Site) -> list[Shared]:
    if site.id.get_type().get_class() not in _MAY_HOLD_ENUMS or h5py_cannot_read(site.id):
        return []
    return _of_type(site.id.dtype, "")


def _of_type(dtype: np.dtype[Any], where: str) -> list[Shared]:
    found = []
    for name, number in (h5py.check_enum_dtype(dtype.base) or {}).items():
        found.append(Shared(f"number for {name!r}{where}", [number]))
        found.append(Shared(f"name for {number}{where}", [name]))
    for field in dtype.base.names or ():
        found += _of_type(dtype.base[field], f" in field {field!r}{where}")
    return found
