"""Giving each batch memory of its own.

A batch is never a view of anything larger. Sharing a view with another process frees the memory of
its neighbours, and keeping or saving one keeps all that it is a view of.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from easyloader.columns.base import Block, Column, Kind, raw
from easyloader.columns.memory import BufferPool
from easyloader.dataset.tensors import TORCH_TYPES
from easyloader.order.grid import Ints

#: A loop holds one batch while the next is made, and some frameworks one more.
_BATCHES_IN_USE = 3
#: malloc serves less than this quickly, from memory that it has used before.
_POOLED_BYTES = 1 << 15


def pinned_tensor(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Pinned memory from torch's allocator, which reuses it only after copies from it end."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def _trainable(empty: Callable[[], Block]) -> Block:
    """Allocate outside ``inference_mode``, which may have ended before the batch is used."""
    with torch.inference_mode(False):
        return empty()


class Cutter:
    """Makes one column's batches for one loop.

    All memory is allocated on the loop's thread, so threads that read ahead never call on a device.
    """

    def __init__(self, column: Column, pinned: bool, ahead: int = 0) -> None:
        self.column, self._most = column, _BATCHES_IN_USE + ahead
        spec = column.spec
        is_numeric = spec.kind is Kind.NUMBERS and column.device is None
        self._pins = pinned and is_numeric
        self._pools = is_numeric and isinstance(spec.dtype, np.dtype)
        #: A pool for the latest size of batch, and one for that of slab.
        self._buffers: dict[bool, tuple[int, BufferPool]] = {}

    def allocator(self, count: int, *, for_slab: bool = False) -> Callable[[], Block]:
        """A function that gives unfilled blocks of so many rows."""
        column = self.column
        shape, dtype = (count, *column.spec.shape), column.spec.dtype
        if self._pins and not for_slab:
            pinned = partial(pinned_tensor, shape, TORCH_TYPES.get(dtype, dtype))
            is_array = isinstance(dtype, np.dtype)
            return partial(_trainable, (lambda: pinned().numpy()) if is_array else pinned)
        if isinstance(dtype, torch.dtype):
            return partial(_trainable, partial(column.empty, count))
        if not self._pools:
            return partial(column.empty, count)
        if dtype.kind not in "fc" and count * column.row_bytes < _POOLED_BYTES:
            return partial(np.empty, shape, dtype)
        if self._buffers.get(for_slab, (None,))[0] != count:
            self._buffers[for_slab] = count, BufferPool(shape, dtype, self._most)
        return self._buffers[for_slab][1].empty

    def gathered(self, batches: Ints) -> Iterator[Block]:
        """A batch for each line of a matrix of rows, read from the column when it is asked for."""
        column, size = self.column, batches.shape[1]
        empty, read = (
            self.allocator(size),
            column.fill if column.is_divisible(size) else column.read,
        )
        for rows in batches:
            out = empty()
            read(rows, out)
            yield out

    def copied(self, slab: Block, start: int, stop: int, size: int) -> Iterator[Block]:
        """Batches of one size, copied out of a part of a slab."""
        if self.column.spec.kind is Kind.CSR:
            yield from (slab[at : at + size] for at in range(start, stop, size))
            return
        empty, is_array = self.allocator(size), isinstance(slab, np.ndarray)
        for part in raw(slab)[start:stop].reshape((stop - start) // size, size, *slab.shape[1:]):
            out = empty()
            (out if is_array else raw(out))[...] = part
            yield out

    def close(self) -> None:
        for _, buffers in self._buffers.values():
            buffers.close()
