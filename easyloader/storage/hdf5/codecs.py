"""Decoders for HDF5's filters, which run outside its lock and never exceed a chunk's size."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from easyloader.columns.base import Array

DEFLATE, SHUFFLE, FLETCHER32 = 1, 2, 3
LZF, BLOSC, LZ4, ZSTD = 32000, 32001, 32004, 32015

_COMPRESSORS = {DEFLATE: "deflate", LZF: "lzf", BLOSC: "blosc", LZ4: "lz4h5", ZSTD: "zstd"}
DECODABLE = {SHUFFLE, FLETCHER32, *_COMPRESSORS}
_NAMES = {**_COMPRESSORS, DEFLATE: "gzip", LZ4: "lz4", SHUFFLE: "shuffle", FLETCHER32: "fletcher32"}

#: Takes stored bytes and a buffer that it may use, and gives the decoded bytes.
Decoder = Callable[..., Any]


class Filter(NamedTuple):
    code: int
    values: tuple[int, ...]
    name: str

    def __str__(self) -> str:
        return _NAMES.get(self.code) or self.name.split(";")[0] or f"number {self.code}"


class ChunkError(ValueError):
    """A chunk's bytes are not what its filters would have written."""


def _unshuffle(size: int, data: Any, out: Array) -> Array:
    planes = np.frombuffer(data, np.uint8)
    if len(planes) > len(out):
        raise ChunkError("it is longer than its declared size")
    count = len(planes) // size
    whole = count * size
    for byte in range(size):  # Several times faster than one transposed copy.
        out[byte:whole:size] = planes[byte * count : (byte + 1) * count]
    out[whole : len(planes)] = planes[whole:]
    return out[: len(planes)]


def _verify(checksum: Callable[[Any], int], data: Any, out: Array) -> Any:
    body, stored = memoryview(data)[:-4], bytes(memoryview(data)[-4:])
    expected = checksum(body).to_bytes(4, "little")
    # HDF5 also accepts the sum as versions before 1.6.3 wrote it, each pair of bytes swapped.
    if stored not in (expected, bytes(expected[i] for i in (1, 0, 3, 2))):
        raise ChunkError("its checksum is wrong")
    return body


def _blosc(decode: Decoder, data: Any, out: Array) -> Any:
    # Blosc believes the length in its header, and would read past a shorter buffer.
    if len(data) < 16 or int.from_bytes(bytes(data[12:16]), "little") > len(data):
        raise ChunkError("it is cut short")
    return decode(data, numthreads=1, out=out)


def _lz4(decode: Decoder, data: Any, out: Array) -> Any:
    # Given more room than the header declares, the codec misjudges the length of the last block.
    return decode(data, out=out[: int.from_bytes(bytes(data[:8]), "big")])


def _step(one: Filter) -> Decoder:
    import imagecodecs  # Here, so that files without filters never pay for the import.

    if one.code == SHUFFLE:
        return partial(_unshuffle, max(one.values[0], 1) if one.values else 1)
    if one.code == FLETCHER32:
        return partial(_verify, imagecodecs.h5checksum_fletcher32)
    # Python's cache of attributes would keep each new copy of the name alive.
    decode: Decoder = getattr(imagecodecs, sys.intern(f"{_COMPRESSORS[one.code]}_decode"))
    if one.code == LZ4:
        return partial(_lz4, decode)
    return partial(_blosc, decode) if one.code == BLOSC else decode


def _copy(data: Any, out: Array) -> Any:
    if len(data) == len(out):
        out[:] = np.frombuffer(data, np.uint8)
    return data


def _chain(steps: Sequence[Decoder], data: Any, out: Array) -> Any:
    room = len(out) + len(out) // 8 + 1024  # Earlier filters may have made it a little longer.
    for step in steps[:-1]:
        data = step(data, out=np.empty(room, np.uint8))
    return steps[-1](data, out=out)


def decoder(filters: Sequence[Filter], mask: int) -> Decoder:
    """A function ``(data, out=buffer)`` that fills the buffer if its result is as long.

    Bit ``k`` of the mask says that filter ``k`` was skipped for this chunk.
    """
    applied = [one for bit, one in enumerate(filters) if not mask >> bit & 1]
    steps = [_step(one) for one in reversed(applied)]
    if not applied or applied[0].code == FLETCHER32:
        steps.append(_copy)
    return steps[0] if len(steps) == 1 else partial(_chain, steps)
