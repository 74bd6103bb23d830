"""Cutting a JSON file into blocks of whole records, since Arrow cannot stream a list.

Only brackets are counted here, to find where a record ends. ijson reads what lies around the
records, and the records themselves are left to the caller.
"""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from easyloader.errors import require
from easyloader.order.grid import Ints

LONGEST_RECORD = 64 << 20
DEEPEST_RECORD = 30
#: Blocks start small, so that records whose keys are all different are refused before they add up.
_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 16, 1 << 22
_PEEK_BYTES = _LONGEST_KEY = 1 << 12
#: How each byte changes the depth.
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def _outside_strings(text: bytes, wanted: bytes) -> Ints:
    """Where any of the wanted bytes are, other than within quotes."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    is_wanted = text.translate(bytes(byte in wanted + b'"' for byte in range(256)))
    places = np.flatnonzero(np.frombuffer(is_wanted, bool))
    quotes = np.frombuffer(text, np.uint8)[places] == ord('"')
    return places[~(np.logical_xor.accumulate(quotes) | quotes)]


def nan_as_null(text: bytes) -> bytes:
    """Python writes a missing value as NaN, which JSON lacks."""
    if b"NaN" not in text:
        return text
    starts = (_outside_strings(text, b"a") - 1).tolist()  # Of each NaN, and of each false.
    parts = (text[start:stop] for start, stop in pairwise([0, *starts, len(text)]))
    return b"".join(b"null" + part[3:] if part.startswith(b"NaN") else part for part in parts)


def _depths(text: bytes) -> tuple[Ints, Ints]:
    """Where the brackets and commas are, and how many brackets are open after each."""
    places = _outside_strings(text, b"[]{},")
    return places, np.cumsum(_STEPS[np.frombuffer(text, np.uint8)[places]], dtype=np.int32)


class Cutter:
    """A place in a JSON text, which moves on as the text is cut up."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._buffer = stream, bytearray()

    def _peek(self, size: int) -> bytes:
        while len(self._buffer) < size and (more := self._stream.read(size - len(self._buffer))):
            self._buffer += more
        return bytes(memoryview(self._buffer)[:size])

    def head(self) -> bytes:
        """The start of what follows any space, or nothing at the end of the text."""
        while (text := self._peek(_PEEK_BYTES))[:1].isspace():
            del self._buffer[: len(text) - len(text.lstrip())]
        return text

    def is_series(self, longest: int) -> bool:
        """Whether a list or object of at most ``longest`` bytes is followed by anything."""
        places, depths = _depths(text := self._peek(longest))
        ends = places[depths == 0]
        return len(ends) > 0 and bool(text[ends[0] + 1 :].strip())

    def blocks(self, in_list: bool) -> Iterator[tuple[bytes, int]]:
        """The records up to the end of the list that is open or, as in JSON Lines, of the text.

        A block has only space between its records, and comes with how many it should have.
        """
        size, end = _FIRST_BLOCK, None
        while end is None:
            places, depths = _depths(text := self._peek(size))
            if in_list and (depths < 0).any():
                end = places[last := (depths < 0).argmax()]
                places, depths = places[:last], depths[:last]
            elif len(text) < size:
                end = len(text)
                if in_list:
                    raise ValueError("the JSON ends in the middle of the list of records")
            if depths.max(initial=0) > DEEPEST_RECORD:
                raise ValueError(f"a record is nested deeper than the limit of {DEEPEST_RECORD}")
            codes, cuts = np.frombuffer(text, np.uint8).copy(), places[depths == 0]
            if in_list:
                cuts = cuts[codes[cuts] == ord(",")]
                codes[cuts] = ord("\n")
            if end is None and not len(cuts):
                if size >= LONGEST_RECORD:
                    raise ValueError(
                        f"a record is longer than the limit of {LONGEST_RECORD >> 20} MiB; if the "
                        "records are a list under a key, pass --records KEY"
                    )
                size = min(4 * size, LONGEST_RECORD)
                continue
            stop = cuts[-1] + 1 if end is None else end
            records = len(cuts) + 1 if in_list and end is not None else len(cuts)
            del self._buffer[:stop]
            if (block := codes[:stop].tobytes()) and not block.isspace():
                yield block, records
            size = min(2 * size, _LARGEST_BLOCK)

    def lists(self) -> Iterator[str]:
        """The dotted key of each list that is within no other, or "" if the text is one.

        The caller may take that list's ``blocks``, and otherwise they are skipped.
        """
        ijson = require("ijson", "ijson", "reading a JSON list")
        events = ijson.sendable_list()
        parser = ijson.parse_coro(events)
        try:
            while text := self._peek(_PEEK_BYTES):
                stop = text.find(b"[") + 1 or len(text)
                del self._buffer[:stop]
                parser.send(text[:stop])
                key, event, _ = events[-1] if events else ("", None, None)
                events.clear()
                if len(key) > _LONGEST_KEY:
                    raise ValueError("the JSON objects are nested too deeply")
                if event == "start_array":
                    yield key
                    deque(self.blocks(in_list=True), maxlen=0)
            parser.close()
        except ijson.JSONError as error:
            raise ValueError(f"the file is not valid JSON: {str(error).splitlines()[0]}") from None
