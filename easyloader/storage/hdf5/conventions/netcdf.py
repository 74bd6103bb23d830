"""netCDF-4 and the CF conventions: packed numbers, missing values and times.

The values and their types are xarray's, down to the order of the arithmetic. The attributes count
in any HDF5 file, since satellite products use them without being netCDF.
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
from easyloader.storage.hdf5.conventions.units import units_differ

_FILLS = ("_FillValue", "missing_value")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_MOST_SEARCHED = 32
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def is_bare_dimension(dataset: h5py.Dataset) -> bool:
    """Whether a dataset only gives a dimension its length, and holds no data."""
    return (text_attribute(dataset, "NAME") or "").startswith(_BARE_DIMENSION)


@dataclass(frozen=True)
class _Unpacking:
    #: The stored type, with the sign that ``_Unsigned`` gives it.
    packed: np.dtype[Any]
    dtype: np.dtype[Any]
    fills: tuple[Any, ...] = ()
    scale: Any = None
    offset: Any = None

    def __call__(self, stored: Array, out: Array) -> None:
        packed = stored.astype(self.packed, copy=False)
        with np.errstate(over="ignore"):  # A fill is often large enough to overflow.
            if self.scale is None:
                out[...] = packed
            else:
                np.multiply(packed, self.scale, out=out, dtype=out.dtype, casting="unsafe")
            if self.offset is not None:
                out += self.offset
        for fill in self.fills:
            out[packed == fill] = np.nan

    @property
    def scales(self) -> bool:
        return self.scale is not None or self.offset is not None

    def steps(self) -> list[str]:
        return [
            *([] if self.scale is None else [f"times {self.scale:.6g}"]),
            *([] if self.offset is None else [f"plus {self.offset:.6g}"]),
            *(f"{fill:.6g} is missing" for fill in self.fills),
        ]


@dataclass(frozen=True)
class _Times:
    unpacking: _Unpacking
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
    names = (*_FILLS, "scale_factor", "add_offset", "_Unsigned", "units", "DIMENSION_LIST")
    if site.is_group or not site.has(*names) or site.node.dtype.kind not in "iuf":
        return None
    stored = site.node.dtype.newbyteorder("=")
    shared = _dimensions(site)
    if site.text("dtype") == "bool":  # This is how xarray writes them.
        return Meaning("bools", decoder=_Unpacking(stored, np.dtype(bool)), shared=shared)
    unpacking = _unpacking(site, stored)
    timed = _bounded_variable(site) or site.node
    units = text_attribute(timed, "units") or ""
    if site.has_peers and units.strip():
        shared += (Shared("units", [units], units_differ),)
    if " since " in units:
        calendar = calendar_named(text_attribute(timed, "calendar"))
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


def _dimensions(site: Site) -> tuple[Shared, ...]:
    """The names of the axes, where there are others whose order they must match."""
    if not site.has_peers or not site.has("DIMENSION_LIST") or site.node.ndim < 2:
        return ()
    links = attribute(site.node, "DIMENSION_LIST")
    names = tuple(_dimension_name(site, axis) for axis in (() if links is None else links))
    return (Shared("order of the dimensions", [names], _reordered),)


def _dimension_name(site: Site, references: Any) -> str | None:
    try:
        scale = site.h5[references[0]]
    except (IndexError, KeyError, OSError, TypeError, ValueError):
        return None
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


def _reordered(one: list[Any], other: list[Any]) -> bool:
    """Whether a name that both have is that of another axis in each."""
    common = set(one[0]) & set(other[0]) - {None}
    return any(one[0].index(name) != other[0].index(name) for name in common)


def _bounded_variable(site: Site) -> h5py.Dataset | None:
    """The coordinate whose bounds these are, and whose units they therefore have."""
    if site.has("units") or not site.has("DIMENSION_LIST") or site.node.shape[1:] != (2,):
        return None
    name = site.key.rpartition("/")[2]
    scales = site.node.dims[0].values()
    return next((scale for scale in scales if text_attribute(scale, "bounds") == name), None)


def _numbers(site: Site, name: str) -> list[Any]:
    values = np.ravel(attribute(site.node, name) if site.has(name) else [])
    return list(values) if values.dtype.kind in "iuf" else []


def _factor(site: Site, name: str) -> Any:
    numbers = _numbers(site, name)
    if site.has(name) and len(numbers) != 1:
        raise ValueError(f"the {name} of {site.name} is not one number; raw=True ignores it")
    return numbers[0] if numbers else None


def _unpacking(site: Site, stored: np.dtype[Any]) -> _Unpacking:
    sign = {"true": "u", "false": "i"}.get(site.text("_Unsigned") or "")
    packed = np.dtype(f"{sign}{stored.itemsize}") if sign and stored.kind in "iu" else stored
    fills = [fill for name in _FILLS for fill in _numbers(site, name) if not np.isnan(fill)]
    fills = [fill.astype(packed) if fill.dtype == stored else fill for fill in fills]
    scale, offset = _factor(site, "scale_factor"), _factor(site, "add_offset")
    dtype = _unpacked_type(packed, scale, offset, bool(fills))
    return _Unpacking(packed, dtype, tuple(dict.fromkeys(fills)), scale, offset)


def _unpacked_type(packed: np.dtype[Any], scale: Any, offset: Any, has_gaps: bool) -> np.dtype[Any]:
    is_integer = packed.kind in "iu"
    if scale is None and offset is None:
        if has_gaps and is_integer:
            return _FLOAT32 if packed.itemsize <= 2 else _FLOAT64
        return packed
    if offset is None:
        stays_whole = is_integer and not has_gaps and scale.itemsize > packed.itemsize
        return scale.dtype if scale.dtype.kind == "f" or stays_whole else _FLOAT64
    is_single = scale is not None and scale.dtype == offset.dtype == _FLOAT32
    return _FLOAT32 if is_single and not (is_integer and packed.itemsize == 4) else _FLOAT64
