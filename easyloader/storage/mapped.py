"""Rows that lie in a file just as they lie in memory."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from easyloader.columns.base import Access, Array, Column, Selector, Spec, copy_boxes
from easyloader.columns.gather import gather, is_run
from easyloader.columns.memory import Bytes, as_bytes
from easyloader.order.grid import Grid, Ints
from easyloader.storage.boxes import read_contiguous_boxes
from easyloader.storage.chunks import ChunkedArray, SlicedArray
from easyloader.storage.sources import ByteSource, Identity
from easyloader.tuning import FEW_READS, LONG_ROW_BYTES

#: The size of the chunks of ``Held``. Seeded orders under "auto" depend on it.
_HELD_CHUNK_BYTES = 1 << 20
#: The same for ``Fetched``. It takes about as long to arrive as a request takes to be answered.
_REMOTE_CHUNK_BYTES = 1 << 18


class Mapped(Column):
    """Rows that are copied straight from a file.

    They lie in extents of ``extent_rows`` rows, at the addresses ``starts``. A contiguous dataset
    is one extent, and in an uncompressed one whose chunks hold whole rows, each chunk is one.
    """

    def __init__(
        self, name: str, source: ByteSource, length: int, spec: Spec, starts: Ints, extent_rows: int
    ) -> None:
        super().__init__(length, spec, name=name)
        if len(starts) == 1 or (np.diff(starts) == extent_rows * self.row_bytes).all():
            starts, extent_rows = starts[:1], length
        self._source, self._starts, self._extent_rows = source, starts, extent_rows

    @property
    def identity(self) -> Identity | None:
        return self._source.identity and (*self._source.identity, self._starts.item(0))

    @property
    def access(self) -> Access:
        return Access.READ if self.row_bytes >= LONG_ROW_BYTES else Access.MAPPED

    def _addresses(self, rows: Ints) -> Ints:
        if len(self._starts) == 1:
            return rows * self.row_bytes + self._starts.item()
        extents, within = np.divmod(rows, self._extent_rows)
        return self._starts[extents] + within * self.row_bytes

    def read(self, rows: Ints, out: Array) -> None:
        if not out.size:
            return
        first, last = rows.item(0), rows.item(-1)
        extent, within = divmod(first, self._extent_rows)
        if last - first == len(rows) - 1 and last // self._extent_rows == extent and is_run(rows):
            start = self._starts.item(extent) + within * self.row_bytes
            self._source.read_into([start], [as_bytes(out)])
            return
        copy, is_many = partial(self._gather, rows, out), len(rows) > FEW_READS
        if self.access is Access.READ or self._source.with_mapping(copy, open=is_many) is None:
            buffers = as_bytes(out).reshape(len(rows), -1)
            self._source.read_into(self._addresses(rows).tolist(), buffers)

    def read_boxes(self, rows: Ints, corners: Ints, out: Array) -> None:
        if self.select(partial(copy_boxes, rows=rows, corners=corners, out=out)) is not None:
            return
        if self.access is Access.MAPPED:  # Rows this short cost less whole than in parts.
            super().read_boxes(rows, corners, out)
            return
        addresses, shapes = self._addresses(rows).tolist(), [self.spec.shape] * len(rows)
        read_contiguous_boxes(self._source, addresses, shapes, corners, out)

    def _gather(self, rows: Ints, out: Array, memory: Bytes) -> Array:
        if len(self._starts) == 1:
            return gather(self._as_array(memory), rows, out)
        # A view with a row at every byte of the file lets NumPy gather rows by their addresses.
        count, item = len(memory) - self.row_bytes + 1, f"V{self.row_bytes}"
        at_every_byte = np.ndarray(count, item, memory, 0, 1)
        as_bytes(out).view(item)[...] = at_every_byte[self._addresses(rows)]
        return out

    def _as_array(self, memory: Bytes) -> Array:
        shape = self.length, *self.spec.shape
        return np.ndarray(shape, self.spec.dtype, memory, self._starts.item())

    def select(self, selector: Selector) -> Array | None:
        if len(self._starts) > 1:
            return None
        return self._source.with_mapping(lambda memory: selector(self._as_array(memory)))

    def advise(self, starts: Ints, stops: Ints) -> None:
        starts, stops = starts[stops > starts], stops[stops > starts]
        if len(self._starts) > 1:
            starts, stops = Grid.regular(len(self), self._extent_rows).cut_runs(starts, stops)
        addresses = self._addresses(starts)
        self._source.advise(addresses, addresses + (stops - starts) * self.row_bytes)


class Held(SlicedArray):
    """Mapped rows as a chunked array, so that a cache can keep those of many files in memory."""

    def __init__(self, mapped: Mapped) -> None:
        spec, chunk_rows = mapped.spec, max(1, _HELD_CHUNK_BYTES // mapped.row_bytes)
        super().__init__((len(mapped), *spec.shape), spec.dtype, (chunk_rows, *spec.shape))
        self._mapped, self.identity = mapped, mapped.identity

    def read_region(self, region: tuple[slice, ...]) -> Array:
        rows = np.arange(region[0].start, region[0].stop)
        return self._mapped.take(rows)[(slice(None), *region[1:])]


class Fetched(ChunkedArray):
    """Contiguous rows of a remote file, cut into chunks so that they can be kept."""

    def __init__(self, source: ByteSource, length: int, spec: Spec, start: int) -> None:
        row_bytes = spec.dtype.itemsize * int(np.prod(spec.shape))
        chunk_rows = min(max(1, _REMOTE_CHUNK_BYTES // row_bytes), length)
        super().__init__((length, *spec.shape), spec.dtype, (chunk_rows, *spec.shape))
        self._source, self._start, self.in_flight = source, start, source.in_flight
        self.identity = source.identity and (*source.identity, start)

    def read_chunks(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        starts = self._start + chunks * self.chunk_bytes
        stops = np.minimum(starts + self.chunk_bytes, self._start + len(self) * self.row_bytes)
        for data, buffer in zip(self._source.read(starts, stops), buffers, strict=True):
            as_bytes(buffer)[: len(data)] = data
