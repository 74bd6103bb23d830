"""Zarr arrays.

Each call to zarr passes through an event loop and costs more than decoding a small chunk. So a
chunk that is one local file, with at most one compressor, is read and decoded here. Everything
else is left to zarr, as is any chunk that is absent or that does not decode to its exact size.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any

import numpy as np

from easyloader.columns.base import Array
from easyloader.columns.memory import as_bytes
from easyloader.errors import require
from easyloader.order.grid import Ints
from easyloader.storage.chunks import ChunkedArray
from easyloader.storage.foreign import ForeignArray
from easyloader.storage.local import version_of

#: The compressors whose output can be decoded without knowing their settings.
_COMPRESSORS = ("blosc", "gzip", "lz4", "zlib", "zstd")


def _local_folder(array: Any) -> str | None:
    store = array.store
    if type(store).__name__ != "LocalStore":
        return None
    return os.path.abspath(os.path.join(store.root, array.path))


def _plain_codecs(array: Any) -> list[str] | None:
    """A list of the array's compressor, if it has one; None if zarr must decode its chunks."""
    metadata = array.metadata.to_dict()
    if metadata["zarr_format"] == 2:
        is_plain = metadata["order"] == "C" and not metadata["filters"]
        names = [compressor.codec_id for compressor in array.compressors]
    else:
        first, *others = metadata["codecs"]
        endian = first.get("configuration", {}).get("endian", "little")
        is_plain = first["name"] == "bytes" and endian == "little" and np.little_endian
        is_plain = is_plain and array.dtype.isnative
        names = [codec["name"] for codec in others]
    is_known = len(names) < 2 and all(name in _COMPRESSORS for name in names)
    return names if is_plain and is_known and array.dtype.kind in "biufc" else None


class ZarrArray(ForeignArray):
    """An array of zarr 3, in either version of the format, as zarr slices it."""

    #: zarr is thread-safe, and one call can wait for its store while another decodes.
    threads = 4

    def _guard(self) -> AbstractContextManager[Any]:
        return nullcontext()

    @cached_property
    def identity(self) -> tuple[str | int, ...] | None:  # type: ignore[override]
        """A hash of the versions of all its files, since Zarr records no version of its own."""
        if (top := _local_folder(self.array)) is None:
            return None
        digest = hashlib.sha256()
        for folder, inner, names in os.walk(top, followlinks=True):
            inner.sort()
            for path in (os.path.join(folder, name) for name in sorted(names)):
                digest.update(repr((path, *version_of(path))).encode())
        return "zarr", top, digest.hexdigest(), repr((self.shape, self.dtype))


class ZarrFiles(ChunkedArray):
    """A Zarr array whose chunks are read straight from their files."""

    def __init__(self, sliced: ZarrArray, folder: str, codecs: list[str]) -> None:
        super().__init__(sliced.shape, sliced.dtype, sliced.chunk_shape)
        self._sliced, self._folder = sliced, folder
        numcodecs = require("numcodecs", "numcodecs", "reading Zarr")
        self._codec = numcodecs.get_codec({"id": codecs[0]}) if codecs else None

    @cached_property
    def identity(self) -> tuple[str | int, ...] | None:  # type: ignore[override]
        return self._sliced.identity

    def read_chunks(self, chunks: Ints, buffers: Sequence[Array] | Array) -> None:
        places = np.column_stack(np.unravel_index(chunks, self.grid)).tolist()
        for at, (place, buffer) in enumerate(zip(places, buffers, strict=True)):
            if not self._decode(tuple(place), buffer):
                self._sliced.read_chunks(chunks[at : at + 1], [buffer])

    def _decode(self, place: tuple[int, ...], buffer: Array) -> bool:
        path = f"{self._folder}/{self._sliced.array.metadata.encode_chunk_key(place)}"
        with suppress(Exception), open(path, "rb", buffering=0) as file:  # zarr will report it.
            stored = file.readall()
            values = np.frombuffer(self._codec.decode(stored) if self._codec else stored, np.uint8)
            if len(values) == buffer.nbytes:
                as_bytes(buffer)[...] = values
                return True
        return False


def fastest_reader(sliced: ZarrArray) -> ChunkedArray:
    folder = _local_folder(sliced.array)
    codecs = _plain_codecs(sliced.array)
    return sliced if folder is None or codecs is None else ZarrFiles(sliced, folder, codecs)
