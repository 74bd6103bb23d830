"""Deciding what a field of text holds, from all of its cells.

A field is read as numbers, truth values or times only if every filled cell fits. If nearly every
cell does, or two readings fit and disagree, that is an error. Otherwise it stays text, with a note
if it looked like something else.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from easyloader.convert import cells
from easyloader.convert.cells import Reading, filled
from easyloader.convert.fields import Field, Path, text_buffers
from easyloader.errors import listing

#: A column of which this share reads as numbers has a mistake in it, and is not text.
_NEARLY_ALL = 0.95
#: A column of text in which this share reads as numbers is worth a note.
_MANY = 0.2
_FIRST_LOOK = 2048
_DECIMAL_OPTION = "--decimal . or --decimal ,"

#: Says where a row is in the source, such as "line 7".
Locator = Callable[[int], str]
#: A cell's row and text.
Cell = tuple[int, str]


@dataclass
class _Tally:
    reading: Reading
    fitting: int = 0
    strays: int = 0
    first_stray: Cell = (0, "")


def _slices(field: Field, step: int) -> Iterator[tuple[pa.Array, Callable[[int], int]]]:
    """Filled cells, ``step`` at a time, each lot with a function from a position to its row."""
    for first, piece in field.pieces():
        if piece.values.null_count < len(piece.values):
            for start in range(0, len(piece.values), step):
                yield (
                    filled(piece.values[start : start + step]),
                    lambda at, first=first, piece=piece, start=start: (  # type: ignore[misc]
                        first + piece.row_of(start + at)
                    ),
                )


def _find(field: Field, test: Callable[[pa.Array], pa.Array]) -> Cell | None:
    """The first filled cell that passes a test."""
    for texts, row_of in _slices(field, 32 * _FIRST_LOOK):
        if (position := pc.index(test(texts), True).as_py()) >= 0:
            return row_of(position), texts[position].as_py()
    return None


def _contains(field: Field, characters: str) -> bool:
    """A quick test on the bytes, which spares most columns a search by pattern."""
    texts = (piece.values for _, piece in field.pieces() if pa.types.is_string(piece.values.type))
    stored = (text_buffers(one)[1].tobytes() for one in texts)
    return any(character.encode() in data for data in stored for character in characters)


def _tally(field: Field, reading: Reading, most_strays: float) -> _Tally:
    """Stops once too many cells do not fit, which for real text is almost at once."""
    tally = _Tally(reading)
    for texts, row_of in _slices(field, max(int(2 * most_strays), _FIRST_LOOK)):
        stray = pc.and_not(texts.is_valid(), reading.fits(texts).fill_null(False))
        if stray.true_count and not tally.strays:
            position = pc.index(stray, True).as_py()
            tally.first_stray = row_of(position), texts[position].as_py()
        tally.strays += stray.true_count
        tally.fitting += len(texts) - texts.null_count - stray.true_count
        if tally.strays > most_strays:
            break
    return tally


@dataclass
class Interpreter:
    """Chooses the readings of one table's fields."""

    locate: Locator
    notes: list[str]
    #: The fields that may hold numbers and truth values as well as times.
    untyped: set[str]
    #: The value of ``--decimal``.
    decimal: str | None
    #: The decimal marks that the format allows, and those in doubt in a cell such as ``1,234``.
    marks: str
    doubtful: str
    #: For each decimal mark, the columns that plainly have it.
    shown: dict[str, list[str]]

    def readings(self, fields: list[Field], wanted: Mapping[str, Any]) -> dict[Path, Reading]:
        """The reading of each field that is not to stay text."""
        found = {one.path: self._reading(one, wanted.get(one.name)) for one in fields}
        points, commas = self.shown["."], self.shown[","]
        if self.decimal is None and commas:
            if points:
                raise ValueError(
                    f"column {commas[0]!r} seems to have decimal commas, but {points[0]!r} "
                    f"points; pass {_DECIMAL_OPTION}"
                )
            self.notes.append(f"the comma was read as the decimal mark, as in {listing(commas)}")
        for field in fields:
            reading = found[field.path]
            if reading is not None and reading.noun == "number":
                self._check_marks(field, reading.form)
        return {path: reading for path, reading in found.items() if reading is not None}

    def _at(self, cell: Cell) -> str:
        return f"{cell[1]!r:.80} at {self.locate(cell[0])}"

    def _reading(self, field: Field, wanted: Any) -> Reading | None:
        if wanted is str or not any(map(pa.types.is_string, field.types)):
            return None
        if isinstance(wanted, str):
            return self._choose(field, [cells.time_reading(wanted)], required=True)
        some = (texts.drop_null()[:20].to_pylist() for texts, _ in _slices(field, _FIRST_LOOK))
        examples = list(islice((text for texts in some for text in texts), 20))
        readings = cells.time_readings(examples)
        if wanted is None and field.name not in self.untyped:
            if examples and all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", one) for one in examples):
                self.notes.append(
                    f"column {field.name!r} is left as text, as {examples[0]!r:.80} is in the "
                    f"file; for numbers, pass --dtype {field.name}=float64"
                )
            return self._choose(field, readings, required=False)
        # Only a plain decimal part, or --decimal, tells that other marks part thousands.
        plain = self.decimal or "".join(
            mark
            for mark in self.marks
            if _contains(field, mark) and _find(field, cells.has_plain_decimal(mark))
        )
        exact = wanted is None or wanted.kind != "f"
        readings += [cells.number_reading(mark, bool(plain), exact) for mark in plain or self.marks]
        count = len(self.notes)
        reading = self._choose(field, [*readings, cells.TRUTH], required=wanted is not None)
        if reading is not None and reading.noun == "number" and plain:
            self.shown[reading.form].append(field.name)
        if reading is None and len(self.notes) == count:
            self._note_marks(field.name, examples)
        return reading

    def _note_marks(self, name: str, examples: list[str]) -> None:
        """Say why a column that looks like numbers is left as text."""
        for text in examples:
            if self.decimal and re.fullmatch(r"[-+]?[\d.,]*[.,]\d+", text):
                reason = f"{text!r:.80} does not fit --decimal {self.decimal}"
            elif not self.decimal and cells.may_have_thousands(text):
                reason = f"if the marks in {text!r:.80} part thousands, pass {_DECIMAL_OPTION}"
            elif re.fullmatch(r"[-+]?([$€£¥] ?[-+]?\d[\d.,]*|\d[\d.,]* ?[%$€£¥])", text):
                reason = f"{text!r:.80} has a unit"
            else:
                continue
            self.notes.append(f"column {name!r} is left as text; {reason}")
            return

    def _check_marks(self, field: Field, mark: str) -> None:
        """Refuse a decimal mark that may part thousands, and report those that did."""
        other = "," if mark == "." else "."
        is_settled = self.decimal or self.shown[mark]
        if not is_settled and (mark in self.doubtful or self.shown[other]):
            cell = _find(field, lambda texts: pc.match_substring(texts, mark))
            if cell is not None:
                raise ValueError(
                    f"column {field.name!r} has {self._at(cell)}, whose mark may be decimal or "
                    f"part thousands; pass {_DECIMAL_OPTION}"
                )
        groups = other + cells.GROUP_MARKS
        if _contains(field, groups):
            cell = _find(field, lambda texts: pc.match_substring_regex(texts, f"[{groups}]"))
            if cell is not None:
                self.notes.append(
                    f"marks between thousands were removed from column {field.name!r}, "
                    f"as from {cell[1]!r}"
                )

    def _choose(self, field: Field, readings: list[Reading], required: bool) -> Reading | None:
        name = field.name
        most_strays = field.count if required else max(1, (1 - _NEARLY_ALL) * field.count + 1e-6)
        tallies = [_tally(field, reading, most_strays) for reading in readings]
        tallies = [tally for tally in tallies if tally.fitting or required]
        if not tallies:
            return None
        best = max(tallies, key=lambda tally: tally.fitting / max(tally.fitting + tally.strays, 1))
        share = best.fitting / max(best.fitting + best.strays, 1)
        if not required and best.reading.noun == "number":
            pieces = (texts for texts, _ in _slices(field, 32 * _FIRST_LOOK))
            if any(map(cells.has_leading_zeros, pieces)):
                if share >= _MANY:
                    self.notes.append(f"column {name!r} is left as text, for its leading zeros")
                return None
        if not best.strays:
            for other in tallies:
                if other is not best and not other.strays and other.reading.noun == "time":
                    self._require_agreement(field, best.reading, other.reading)
            return best.reading
        row, text = best.first_stray
        advice = ""
        if best.reading.noun == "number" and not self.decimal and cells.may_have_thousands(text):
            advice = f"; if its marks part thousands, pass {_DECIMAL_OPTION}"
        elif row < 3 and best.strays == 1 and "line" in self.locate(row):
            advice = "; if that line is the header, pass --skip-rows"
        found = f"holds {best.reading.noun}s, but {self.locate(row)} has {text!r:.80}"
        if required or best.strays == 1 or (best.strays <= most_strays and share >= _NEARLY_ALL):
            raise ValueError(
                f"column {name!r} {found}; mend it, or keep the column as text with "
                f"--dtype {name}=str{advice}"
            )
        if share >= _MANY:
            self.notes.append(f"column {name!r} is left as text: it {found}{advice}")
        return None

    def _require_agreement(self, field: Field, one: Reading, other: Reading) -> None:
        cell = _find(field, lambda texts: pc.not_equal(one.parse(texts), other.parse(texts)))
        if cell is not None:
            raise ValueError(
                f"column {field.name!r} has {self._at(cell)}, where day and month, or day and "
                f"year, cannot be told apart; pass --dtype '{field.name}={one.form}', "
                f"--dtype '{field.name}={other.form}' or --dtype '{field.name}=str'"
            )
