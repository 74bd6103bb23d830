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
from easyloader.columns.memory import as_bytes
from easyloader.errors import DataFileError
from easyloader.order.grid import Ints, equal_runs, expand
from easyloader.storage.cached import Reader
from easyloader.storage.hdf5.codecs import ChunkError, Decoder, Filter, decoder
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.hints import will_need
from easyloader.storage.hdf5.index import INDIRECT, ChunkIndex
from easyloader.storage.hdf5.sliced import Stored, describe
from easyloader.threads import Task, usable_cores

_SCRATCH_BYTES = 64 << 20
#: A smaller chunk decodes in less time than it takes to hand the GIL over.
_THREADED_BYTES = 10 << 10
#: Threads finish together, and work is given up, only to within a task.
_TASK_BYTES = 2 << 20
_HINTED_CHUNKS = 4
_NARROW_BYTES, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS, _NEIGHBOURS_BYTES = 256, 6, 16, 4 << 20
_READ_BYTES, _SLACK_BYTES = 1 << 17, 1 << 12

#: Part of a band to copy: its first row there, the row after its last, and its target.
Piece = tuple[int, int, int]
#: A first chunk, a count of neighbours along the last axis, and what to copy from them.
Job = tuple[int, int, list[Piece]]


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
        self._neighbours = self._group_neighbours()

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
            (band * self.band_chunks + first, count, pieces[place])
            for band, place in equal_runs(bands)
            for first, count in self._neighbours
        ]
        shares = self._shares(len(jobs), self._neighbours[0][1])
        return tasks + [partial(self._scatter, jobs[share], out) for share in shares]

    def _group_neighbours(self) -> list[tuple[int, int]]:
        """A band's chunks as runs, each a first and a count, that are copied out together.

        A narrow tile alone would write only a little to each of many rows, which is slow.
        """
        whole, rest = divmod(self._sizes[-1], self._chunks[-1])
        most = min(whole, _MOST_NEIGHBOURS, _NEIGHBOURS_BYTES // self._index.raw_size)
        is_narrow = len(self._sizes) > 1 and self._chunks[-1] * self._item_bytes <= _NARROW_BYTES
        if not is_narrow or most < _FEWEST_NEIGHBOURS:
            return [(chunk, 1) for chunk in range(self.band_chunks)]
        line = [(at, min(most, whole - at)) for at in range(0, whole, most)]
        line += [(whole, 1)] * bool(rest)
        lines = range(0, self.band_chunks, self._index.grid[-1])
        return [(start + at, count) for start in lines for at, count in line]

    def _shares(self, count: int, chunks_each: int = 1) -> list[slice]:
        most = _TASK_BYTES // (chunks_each * self._index.raw_size)
        step = max(1, min(-(-count // self.threads), most))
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

    def _scatter(self, jobs: list[Job], out: Array) -> None:
        """Copy pieces of chunks to their places among the rows."""
        target = as_bytes(out).reshape(len(out), *self._sizes[1:], self._item_bytes)
        firsts, counts = np.array([job[:2] for job in jobs]).T
        buffers = np.empty((counts.max(), self._index.raw_size), np.uint8)
        tiles = buffers.reshape(-1, *self._chunks, self._item_bytes)
        chunks, slots = expand(firsts, counts), expand(np.zeros_like(counts), counts)
        direct = self._index.addresses[chunks] != INDIRECT
        decoding = self._decode(chunks[direct], map(buffers.__getitem__, slots[direct].tolist()))
        are_direct = iter(direct.tolist())
        corners = np.column_stack(np.unravel_index(firsts, self._index.grid)) * self._chunks
        extents = np.minimum(self._chunks, self._sizes - corners)
        for (_, count, pieces), corner, extent in zip(
            jobs, corners.tolist(), extents.tolist(), strict=True
        ):
            decoded = tiles[(slice(count), *map(slice, extent))]
            region = [slice(at, at + size) for at, size in zip(corner, extent, strict=True)]
            for tile in decoded:
                if next(are_direct):
                    next(decoding)
                else:
                    values = np.ascontiguousarray(self._stored.read(*region))
                    tile[...] = as_bytes(values).reshape(tile.shape)
                region[-1] = slice(region[-1].stop, region[-1].stop + extent[-1])
            region[-1] = slice(corner[-1], region[-1].start)
            source, destination = _side_by_side(decoded, target[(slice(None), *region[1:])])
            for start, stop, first in pieces:
                destination[first : first + stop - start] = source[start:stop]
        next(decoding, None)  # Its last step checks that the file has not changed.


def _side_by_side(tiles: Array, region: Array) -> tuple[Array, Array]:
    """Views of one shape, with a tile's last axis as one item: NumPy copies short runs slowly."""
    if region.ndim == 2:
        return tiles[0], region
    width = math.prod(tiles.shape[-2:])
    item = f"u{width}" if width in (1, 2, 4, 8) else f"V{width}"
    source = tiles.reshape(*tiles.shape[:-2], width).view(item)[..., 0]
    destination = region.reshape(*region.shape[:-2], -1).view(item)
    return source.transpose(*range(1, source.ndim), 0), destination
