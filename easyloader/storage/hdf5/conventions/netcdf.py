"""netCDF-4 and the CF conventions: packed numbers, times, units and dimensions.

The attributes count in any HDF5 file, since satellite products use them without being netCDF.
"""

import posixpath
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from easyloader.columns.base import Array
from easyloader.storage.hdf5.conventions.base import (
    Meaning,
    Shared,
    Site,
    attribute,
    text_attribute,
)
from easyloader.storage.hdf5.conventions.calendars import Clock, calendar_named, clock_of
from easyloader.storage.hdf5.conventions.coordinates import shared_coordinates
from easyloader.storage.hdf5.conventions.units import units_differ
from easyloader.storage.hdf5.conventions.unpacking import (
    PACKING_ATTRIBUTES,
    Unpacking,
    unpacking_of,
)

#: A dataset with none of these attributes has no meaning under this convention.
ATTRIBUTES = (*PACKING_ATTRIBUTES, "units", "dtype", "DIMENSION_LIST")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
#: A larger group is not searched, link by link, for the name of a dimension.
_MOST_SEARCHED = 32


def is_bare_dimension(dataset: h5py.Dataset) -> bool:
    """Whether a dataset only gives a dimension its length, and holds no data."""
    return (text_attribute(dataset, "NAME") or "").startswith(_BARE_DIMENSION)


@dataclass(frozen=True)
class _Times:
    """A decoder from counts since an origin to NumPy's times."""

    unpacking: Unpacking
    clock: Clock
    dtype = np.dtype("M8[ns]")

    def __call__(self, stored: Array, out: Array) -> None:
        unpacking = self.unpacking
        if unpacking.scales or unpacking.packed.kind == "f":
            unpacking(stored, counts := np.empty(stored.shape, unpacking.dtype))
            missing = np.isnan(counts)
        else:  # Integers stay integers, since floats would round a count of nanoseconds.
            counts = stored.astype(unpacking.packed)
            missing = counts == np.iinfo(np.int64).min
            for fill in unpacking.fills:
                missing |= counts == fill
        out[missing] = np.datetime64("NaT", "ns")
        out[~missing] = self.clock.times(counts[~missing])


def meaning(site: Site) -> Meaning | None:
    if site.is_group or not site.has(*ATTRIBUTES):
        return None
    shared = _shared_dimensions(site)
    if site.node.dtype.kind not in "iuf":
        return Meaning(shared=shared) if shared else None
    stored = site.node.dtype.newbyteorder("=")
    if site.text("dtype") == "bool":  # This is how xarray writes them.
        return Meaning("bools", decoder=Unpacking(stored, np.dtype(bool)), shared=shared)
    unpacking = unpacking_of(site)
    described = _bounded_variable(site) or site.node
    units = text_attribute(described, "units") or ""
    if site.has_peers and units.strip():
        shared += (Shared("units", [units], units_differ),)
    if " since " in units:
        calendar = calendar_named(text_attribute(described, "calendar"))
        clock = clock_of(units, calendar, site.name)
        counted = f"{units} ({calendar})" if clock is None else "real dates"
        shared += (Shared("units of time", [counted]),)
        if clock is not None:
            summary = f"{units}, as int64 nanoseconds since 1970"
            return Meaning(summary, decoder=_Times(unpacking, clock), shared=shared)
    if not unpacking.steps() and unpacking.dtype == stored:
        return Meaning(shared=shared) if shared else None
    summary = ", ".join([*unpacking.steps(), f"as {unpacking.dtype}"])
    return Meaning(summary, decoder=unpacking, shared=shared)


def _shared_dimensions(site: Site) -> tuple[Shared, ...]:
    """What other files or members must match: the order of the axes, and their coordinates."""
    if not site.has_peers or not site.has("DIMENSION_LIST"):
        return ()
    ndim = site.node.ndim
    within_rows = [
        axis for axis in range(ndim) if site.row_axis is None or axis != site.row_axis % ndim
    ]
    if not within_rows or (links := attribute(site.node, "DIMENSION_LIST")) is None:
        return ()
    scales = [_scale(site, references) for references in links]
    names = tuple(None if scale is None else _dimension_name(site, scale) for scale in scales)
    shared = [Shared("order of the dimensions", [names], _reordered)]
    for axis, (name, scale) in enumerate(zip(names, scales, strict=True)):
        if axis in within_rows and name and scale and not is_bare_dimension(scale):
            coordinates = Site(site.reader, site.file, name, scale.id)
            shared += shared_coordinates(coordinates, axis, is_one_row=site.row_axis is None)
    return tuple(shared)


def _scale(site: Site, references: Any) -> h5py.Dataset | None:
    """The dataset that stands for one dimension, which HDF5 calls its scale."""
    try:
        scale = site.h5[references[0]]
    except (IndexError, KeyError, OSError, TypeError, ValueError):
        return None
    return scale if isinstance(scale, h5py.Dataset) else None


def _dimension_name(site: Site, scale: h5py.Dataset) -> str | None:
    if not is_bare_dimension(scale) and (name := text_attribute(scale, "NAME")):
        return name
    # HDF5 searches the whole file for an object's name, so look first where netCDF puts it.
    path = site.key
    while path:
        path = posixpath.dirname(path)
        group = site.h5[path or "/"]
        if len(group) > _MOST_SEARCHED:
            break
        if name := next((one for one in group if group.get(one) == scale), None):
            return str(name)
    return posixpath.basename(scale.name or "") or None


def _reordered(names: tuple[str | None, ...], others: tuple[str | None, ...]) -> bool:
    """Whether two variables have a dimension of the same name at different axes."""
    common = set(names) & set(others) - {None}
    return any(names.index(name) != others.index(name) for name in common)


def _bounded_variable(site: Site) -> h5py.Dataset | None:
    """If this dataset holds the bounds of a coordinate, that coordinate: its units apply here."""
    if site.has("units") or not site.has("DIMENSION_LIST") or site.node.shape[1:] != (2,):
        return None
    name = site.key.rpartition("/")[2]
    scales = site.node.dims[0].values()
    return next((scale for scale in scales if text_attribute(scale, "bounds") == name), None)
