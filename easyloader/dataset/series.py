"""From pandas' column types to plain arrays."""

from typing import Any

import numpy as np
import pandas as pd

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Array, Column, Kind, Spec
from easyloader.columns.masked import with_gaps
from easyloader.columns.objects import as_array, object_column
from easyloader.columns.times import as_nanoseconds
from easyloader.dataset.labels import codes_of

_TIMES = {"datetime", "datetime64", "date"}
_DURATIONS = {"timedelta", "timedelta64"}


def series_column(name: str, series: "pd.Series[Any]") -> Column:
    """A series as a column, which may still share the series' memory."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return ArrayColumn(name, series.cat.codes.to_numpy(np.int64))
    if isinstance(dtype, pd.SparseDtype):
        return series_column(name, pd.Series(np.asarray(series)))
    if isinstance(dtype, pd.PeriodDtype):
        return series_column(name, series.dt.to_timestamp())
    if dtype.kind in "Mm":
        return _times(name, series)
    if dtype.kind in "biufc":
        return ArrayColumn(name, _numbers(name, series))
    return _objects(name, series)


def factorized(name: str, series: "pd.Series[Any]") -> tuple[Array, list[Any]]:
    """A column as codes, with -1 where it is missing, and the labels that those stand for."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.codes.to_numpy(), series.dtype.categories.tolist()
    is_present = series.notna().to_numpy()
    present, codes = series[is_present], np.full(len(series), -1)
    try:
        codes[is_present] = found = codes_of(as_array(present))
    except TypeError as error:
        raise ValueError(f"the values of {name} cannot be labels: {error}") from None
    return codes, present.iloc[np.unique(found, return_index=True)[1]].tolist()


def labels_of(dtype: pd.CategoricalDtype, label: Any) -> "pd.Index[Any]":
    """A categorical column's entry in ``.categories``: its labels, named after the column."""
    return dtype.categories.to_flat_index().set_names([label])


def block_view(frame: pd.DataFrame, places: list[int]) -> Array | None:
    """These columns as one array, if pandas holds them as one, of plain numbers."""
    if len(places) < 2 or places != list(range(places[0], places[-1] + 1)):
        return None
    dtypes = frame.dtypes.to_numpy()[places]
    if not all(isinstance(dtype, np.dtype) for dtype in dtypes) or len(set(dtypes)) > 1:
        return None
    if dtypes[0].kind not in "biufc" or not dtypes[0].isnative:
        return None
    columns, top = slice(places[0], places[-1] + 1), frame.iloc[:1]
    is_view = np.may_share_memory(
        top.iloc[:, columns].to_numpy(), top.iloc[:, places[0]].to_numpy()
    )
    return frame.iloc[:, columns].to_numpy() if is_view else None


def _numbers(name: str, series: "pd.Series[Any]") -> Array:
    if isinstance(series.dtype, np.dtype):
        values = series.to_numpy()
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    plain = series.dtype.numpy_dtype  # type: ignore[attr-defined]
    missing = series.isna().to_numpy()
    if not missing.any():
        return series.to_numpy(plain)
    return with_gaps(series.to_numpy(plain, na_value=plain.type(0)), missing, name)


def _times(name: str, series: "pd.Series[Any]") -> Column:
    if isinstance(series.dtype, np.dtype):
        times = series.to_numpy()
    else:
        index = pd.TimedeltaIndex(series) if series.dtype.kind == "m" else pd.DatetimeIndex(series)
        zoned = isinstance(index, pd.DatetimeIndex) and index.tz is not None
        times = (index.tz_convert(None) if zoned else index).to_numpy()  # type: ignore[union-attr]
    return as_nanoseconds(ArrayColumn(name, times))


def _file_contents(name: str, values: Array) -> Array:
    """The bytes of each image, which Hugging Face keeps in a dict of ``bytes`` and ``path``."""
    contents = np.empty(len(values), object)
    for row, value in enumerate(values):
        if value is None:
            continue
        if not isinstance(value, dict) or value.keys() != {"bytes", "path"}:
            raise ValueError(f"{name} holds dicts; give each of their fields a column of its own")
        if value["bytes"] is None:
            raise ValueError(
                f"row {row} of {name} holds only the path of a file; put the files' bytes in the "
                "column, or use easyloader convert on their folder"
            )
        contents[row] = value["bytes"]
    return contents


def _objects(name: str, series: "pd.Series[Any]") -> Column:
    """A column of Python objects: text, times, images, lists or numbers."""
    values = series.to_numpy(object, copy=True)
    missing = pd.isna(values)
    holds = pd.api.types.infer_dtype(values[~missing], skipna=False)
    if holds == "string" or (holds == "empty" and pd.api.types.is_string_dtype(series.dtype)):
        values[missing] = ""
        return ArrayColumn(name, values, Spec(Kind.TEXT, values.dtype))
    values[missing] = None
    first: Any = None if missing.all() else values[missing.argmin()]
    if isinstance(first, dict):
        return object_column(name, _file_contents(name, values))
    if missing.any() and (isinstance(first, list | tuple) or np.ndim(first)):
        raise ValueError(
            f"{name} holds lists, but row {missing.argmax()} is missing; drop such rows, or fill "
            "them with empty lists"
        )
    if holds not in _TIMES | _DURATIONS:
        return object_column(name, values)
    try:
        times = pd.to_datetime(values, utc=True) if holds in _TIMES else pd.to_timedelta(values)
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"{name} holds a time that int64 nanoseconds cannot hold: {error}"
        ) from None
    return _times(name, pd.Series(times))
