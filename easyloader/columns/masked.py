"""Values beside a mask that says which of them are missing."""

from typing import Any

import numpy as np

from easyloader.columns.base import Array, Column, Kind, Spec
from easyloader.columns.casts import checked_cast
from easyloader.order.grid import Ints


def type_with_gaps(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which values can be missing."""
    return np.dtype(np.float64) if dtype.kind in "biu" else dtype


def with_gaps(values: Array, missing: Array, name: str) -> Array:
    """A copy of the values, with NaN or empty text for those that are missing."""
    dtype = type_with_gaps(values.dtype)
    if dtype.kind not in "fc":
        return np.where(missing, "", values)
    filled = np.full(values.shape, np.nan, dtype)
    filled[~missing] = checked_cast(values[~missing], dtype, name, exact=True)
    return filled


class Masked(Column):
    """A column with gaps where another column is true."""

    def __init__(self, values: Column, missing: Column) -> None:
        spec = values.spec
        if spec.kind is Kind.NUMBERS:
            spec = Spec.plain(type_with_gaps(spec.dtype), spec.shape)
        super().__init__(len(values), spec, name=values.name, parts=(values, missing))

    def read(self, rows: Ints, out: Array) -> None:
        values, missing = self.parts
        out[...] = with_gaps(values.take(rows), missing.take(rows).astype(bool), self.name)
