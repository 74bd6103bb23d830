"""Chunks read directly and decoded outside h5py's lock."""

from collections.abc import Sequence

import h5py
import numpy as np

from easyloader.columns.base import Array
from easyloader.columns.memory import as_bytes
from easyloader.errors import DataFileError
from easyloader.order.grid import Ints
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.hdf5.codecs import ChunkError, decoder
from easyloader.storage.hdf5.index import INDIRECT, ChunkIndex
from easyloader.storage.hdf5.layout import filters_of
from easyloader.storage.hdf5.sliced import Stored, geometry
from easyloader.storage.sources import ByteSource

#: Advice for fewer chunks than this takes longer than it saves.
_ADVISED_CHUNKS = 4
#: No filter makes a chunk longer than twice its size and this much.
_SLACK_BYTES = 1 << 12


class DirectChunks(ChunkedArray):
    """A chunked dataset whose filters this library can undo."""

    def __init__(
        self, stored: Stored, source: ByteSource, dataset: h5py.Dataset, index: ChunkIndex
    ) -> None:
        super().__init__(*geometry(dataset))
        self._stored, self._source, self._index = stored, source, index
        self._filters = filters_of(dataset)
        self.identity, self.in_flight = stored.identity, source.in_flight

    def advise(self, chunks: Ints) -> None:
        if len(chunks) >= _ADVISED_CHUNKS:
            chunks = chunks[self._index.addresses[chunks] != INDIRECT]
            starts = self._index.addresses[chunks]
            self._source.advise(starts, starts + self._index.sizes[chunks])

    def read_chunks(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        is_direct = self._index.addresses[chunks] != INDIRECT
        if not is_direct.all():
            for at in np.flatnonzero(~is_direct).tolist():
                values = self._stored.read(self.regions(chunks[at : at + 1])[0])
                buffers[at][tuple(map(slice, values.shape))] = values
            buffers = [buffers[at] for at in np.flatnonzero(is_direct).tolist()]
            chunks = chunks[is_direct]
        self._decode(chunks, buffers)

    def _decode(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        index = self._index
        starts, sizes, masks = index.addresses[chunks], index.sizes[chunks], index.masks[chunks]
        if (too_long := sizes > 2 * index.raw_size + _SLACK_BYTES).any():
            raise self._damaged(
                chunks[too_long][0], "it is stored in far more bytes than it declares"
            )
        decoders = {mask: decoder(self._filters, mask) for mask in set(masks.tolist())}
        stored = self._source.read(starts, starts + sizes)
        # Keep this loop short: with tiny chunks, it takes longer than the decoding.
        for data, chunk, mask, buffer in zip(stored, chunks, masks.tolist(), buffers, strict=True):
            try:
                if len(decoders[mask](data, out=as_bytes(buffer))) != index.raw_size:
                    raise ChunkError("it is not as long as it declares")
            except (RuntimeError, ValueError, OverflowError) as error:
                raise self._damaged(chunk, error) from error

    def _damaged(self, chunk: int, cause: object) -> DataFileError:
        self._source.check()  # If the file has changed, that is the better explanation.
        first = chunk // self.band_chunks * self.band_rows
        last = min(first + self.band_rows, len(self)) - 1
        return DataFileError(
            f"the chunk with rows {first} to {last} of key {self._stored.key!r} in "
            f"{self._source.name} is damaged: {cause}"
        )
