"""The coordinates along an axis of a netCDF variable, as other files must match them.

Rows are joined by position, so a position within a row has to mean the same in every file. Where a
whole variable is one row, each may cover its own place and time, as satellite tiles do. Numbers
then need only run in the same direction.
"""

import math
import operator
from functools import partial

import h5py
import numpy as np

from easyloader.storage.hdf5.conventions.base import Shared, Site, listed
from easyloader.storage.hdf5.conventions.units import units_differ
from easyloader.storage.hdf5.conventions.unpacking import unpacking_of

#: One grid may be stored as float32 and as float64. Coordinates therefore count as equal within
#: this share of the smallest step between two, or of the value itself where there is only one.
_STEP_TOLERANCE, _VALUE_TOLERANCE = 1e-2, 1e-6


def shared_coordinates(scale: Site, axis: int, *, is_one_row: bool) -> list[Shared]:
    """What must agree about an axis whose coordinates are the dataset ``scale``."""
    what, stored = f"coordinates along axis {axis}", scale.node[...]
    if h5py.check_string_dtype(scale.node.dtype):
        return [Shared(what, listed(stored))]
    if stored.dtype.kind not in "iuf" or stored.ndim != 1:
        return []
    unpacking = unpacking_of(scale)
    unpacking(stored, values := np.empty(stored.shape, unpacking.dtype))
    steps = np.diff(values[np.isfinite(values)].astype(np.float64))
    if is_one_row:
        if not len(steps) or not ((steps > 0).all() or (steps < 0).all()):
            return []
        return [Shared(f"direction of the {what}", ["rising" if steps[0] > 0 else "falling"])]
    if len(steps):
        tolerance = _STEP_TOLERANCE * np.abs(steps).min()
    else:
        tolerance = _VALUE_TOLERANCE * np.nanmax(np.abs(values), initial=0)
    numbers = [None if math.isnan(number) else number for number in values.tolist()]
    differ = partial(_are_apart, tolerance) if values.dtype.kind == "f" else operator.ne
    shared = [Shared(what, numbers, differ)]
    if units := scale.text("units"):
        shared.insert(0, Shared(f"units of the {what}", [units], _count_differently))
    return shared


def _are_apart(tolerance: float, one: float | str, other: float | str) -> bool:
    return isinstance(one, str) or isinstance(other, str) or abs(one - other) > tolerance


def _count_differently(units: str, other: str) -> bool:
    """Times are compared as stored counts, so their origins must be the same too."""
    return units != other if " since " in units else units_differ(units, other)
