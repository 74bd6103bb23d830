"""Cutting a JSON file into blocks of whole records, for a parser that cannot stream a list."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from easyloader.errors import listing, require
from easyloader.order.grid import Ints

LONGEST_RECORD = 64 << 20
DEEPEST_RECORD = 30
#: Blocks start small, so that records whose keys are all different are refused before they add up.
_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 16, 1 << 22

_QUOTE = 2
_MARKS = bytes({91: 1, 123: 1, 93: 255, 125: 255, 34: _QUOTE}.get(byte, 0) for byte in range(256))
_COMMA = re.compile(rb"\s*(,\s*(\])?|\])?")


def _marks(block: bytes) -> Ints:
    """For each byte: 1 if it opens, -1 if it closes, 2 for a quote that is not escaped, else 0."""
    if b"\\" in block:
        block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    return np.frombuffer(block.translate(_MARKS), np.int8)


def nan_as_null(block: bytes) -> bytes:
    """Python writes a missing value as NaN, which JSON lacks."""
    parts = block.split(b"NaN")
    if len(parts) == 1:
        return block
    places = np.cumsum([len(part) + 3 for part in parts[:-1]])
    in_text = np.flatnonzero(_marks(block) == _QUOTE).searchsorted(places - 3) % 2
    fillers = [b"NaN" if quoted else b"null" for quoted in in_text.tolist()]
    return b"".join(chain.from_iterable(zip(parts, [*fillers, b""], strict=True)))


def _depths(block: bytes) -> tuple[Ints, Ints]:
    """Where the brackets outside strings are, and the depth after each."""
    marks = _marks(block)
    places = np.flatnonzero(marks != 0)
    quotes = marks[places] == _QUOTE
    places = places[~(np.logical_xor.accumulate(quotes) | quotes)]
    return places, np.cumsum(marks[places], dtype=np.int32)


class TooLong(ValueError):
    """A record is longer than the limit."""


class NoList(ValueError):
    """An object lacks the list that was sought."""


class Block(NamedTuple):
    """Whole records."""

    text: bytes
    #: In a list, where each comma between them should be.
    commas: Ints | None
    records: int

    def as_lines(self) -> bytes | None:
        """The records without the commas between them; None if one is not in its place."""
        if self.commas is None:
            return self.text
        codes = np.frombuffer(self.text, np.uint8).copy()
        if (codes[self.commas] != ord(",")).any():
            return None
        codes[self.commas] = ord("\n")
        return codes.tobytes()


class Blocks:
    """The records of a list, or those that simply follow one another, as in JSON Lines.

    ``key`` is the dotted key of a list within an object, or True for its first list.
    """

    def __init__(self, stream: Any, key: str | Literal[True] | None, lines: bool) -> None:
        self._stream, self._size = stream, _FIRST_BLOCK
        self._buffer: bytes = stream.read(self._size).removeprefix(codecs.BOM_UTF8)
        if b"\0" in self._buffer[:100]:
            raise UnicodeError
        while not (stripped := self._buffer.lstrip()) and self._refill():
            pass
        self._buffer, self._outer = stripped, None
        #: The keys of the lists that have been met outside the records.
        self.lists: dict[str, None] = {}
        self.in_list = key is not None or (stripped.startswith(b"[") and not lines)
        if key is not None:
            self._outer = _Outer(self.lists)
            self._seek(self._outer, key)
        elif self.in_list:
            self._buffer = stripped[1:]

    def _refill(self) -> bool:
        more = self._stream.read(max(self._size, len(self._buffer)))
        self._size = min(4 * self._size, _LARGEST_BLOCK)
        self._buffer += more
        return bool(more)

    def _seek(self, outer: "_Outer", key: str | Literal[True]) -> None:
        while self._buffer or self._refill():
            start = 0
            while start < len(self._buffer):
                stop = self._buffer.find(b"[", start) + 1 or len(self._buffer)
                opened = outer.opens(self._buffer[start:stop])
                if opened is not None and key in (opened, True):
                    self._buffer = self._buffer[stop:]
                    return
                start = stop
            self._buffer = b""
        raise NoList(f"there is no list under {key!r}; the lists are under {listing(outer.lists)}")

    def __iter__(self) -> Iterator[Block]:
        follows = False
        while True:
            more = self._refill()
            buffer = self._buffer
            if follows and self.in_list and buffer.strip():
                comma = _COMMA.match(buffer)
                assert comma is not None
                if comma[1] is None or comma[2]:
                    raise ValueError("a comma between records is missing, or one follows the last")
                buffer, follows = buffer[comma.end() :] if comma[1] != b"]" else buffer, False
            places, depths = _depths(buffer)
            closed = np.flatnonzero(depths < 0)[: 1 if self.in_list else 0]
            if len(closed):
                depths = depths[: closed[0]]
            if depths.max(initial=0) > DEEPEST_RECORD:
                raise ValueError(f"a record is nested deeper than the limit of {DEEPEST_RECORD}")
            ends = places[: len(depths)][depths == 0] + 1
            if (
                np.diff(ends, prepend=0, append=[] if len(closed) else len(buffer)).max(initial=0)
                > LONGEST_RECORD
            ):
                raise TooLong(
                    f"a record is longer than the limit of {LONGEST_RECORD >> 20} MiB; if the "
                    "records are a list under a key, pass --records KEY"
                )
            if len(closed):
                end = int(places[closed[0]])
                yield self._block(buffer[:end], ends)
                self._finish(buffer[end:])
                return
            if not more:
                if self.in_list:
                    raise ValueError("it ends in the middle of the list of records")
                yield self._block(buffer, ends)
                return
            cut = int(ends[-1]) if len(ends) else 0
            self._buffer = buffer[cut:]
            if cut:
                yield self._block(buffer[:cut], ends)
                follows = True

    def _block(self, text: bytes, ends: Ints) -> Block:
        return Block(text, ends[:-1] if self.in_list else None, len(ends))

    def _finish(self, rest: bytes) -> None:
        """Check what follows the list."""
        if self._outer is not None:
            while rest:
                self._outer.opens(rest)
                rest = self._stream.read(_FIRST_BLOCK)
            self._outer.close()
            return
        rest = rest.removeprefix(b"]")
        while not rest.strip():
            if not (rest := self._stream.read(_FIRST_BLOCK)):
                return
        raise ValueError(f"{rest.strip()[:20]!r} follows the list of records")


def is_one_value(stream: Any) -> bool:
    """Whether a file is one list or object, and not a series of them."""
    records = 0
    with suppress(TooLong):
        for block in Blocks(stream, None, lines=True):
            records += block.records
            if records > 1:
                return False
    return records < 2


class _Outer:
    """ijson's reading of all of a file but its records."""

    def __init__(self, lists: dict[str, None]) -> None:
        self._ijson = require("ijson", "ijson", "reading a list within a JSON object")
        self._events = self._ijson.sendable_list()
        self._parser = self._ijson.basic_parse_coro(self._events)
        #: The key that each open object is at, or None for an open list.
        self._keys: list[str | None] = []
        self.lists = lists

    def opens(self, text: bytes) -> str | None:
        """Read on, and give the dotted key of the list that the text ends by opening, if any."""
        self._checked(self._parser.send, text)
        opened = None
        for event, value in self._events:
            opened = None
            if event == "map_key":
                self._keys[-1] = value
            elif event in ("end_map", "end_array"):
                self._keys.pop()
            elif event in ("start_map", "start_array"):
                if event == "start_array" and None not in self._keys:
                    opened = ".".join(map(str, self._keys))
                    self.lists[opened] = None
                self._keys.append(None)
                if len(self._keys) > 2 * DEEPEST_RECORD:
                    raise ValueError(f"it is nested deeper than the limit of {2 * DEEPEST_RECORD}")
        self._events.clear()
        return opened

    def close(self) -> None:
        self._checked(self._parser.close)

    def _checked(self, call: Any, *arguments: Any) -> None:
        try:
            call(*arguments)
        except self._ijson.JSONError as error:
            raise ValueError(f"it is not valid JSON: {str(error).splitlines()[0]}") from None
