"""The tables that ``DFDataset`` takes, each seen as pandas columns.

Whatever is not a pandas frame comes by way of Arrow.
"""

import os
from collections.abc import Iterable
from typing import Any

import pandas as pd

from easyloader.columns.base import Array
from easyloader.dataset.arguments import is_a
from easyloader.dataset.series import block_view, labels_of
from easyloader.errors import require


class Frame:
    """A pandas frame, whose columns are known by their places among the labels."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self.labels, self.index = frame.columns, frame.index

    def load(self, places: Iterable[int]) -> None:
        """Read these columns ahead of ``series``, and forget any that were loaded before."""

    def series(self, place: int) -> "pd.Series[Any]":
        return self._frame.iloc[:, place]

    def block(self, places: list[int]) -> Array | None:
        """These columns as one array, if they are held as one."""
        return block_view(self._frame, places)

    def categories(self) -> "dict[Any, pd.Index[Any]]":
        """The labels of each categorical column that is in memory."""
        return {
            label: labels_of(dtype, label)
            for label, dtype in zip(self.labels, self._frame.dtypes, strict=True)
            if isinstance(dtype, pd.CategoricalDtype)
        }


def frame_of(table: Any) -> Frame:
    if isinstance(table, pd.DataFrame):
        return Frame(table.copy(deep=False))
    kind = f"{type(table).__module__.partition('.')[0]}.{type(table).__name__}"
    is_path = isinstance(table, str | os.PathLike)
    is_hugging_face = is_a(table, "datasets", "Dataset")
    is_table = hasattr(table, "__arrow_c_stream__") and not isinstance(table, pd.Series)
    if is_a(table, "polars", "LazyFrame"):
        raise TypeError("df is a Polars LazyFrame; call collect() on it first")
    if is_a(table, "datasets", "DatasetDict"):
        raise TypeError(f"df is a DatasetDict; give one of its splits: {', '.join(table)}")
    if not (is_path or is_hugging_face or is_table) or is_a(table, "polars", "Series"):
        raise TypeError(
            "df must be a pandas or Polars DataFrame, an Arrow table, a Hugging Face Dataset or "
            f"the path of a Parquet file or folder, not {kind}"
        )
    pyarrow = require("pyarrow", "pyarrow", "reading Parquet" if is_path else f"reading a {kind}")
    from easyloader.dataset import arrow

    if is_path:
        return arrow.ArrowFrame(arrow.Parquet(table))
    if is_hugging_face:
        return arrow.ArrowFrame(arrow.HuggingFace(table))
    # Polars would stream its text in a layout that older versions of pyarrow cannot convert.
    whole = table.to_arrow() if is_a(table, "polars", "DataFrame") else pyarrow.table(table)
    return arrow.ArrowFrame(arrow.InMemory(whole))
