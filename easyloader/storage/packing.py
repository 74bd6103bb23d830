"""Blocks of text and arrays as bytes. Unpacking reads only JSON and numbers, and runs no code.

A record is a line of JSON with a kind and a length for each item, and then the items' bytes.
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from easyloader.columns.base import Array, objects


class Unpackable(TypeError):
    """An item that only pickling could keep."""


def _fields(block: Array) -> Iterator[Array]:
    if block.dtype.names is None:
        yield block
    for name in block.dtype.names or ():
        yield from _fields(block[name])


def _packed(item: Any) -> tuple[Any, bytes]:
    if type(item) is bytes:
        return "bytes", item
    if type(item) is str:
        return "str", item.encode(errors="surrogatepass")
    if type(item) is np.ndarray and item.dtype.kind in "biufcSUMm":
        return [item.dtype.str, item.shape], item.tobytes()
    raise Unpackable(f"they hold objects of type {type(item).__name__}")


def _unpacked(kind: Any, data: bytearray) -> Any:
    if kind == "bytes":
        return bytes(data)
    if kind == "str":
        return data.decode(errors="surrogatepass")
    return np.frombuffer(data, kind[0]).reshape(kind[1]).copy()  # It refuses a type with objects.


def pack(block: Array) -> bytes:
    items = [
        _packed(item)
        for field in _fields(block)
        for item in (field.ravel().tolist() if field.dtype.hasobject else [field])
    ]
    header = json.dumps([(kind, len(data)) for kind, data in items]).encode()
    return b"".join([header, b"\n", *(data for _, data in items)])


def _items(record: bytearray) -> Iterator[Any]:
    position = record.index(b"\n") + 1
    for kind, size in json.loads(record[:position]):
        yield _unpacked(kind, record[position : position + size])
        position += size


def unpack(record: bytearray, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    block, items = np.empty(shape, dtype), _items(record)
    for field in _fields(block):
        field[...] = objects(items, field.shape) if field.dtype.hasobject else next(items)
    return block
