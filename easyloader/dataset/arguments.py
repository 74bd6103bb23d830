"""What the backends share in reading their arguments."""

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
    """``isinstance`` for an optional library, which is loaded already if the answer is yes."""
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
    """Whether an argument such as ``stratify`` names several columns, and lists no values."""
    return (
        isinstance(given, list)
        and len(given) != rows
        and all(isinstance(name, str) for name in given)
        and len(set(given)) == len(given)
        and any(map(exists, given[:20]))
    )


def combinations(columns: Sequence[Column]) -> Column:
    """Rows that are equal just where those of all these columns are."""
    codes = [codes_of(as_array(whole(column))) for column in columns]
    return ArrayColumn(" and ".join(column.name for column in columns), np.column_stack(codes))
