"""Sending batches to and from worker processes.

A pipe copies a large message several times, and torch hands over each tensor as a new piece of
shared memory. Both take longer than reading a batch does. So a loader and its workers share one
piece of memory, with a *slot* for each batch that can be on its way. A message puts its arrays in
its slot, and its receiver copies them out at once, so that the reply can use the same slot. What
does not fit travels inside the pickle or, if it is a large tensor, as torch would send it.
"""

import pickle
import uuid
import weakref
from io import BytesIO
from multiprocessing.heap import Arena
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Array
from easyloader.columns.memory import Bytes, aligned_empty, as_bytes
from easyloader.tuning import INLINE_BYTES

#: The bytes themselves, or the key of some slots and where in their memory the bytes are.
Contents = bytes | tuple[str, int]

_open_slots: weakref.WeakValueDictionary[str, "Slots"] = weakref.WeakValueDictionary()


class Slots:
    """Shared memory, which workers must be given as they start. Pages cost nothing until used."""

    def __init__(self, count: int, size: int) -> None:
        self.__setstate__((uuid.uuid4().hex, count, size, Arena(max(count * size, 1))))

    def __getstate__(self) -> tuple[str, int, int, Arena]:
        return self.key, self.count, self.size, self._arena

    def __setstate__(self, state: tuple[str, int, int, Arena]) -> None:
        self.key, self.count, self.size, self._arena = state
        self.memory = np.frombuffer(self._arena.buffer, np.uint8)
        _open_slots[self.key] = self


def _unpack(contents: Contents, out: Bytes) -> None:
    if isinstance(contents, bytes):
        out[:] = np.frombuffer(contents, np.uint8)
    else:
        key, start = contents
        out[:] = _open_slots[key].memory[start : start + len(out)]


def _array(contents: Contents, shape: tuple[int, ...], dtype: str) -> Array:
    array = aligned_empty(shape, np.dtype(dtype))
    _unpack(contents, as_bytes(array))
    return array


def _storage(contents: Contents, size: int) -> torch.UntypedStorage:
    memory = torch.empty(size, dtype=torch.uint8, device="cpu")
    _unpack(contents, memory.numpy())
    return memory.untyped_storage()


def _unpickled(pickled: bytes) -> Any:
    # A batch may arrive early, while the loop is under inference_mode, and be trained on later.
    with torch.inference_mode(False):
        return pickle.loads(pickled)


class _Packer(ForkingPickler):
    def __init__(self, file: BytesIO, slots: Slots, slot: int) -> None:
        super().__init__(file, 4)  # Protocol 5 would keep arrays read-only.
        self._slots, self._free, self._end = slots, slot * slots.size, (slot + 1) * slots.size

    def _pack(self, data: Bytes) -> Contents:
        start, stop = self._free, self._free + len(data)
        if stop > self._end:
            return data.tobytes()
        self._slots.memory[start:stop], self._free = data, stop
        return self._slots.key, start

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.kind in "biufc" and value.flags.c_contiguous:
            return _array, (self._pack(as_bytes(value)), value.shape, value.dtype.str)
        is_storage = type(value) is torch.UntypedStorage and value.device.type == "cpu"
        if is_storage and 0 < value.nbytes() <= max(INLINE_BYTES, self._end - self._free):
            data = torch.empty(0, dtype=torch.uint8, device="cpu").set_(value).numpy()
            return _storage, (self._pack(data), len(data))
        return NotImplemented


class Message:
    """Wraps an object for a queue, whose receiver gets the object itself.

    It pickles the object at once. A queue would do that on a thread of its own, where an error is
    only printed and the receiver waits for ever.
    """

    def __init__(self, contents: Any, slots: Slots, slot: int) -> None:
        self._pickled = BytesIO()
        _Packer(self._pickled, slots, slot).dump(contents)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled.getvalue(),)
