"""Memory for blocks: aligned as torch's is, and used again once a loop has let go of it."""

import ctypes
import math
import weakref
from pickle import PickleBuffer
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

#: torch allocates on these bounds, and its matrix products round differently off them.
ALIGNMENT = 64

Bytes: TypeAlias = NDArray[np.uint8]


def _aligned_bytes(size: int) -> Bytes:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % ALIGNMENT
    return memory[start : start + size]


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind not in "fc":
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _aligned_bytes(math.prod(shape) * dtype.itemsize))


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def as_bytes(array: NDArray[Any]) -> Bytes:
    """A C-contiguous array as one flat run of bytes."""
    return array.reshape(-1).view(np.uint8)


def as_wide_items(source: NDArray[Any], target: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The same views with their last axis as one item, since NumPy copies short runs slowly."""
    is_dense = source.strides[-1] == target.strides[-1] == source.itemsize
    if source.ndim < 2 or source.dtype.hasobject or not is_dense or source.dtype != target.dtype:
        return source, target
    width = source.shape[-1] * source.itemsize
    item = f"u{width}" if width in (1, 2, 4, 8) else f"V{width}"
    return source.view(item)[..., 0], target.view(item)[..., 0]


class BufferPool:
    """Arrays of one shape for one loop, whose memory is used again once nothing refers to them.

    Fresh memory has to be zeroed by the kernel, which takes about as long as filling it. Each array
    has a buffer to itself, and the pool holds only a weak reference to the array. Every view,
    tensor or storage made from the array keeps it alive, so a dead reference proves that the buffer
    is free. When none is, the pool makes another, and leaves its oldest to whoever has that.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], most: int) -> None:
        self._shape, self._dtype, self._most = shape, dtype, most
        #: Pairs of a weak reference to an array and the memory under that array.
        self._buffers: list[list[Any]] = []

    def empty(self) -> NDArray[Any]:
        for buffer in self._buffers:
            if buffer[0]() is None:
                break
        else:
            # Wrapped, since NumPy would tie views to an array underneath and not to the one lent.
            size = math.prod(self._shape) * self._dtype.itemsize
            buffer = [None, PickleBuffer(_aligned_bytes(size).data)]
        array: NDArray[Any] = np.ndarray(self._shape, self._dtype, buffer[1])
        is_new, buffer[0] = buffer[0] is None, weakref.ref(array)
        if is_new:
            self._buffers = [*self._buffers, buffer][-self._most :]
        return array

    def close(self) -> None:
        self._buffers = []
