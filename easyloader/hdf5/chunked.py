"""Chunks read directly and decoded outside h5py's lock."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import h5py
import numpy as np

from easyloader.columns.base import Array
from easyloader.columns.cached import Reader
from easyloader.columns.memory import as_bytes
from easyloader.errors import DataFileError
from easyloader.hdf5.codecs import ChunkError, Decoder, Filter, decoder
from easyloader.hdf5.files import DataFile
from easyloader.hdf5.hints import will_need
from easyloader.hdf5.index import INDIRECT, ChunkIndex
from easyloader.hdf5.sliced import Stored, describe
from easyloader.order.grid import Ints, equal_runs
from easyloader.threads import Task, usable_cores

_SCRATCH_BYTES = 64 << 20
#: A smaller chunk decodes in less time than it takes to hand the GIL over.
_THREADED_BYTES = 10 << 10
#: Threads finish together, and work is given up, only to within a task.
_TASK_BYTES = 2 << 20
_HINTED_CHUNKS = 4
_READ_BYTES, _SLACK_BYTES = 1 << 17, 1 << 12

#: Part of a band to copy: its first row there, the row after its last, and its target.
Piece = tuple[int, int, int]


class _Decoders(dict[int, Decoder]):
    """A decoder for each filter mask, made when it is first met."""

    def __init__(self, filters: Sequence[Filter]) -> None:
        self._filters = filters

    def __missing__(self, mask: int) -> Decoder:
        self[mask] = decoder(self._filters, mask)
        return self[mask]


class ChunkReader(Reader):
    """A chunked dataset of any chunk shape."""

    def __init__(
        self,
        stored: Stored,
        home: DataFile,
        dataset: h5py.Dataset,
        index: ChunkIndex,
        filters: Sequence[Filter],
    ) -> None:
        describe(self, dataset)
        self._stored, self._home, self._index, self._filters = stored, home, index, filters
        self._sizes: tuple[int, ...] = dataset.shape
        self._chunks: tuple[int, ...] = dataset.chunks
        self._item_bytes: int = dataset.dtype.itemsize

    @property
    def threads(self) -> int:  # type: ignore[override]
        size = self._index.raw_size
        return max(1, min(usable_cores(), _SCRATCH_BYTES // size)) if size >= _THREADED_BYTES else 1

    def tasks(self, starts: Ints, stops: Ints, out: Array, targets: Ints) -> list[Task]:
        bands = starts // self.band_rows
        in_place = (stops - starts == self.band_rows) & (self._chunks[1:] == self._sizes[1:])
        in_place &= self._index.addresses[bands] != INDIRECT
        if len(bands) == 1 and in_place[0]:
            # A lone row's chunk decodes in about the time that the arithmetic below takes.
            place = np.array([[bands[0], targets[0] * self.row_bytes]])
            return [partial(self._decode_in_place, place, as_bytes(out))]
        self._hint(bands)
        places = np.column_stack([bands, targets * self.row_bytes])[in_place]
        tasks: list[Task] = [
            partial(self._decode_in_place, places[share], as_bytes(out))
            for share in self._shares(len(places))
        ]
        bands, offsets = bands[~in_place], bands * self.band_rows
        pieces = np.column_stack([starts - offsets, stops - offsets, targets])[~in_place].tolist()
        jobs = [
            (band * self.band_chunks + chunk, pieces[place])
            for band, place in equal_runs(bands)
            for chunk in range(self.band_chunks)
        ]
        return tasks + [
            partial(self._scatter, jobs[share], out) for share in self._shares(len(jobs))
        ]

    def _shares(self, count: int) -> list[slice]:
        step = max(1, min(-(-count // self.threads), _TASK_BYTES // self._index.raw_size))
        return [slice(start, start + step) for start in range(0, count, step)]

    def _hint(self, bands: Ints) -> None:
        chunks = (bands[:, None] * self.band_chunks + np.arange(self.band_chunks)).ravel()
        if len(chunks) >= _HINTED_CHUNKS:
            chunks = chunks[self._index.addresses[chunks] != INDIRECT]
            handle, addresses = self._home.open(), self._index.addresses[chunks]
            will_need(handle.descriptor, addresses, addresses + self._index.sizes[chunks])

    def _stored_bytes(self, descriptor: int, chunks: Ints) -> Iterator[Any]:
        """Each chunk as it is stored, with one read for those that lie close together."""
        starts, sizes = self._index.addresses[chunks], self._index.sizes[chunks]
        stops, largest = starts + sizes, 2 * self._index.raw_size + _SLACK_BYTES
        bounds: Any = range(len(chunks) + 1)
        if len(chunks) > 1:
            gaps = starts[1:] - stops[:-1]
            apart = (gaps < 0) | (gaps > _SLACK_BYTES) | (np.diff(starts // _READ_BYTES) != 0)
            bounds = [0, *(np.flatnonzero(apart | (sizes[1:] > largest)) + 1).tolist(), len(chunks)]
        start_of, stop_of = starts.tolist(), stops.tolist()
        for first, end in itertools.pairwise(bounds):
            base = start_of[first]
            if stop_of[first] - base > largest:
                raise ChunkError("it is stored in far more bytes than it declares")
            data = memoryview(os.pread(descriptor, stop_of[end - 1] - base, base))
            if len(data) != stop_of[end - 1] - base:
                raise ChunkError("the file ends within it")
            for at in range(first, end):
                yield data[start_of[at] - base : stop_of[at] - base]

    def _decode(self, chunks: Ints, buffers: Iterable[Array]) -> Iterator[None]:
        """Decode each chunk into its buffer in turn. This loop sets the pace of tiny chunks."""
        decoders, raw_size = _Decoders(self._filters), self._index.raw_size
        handle, masks = self._home.open(), self._index.masks[chunks].tolist()
        stored = self._stored_bytes(handle.descriptor, chunks)
        for chunk, mask, buffer in zip(chunks.tolist(), masks, buffers, strict=False):
            try:
                if len(decoders[mask](next(stored), out=buffer)) != raw_size:
                    raise ChunkError("it is not as long as it declares")
            except (RuntimeError, ValueError, OverflowError, OSError) as error:
                self._home.check(handle)
                first = chunk // self.band_chunks * self.band_rows
                last = min(first + self.band_rows, self.length) - 1
                raise DataFileError(
                    f"the chunk with rows {first} to {last} of key {self._stored.key!r} in "
                    f"{self._home.path} is damaged: {error}"
                ) from error
            yield
        self._home.check(handle)

    def _decode_in_place(self, places: Ints, out: Array) -> None:
        size = self._index.raw_size
        for _ in self._decode(places[:, 0], (out[at : at + size] for at in places[:, 1].tolist())):
            pass

    def _scatter(self, jobs: list[tuple[int, list[Piece]]], out: Array) -> None:
        """Copy pieces of chunks to their places among the rows."""
        target = as_bytes(out).reshape(len(out), *self._sizes[1:], self._item_bytes)
        buffer = np.empty(self._index.raw_size, np.uint8)
        whole = buffer.reshape(*self._chunks, self._item_bytes)
        chunks = np.array([chunk for chunk, _ in jobs])
        direct = self._index.addresses[chunks] != INDIRECT
        starts = np.column_stack(np.unravel_index(chunks, self._index.grid)) * self._chunks
        stops = np.minimum(starts + self._chunks, self._sizes)
        decoding = self._decode(chunks[direct], itertools.repeat(buffer))
        for (_, pieces), is_direct, corner, end, extent in zip(
            jobs,
            direct.tolist(),
            starts.tolist(),
            stops.tolist(),
            (stops - starts).tolist(),
            strict=True,
        ):
            region = list(map(slice, corner, end))
            if is_direct:
                next(decoding)
                decoded = whole[tuple(map(slice, extent))]
            else:
                values = np.ascontiguousarray(self._stored.read(*region))
                decoded = as_bytes(values).reshape(*extent, self._item_bytes)
            source, destination = _widest(decoded, target[(slice(None), *region[1:])])
            for start, stop, first in pieces:
                destination[first : first + stop - start] = source[start:stop]
        next(decoding, None)  # Its last step checks that the file has not changed.


def _widest(*arrays: Array) -> list[Array]:
    """Byte arrays with their last two axes as one item, since NumPy copies short runs slowly."""
    if arrays[0].ndim == 2:
        return list(arrays)
    width = math.prod(arrays[0].shape[-2:])
    item = f"u{width}" if width in (1, 2, 4, 8) else f"V{width}"
    return [array.reshape(*array.shape[:-2], width).view(item)[..., 0] for array in arrays]
