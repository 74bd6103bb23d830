"""Handling of arguments that ``ArrayDataset``, ``DFDataset`` and ``H5Dataset`` share."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Column, whole
from easyloader.columns.objects import as_array
from easyloader.dataset.labels import codes_of

#: The loader's options that are most often given to a dataset.
LOADER_OPTIONS = (
    "balance", "batch_sampler", "batch_size", "collate_fn", "device", "drop_last", "epoch_size",
    "num_workers", "output", "pad_value", "pin_memory", "return_ids", "sample_transform", "sampler",
    "shuffle", "shuffle_window", "sparse", "transform", "weights",
)  # fmt: skip


def is_a(given: Any, module: str, kind: str) -> bool:
    """``isinstance`` for a class of an optional library, without importing that library."""
    return isinstance(given, getattr(sys.modules.get(module), kind, ()))


def refuse_loader_options(dataset: object, options: Mapping[str, Any]) -> None:
    for name in LOADER_OPTIONS:
        if name in options:
            advice = (
                ", or sample_transform= for one sample at a time" if name == "transform" else ""
            )
            raise TypeError(
                f"{name} is an option of the loader, not of {type(dataset).__name__}: use "
                f"easyloader.DataLoader(dataset, {name}=...){advice}"
            )


def lists_names(given: Any, rows: int, exists: Callable[[str], bool]) -> bool:
    """Whether an argument such as ``stratify`` is a list of column names, not a value for each row.

    Only one of the names has to exist, so that a mistyped one gets an error that names it.
    """
    return (
        isinstance(given, list)
        and len(given) != rows
        and all(isinstance(name, str) for name in given)
        and len(set(given)) == len(given)
        and any(map(exists, given[:20]))
    )


def combinations(columns: Sequence[Column]) -> Column:
    """One column whose rows are equal exactly where those of all these columns are."""
    codes = [codes_of(as_array(whole(column))) for column in columns]
    return ArrayColumn(" and ".join(column.name for column in columns), np.column_stack(codes))
