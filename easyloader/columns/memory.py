"""Memory for blocks: aligned as torch's is and, within a loop, used again once it is let go."""

import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

#: torch allocates on these bounds, and its matrix products round differently off them.
ALIGNMENT = 64
SMALL_BYTES = 1 << 12
#: From this size malloc may hand freed memory back to the kernel, which zeroes it for the next use.
_RECYCLED_BYTES = 1 << 22
#: What is kept besides the latest spare.
_OLDER_BYTES = 1 << 24

Bytes: TypeAlias = NDArray[np.uint8]


class Spares:
    """The memory of large blocks of which nothing, not even a view, is left."""

    def __init__(self) -> None:
        self._free: list[Bytes] = []

    def serve(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function, whose blocks then draw on these spares and return to them."""
        token = _serving.set(self)
        try:
            return function(*arguments)
        finally:
            _serving.reset(token)

    def lend(self, size: int) -> Bytes:
        memory = self._fitting(size)
        if memory is None:
            memory = np.empty(size, np.uint8)
        lent = np.frombuffer(memory.data, np.uint8)  # Views keep this array, not ``memory``.
        weakref.finalize(lent, Spares._keep, weakref.ref(self), memory).atexit = False
        return lent

    def _fitting(self, size: int) -> Bytes | None:
        """If none fits, all are freed, so that spares never raise the peak."""
        others: list[Bytes] = []
        with suppress(IndexError):
            while len(memory := self._free.pop()) != size:
                others.append(memory)
            self._free.extend(reversed(others))
            return memory
        return None

    @staticmethod
    def _keep(lender: "weakref.ref[Spares]", memory: Bytes) -> None:
        if (spares := lender()) is not None:
            while sum(map(len, spares._free)) > _OLDER_BYTES:
                del spares._free[:1]
            spares._free.append(memory)

    def close(self) -> None:
        self._free.clear()


_serving: ContextVar[Spares | None] = ContextVar("spares", default=None)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or size < SMALL_BYTES:
        return np.empty(shape, dtype)
    spares = _serving.get() if size >= _RECYCLED_BYTES else None
    memory = spares.lend(size + ALIGNMENT) if spares else np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)


def aligned_copy(array: NDArray[Any], dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """A copy in C order; in another type, as ``astype`` would make it."""
    copy = aligned_empty(array.shape, array.dtype if dtype is None else dtype)
    copy[...] = array
    return copy


def as_bytes(array: NDArray[Any]) -> Bytes:
    """A C-contiguous array as one flat run of bytes."""
    return array.reshape(-1).view(np.uint8)
