"""Pinning batches and moving them to a device.

All of this runs on the loop's own thread. MPS takes one thread at a time, and a new thread would
open a CUDA context on device 0, whichever device its process trains on.

For CUDA, a batch is gathered straight into pinned memory and copied on a stream of its own. The
loop's thread runs ahead of the GPU, so the copy overlaps the last training step.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Block, Column, Kind
from easyloader.columns.converted import Cast
from easyloader.compat.torch_private import pin_memory
from easyloader.dataset.tensors import TORCH_TYPES, as_tensor
from easyloader.tree import map_nested


def _can_pin() -> bool:
    accelerator = (
        torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    )
    return accelerator is not None and accelerator.type != "mps"


def _tensor_under(block: Block) -> torch.Tensor:
    """The pinned tensor that a block is a view of. torch tracks copies only from that one."""
    base = getattr(block, "base", None)
    return base if isinstance(base, torch.Tensor) else as_tensor(block)


def _widens(column: Column) -> bool:
    """Whether a column casts to a wider type that holds every value, as any device would cast."""
    if not isinstance(column, Cast):
        return False
    narrow, wide = column.parts[0].spec.dtype, column.spec.dtype
    if narrow.char not in "?bBhilef" or not narrow.isnative or narrow.itemsize >= wide.itemsize:
        return False
    if isinstance(wide, torch.dtype):
        return wide is torch.bfloat16
    return wide.char in "hilqefd" and bool(np.can_cast(narrow, wide))


class Delivery:
    def __init__(self, device: torch.device | None, pins: bool) -> None:
        self._stream = None
        if device is not None and device.type == "cuda":
            index = torch.cuda.current_device() if device.index is None else device.index
            device = torch.device("cuda", index)
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._device = device
        #: Whether batches are to be made in pinned memory.
        self.pins = pins or self._stream is not None
        #: Whether batches come straight from the loop's own memory, with no code of the user's.
        self._owns_batches = False

    @classmethod
    def of(cls, device: torch.device | None, pin: bool) -> "Delivery | None":
        if pin and not _can_pin():
            warnings.warn("pin_memory is set, but there is no accelerator to pin for", stacklevel=4)
            pin = False
        return cls(device, pin) if pin or device is not None else None

    def shortcut(
        self, column: Column, convert: Callable[[Block], Any]
    ) -> tuple[Column, Callable[[Block], Any]]:
        """For a field on which no code of the user's runs: what to read, and how to convert it."""
        self._owns_batches = True
        if column.spec.kind is not Kind.NUMBERS:
            return column, convert
        if self._device is not None and self._device.type != "cpu" and _widens(column):
            dtype = column.spec.dtype
            return column.parts[0], partial(self._move_and_widen, TORCH_TYPES.get(dtype, dtype))
        return column, _tensor_under if self.pins else convert

    def _move_and_widen(self, dtype: torch.dtype, block: Block) -> torch.Tensor:
        return self._move(_tensor_under(block)).to(dtype)

    def _move(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value.to(self._device) if callable(getattr(value, "to", None)) else value
        if self._stream is None or not value.is_cpu or value.layout is not torch.strided:
            return value.to(self._device)
        pinned, consumer = value.pin_memory(), torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._stream):
            moved = pinned.to(self._device, non_blocking=True)
        if pinned is value and not self._owns_batches:
            self._stream.synchronize()  # The user may fill this very buffer with the next batch.
        consumer.wait_stream(self._stream)
        moved.record_stream(consumer)  # Else the copying stream may use its memory again too soon.
        return moved

    def __call__(self, batch: Any) -> Any:
        if self._device is None:
            return pin_memory(batch)
        # A PackedSequence is a tuple, but one of its tensors must stay on the CPU.
        return map_nested(
            self._move, batch, is_leaf=lambda node: callable(getattr(node, "to", None))
        )
