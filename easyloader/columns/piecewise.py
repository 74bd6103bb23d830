"""Stored values that stand for others, by a rule that may differ from one file to the next."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from easyloader.columns.base import Array, Column, Spec
from easyloader.columns.casts import checked_cast, common_type
from easyloader.columns.rowwise import Rowwise
from easyloader.order.grid import Grid, Ints, equal_runs
from easyloader.tuning import LONG_ROW_BYTES


class Decoder(Protocol):
    """Turns stored values into others, one by one. Equal decoders must give equal values."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the decoded values."""

    def __call__(self, stored: Array, out: Array, /) -> None:
        """Fill ``out``, which has the shape of ``stored``."""


class Piecewise(Rowwise):
    """A column whose runs of rows each have a decoder of their own, or None to stay as they are.

    The stored column stays whole, so that all files share one cache, which holds the stored
    values. They are often a quarter the size of the decoded ones.
    """

    def __init__(
        self, stored: Column, lengths: Sequence[int], decoders: Sequence[Decoder | None]
    ) -> None:
        numbers = {decoder: number for number, decoder in enumerate(dict.fromkeys(decoders))}
        spec = stored.spec
        dtypes = [spec.dtype if one is None else one.dtype for one in numbers]
        dtype = common_type(dtypes, stored.name)
        spec = replace(spec, dtype=dtype) if spec.nests else Spec.plain(dtype, spec.shape)
        super().__init__(len(stored), spec, name=stored.name, parts=(stored,))
        self.row_bytes = max(self.row_bytes, stored.row_bytes)
        self._runs, self._decoders = Grid(lengths, [1] * len(lengths)), list(numbers)
        self._decoder_of_run = np.array([numbers[decoder] for decoder in decoders])

    def read(self, rows: Ints, out: Array) -> None:
        stored = self.parts[0].take(rows)
        if not self.spec.nests:
            self._decode_rows(rows, stored, out)
            return
        for place, number in enumerate(self._decoder_numbers(rows).tolist()):
            out[place] = self._decoded(number, stored[place])

    def read_boxes(self, rows: Ints, corners: Ints, out: Array) -> None:
        stored = np.empty(out.shape, self.parts[0].spec.dtype)
        self.parts[0].read_boxes(rows, corners, stored)
        self._decode_rows(rows, stored, out)

    def shapes(self, rows: Ints) -> Ints:
        return self.parts[0].shapes(rows)

    def _decoder_numbers(self, rows: Ints) -> Ints:
        return self._decoder_of_run[self._runs.segments_of(rows)]

    def _decode_rows(self, rows: Ints, stored: Array, out: Array) -> None:
        if len(self._decoders) == 1:
            self._decode(0, stored, out)
            return
        numbers = self._decoder_numbers(rows)
        if out[:1].nbytes >= LONG_ROW_BYTES // 4:  # Long rows: decode in place, run by run.
            for number, place in equal_runs(numbers):
                self._decode(number, stored[place], out[place])
            return
        positions = np.argsort(numbers, kind="stable")
        for number, place in equal_runs(numbers[positions]):
            out[positions[place]] = self._decoded(number, stored[positions[place]])

    def _decoded(self, number: int, stored: Array) -> Array:
        out = np.empty(stored.shape, self.spec.dtype)
        self._decode(number, stored, out)
        return out

    def _decode(self, number: int, stored: Array, out: Array) -> None:
        decoder, values = self._decoders[number], stored
        if decoder is not None:
            values = out if decoder.dtype == out.dtype else np.empty(out.shape, decoder.dtype)
            decoder(stored, values)
        if values is not out:
            checked_cast(values, out.dtype, self.name, exact=True, out=out)


def piecewise(stored: Column, lengths: Sequence[int], decoders: Sequence[Decoder | None]) -> Column:
    return Piecewise(stored, lengths, decoders) if any(decoders) else stored
