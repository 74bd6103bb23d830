"""Borrowing torch's copying loops, which run on every core, without ever importing it."""

import sys
import threading
from types import SimpleNamespace
from typing import Any

import numpy as np

from easyloader.columns.base import Array
from easyloader.threads import openmp, unfinished

#: Less than this copies sooner than torch can be asked to.
PARALLEL_BYTES = 1 << 17


def borrowed_torch() -> Any:
    """torch, if it is loaded and cannot hang. A fork then knows that its threads may have run."""
    torch = sys.modules.get("torch")
    if torch is None or (openmp.forked and torch.get_num_threads() > 1):
        return None
    openmp.started = True
    return torch


def torch_with_free_cores() -> Any:
    if unfinished or threading.current_thread() is not threading.main_thread():
        return None
    torch = borrowed_torch()
    return torch if torch is not None and torch.get_num_threads() > 1 else None


def torch_can_view(array: Array) -> bool:
    size = array.itemsize
    plain = array.dtype.kind in "biuf" and size <= 8 and array.dtype.isnative
    return plain and array.flags.aligned and all(s >= 0 and not s % size for s in array.strides)


def tensors(torch: Any, *arrays: Array) -> list[Any]:
    return [torch.from_numpy(_presentable(array)) for array in arrays]


def _presentable(array: Array) -> Array:
    """The same memory without the read-only flag, at which torch warns even when it only reads."""
    if array.flags.writeable and array.dtype.char != "Q":  # torch knows uint64 by another letter.
        return array
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
