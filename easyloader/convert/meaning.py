"""Deciding what a field of text holds, from all of its cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from easyloader.convert.cells import Inexact, Reading, filled, has_leading_zeros
from easyloader.convert.fields import Field, Piece, text_buffers

#: A column of which this share reads as numbers has a mistake in it, and is not text.
_NEARLY_ALL = 0.95
_FIRST_LOOK = 2048

#: Says where a row is in the source, such as "line 7".
Locator = Callable[[int], str]


@dataclass
class _Tally:
    reading: Reading
    fitting: int = 0
    strays: int = 0
    #: The row and text of the first cell that does not fit.
    first_stray: tuple[int, str] | None = None


def cells_of(field: Field) -> Iterator[tuple[int, Piece, pa.Array]]:
    for first, piece in field.pieces():
        if piece.values.null_count < len(piece.values):
            yield first, piece, piece.values


def examples(field: Field) -> list[str]:
    """A few of the first filled cells."""
    found = (
        text for _, _, cells in cells_of(field) for start in range(0, len(cells), _FIRST_LOOK)
        for text in filled(cells[start : start + _FIRST_LOOK]).drop_null()[:20].to_pylist()
    )  # fmt: skip
    return list(islice(found, 20))


def has_commas(field: Field) -> bool:
    return any((text_buffers(cells)[1] == ord(",")).any() for _, _, cells in cells_of(field))


def _tally(field: Field, reading: Reading, most_strays: float) -> _Tally | None:
    """None as soon as too many cells do not fit, which for real text is almost at once."""
    tally = _Tally(reading)
    step = max(int(2 * most_strays), _FIRST_LOOK)
    for first, piece, whole in cells_of(field):
        for start in range(0, len(whole), step):
            cells = filled(whole[start : start + step])
            stray = pc.and_not(cells.is_valid(), reading.fits(cells).fill_null(False))
            strays = stray.true_count
            if strays and tally.first_stray is None:
                position = pc.index(stray, True).as_py()
                tally.first_stray = first + piece.row_of(start + position), cells[position].as_py()
            tally.strays += strays
            tally.fitting += len(cells) - cells.null_count - strays
            if tally.strays > most_strays:
                return None
    return tally


def _first_difference(field: Field, one: Reading, other: Reading) -> tuple[int, str] | None:
    for first, piece, whole in cells_of(field):
        cells = filled(whole)
        mine, theirs = (
            reading.parse(cells).to_numpy(zero_copy_only=False) for reading in (one, other)
        )
        differs = (mine != theirs) & cells.is_valid().to_numpy(zero_copy_only=False)
        if differs.any():
            return first + piece.row_of(int(differs.argmax())), cells[int(differs.argmax())].as_py()
    return None


class Ambiguous(ValueError):
    """Two readings fit every cell, and give different values."""


def choose(
    field: Field, readings: list[Reading], locate: Locator, *, required: bool = False
) -> Reading | None:
    """The reading that fits all filled cells, or None for text. Nearly all is an error."""
    most_strays = field.count if required else max(1, (1 - _NEARLY_ALL) * field.count + 1e-6)
    tallies = [tally for one in readings if (tally := _tally(field, one, most_strays))]
    if not required:
        tallies = [tally for tally in tallies if tally.fitting]
        if any(tally.reading.noun == "number" for tally in tallies) and _is_code(field):
            return None
    fitting = [tally.reading for tally in tallies if not tally.strays]
    for other in fitting[1:]:
        try:
            difference = _first_difference(field, fitting[0], other)
        except Inexact:  # It is reported, with advice, when the column is read.
            break
        if difference is not None:
            raise Ambiguous(_ambiguity(field, fitting[0], other, difference, locate))
    if fitting:
        return fitting[0]
    best = min(tallies, key=lambda tally: tally.strays, default=None)
    if best is None or best.first_stray is None:
        return None
    if required or best.strays == 1 or best.fitting >= _NEARLY_ALL * (best.fitting + best.strays):
        row, text = best.first_stray
        raise ValueError(
            f"column {field.name!r} holds {best.reading.noun}s, but {locate(row)} has "
            f"{text!r:.80}; mend it, or keep the column as text with --dtype {field.name}=str"
            + (
                "; if that line is the header, pass --skip-rows"
                if row < 3 and "line" in locate(row)
                else ""
            )
        )
    return None


def _is_code(field: Field) -> bool:
    return any(has_leading_zeros(filled(cells)) for _, _, cells in cells_of(field))


def _ambiguity(
    field: Field, one: Reading, other: Reading, cell: tuple[int, str], locate: Locator
) -> str:
    found = f"column {field.name!r} has {cell[1]!r} at {locate(cell[0])}"
    if one.noun == "number":
        return (
            f"{found}, whose mark may be decimal or part thousands; pass --decimal . or --decimal ,"
        )
    return (
        f"{found}, where day and month, or day and year, cannot be told apart; "
        f"pass --dtype '{field.name}={one.form}', "
        f"--dtype '{field.name}={other.form}' or --dtype '{field.name}=str'"
    )
