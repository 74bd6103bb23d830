"""Packed numbers: the CF attributes for a scale, an offset, missing values and a sign.

The values and their types are xarray's, down to the order of the arithmetic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from easyloader.columns.base import Array
from easyloader.storage.hdf5.conventions.base import Site, attribute

_FILLS = ("_FillValue", "missing_value")
PACKING_ATTRIBUTES = (*_FILLS, "scale_factor", "add_offset", "_Unsigned")
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class Unpacking:
    """A decoder that scales and offsets stored numbers, and makes the missing ones NaN."""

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
        """What it does, in words for ``inspect``."""
        return [
            *([] if self.scale is None else [f"times {self.scale:.6g}"]),
            *([] if self.offset is None else [f"plus {self.offset:.6g}"]),
            *(f"{fill:.6g} is missing" for fill in self.fills),
        ]


def _numbers(site: Site, name: str) -> list[Any]:
    values = np.ravel(attribute(site.node, name) if site.has(name) else [])
    return list(values) if values.dtype.kind in "iuf" else []


def _factor(site: Site, name: str) -> Any:
    numbers = _numbers(site, name)
    if site.has(name) and len(numbers) != 1:
        raise ValueError(f"the {name} of {site.name} is not one number; raw=True ignores it")
    return numbers[0] if numbers else None


def unpacking_of(site: Site) -> Unpacking:
    """The decoder that the attributes of a dataset of numbers describe."""
    stored = site.node.dtype.newbyteorder("=")
    sign = {"true": "u", "false": "i"}.get(site.text("_Unsigned") or "")
    packed = np.dtype(f"{sign}{stored.itemsize}") if sign and stored.kind in "iu" else stored
    fills = [fill for name in _FILLS for fill in _numbers(site, name) if not np.isnan(fill)]
    fills = [fill.astype(packed) if fill.dtype == stored else fill for fill in fills]
    scale, offset = _factor(site, "scale_factor"), _factor(site, "add_offset")
    dtype = _unpacked_type(packed, scale, offset, bool(fills))
    return Unpacking(packed, dtype, tuple(dict.fromkeys(fills)), scale, offset)


def _unpacked_type(packed: np.dtype[Any], scale: Any, offset: Any, has_gaps: bool) -> np.dtype[Any]:
    """The type that xarray chooses. ``has_gaps`` says whether some value stands for missing."""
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
