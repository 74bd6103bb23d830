"""Deciding what a field of text holds, from all of its cells.

A field is read as numbers, truth values or times only if every filled cell fits. If nearly every
cell does, or two readings fit and disagree, that is an error. Otherwise it stays text, with a note
if it looked like something else.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from easyloader.convert import cells
from easyloader.convert.cells import Numbers, Reading, Times
from easyloader.convert.fields import Field, TableFile, unheld
from easyloader.prefetch import Prefetcher
from easyloader.threads import usable_cores

#: A column of which this share reads as numbers has a mistake in it, and is not text.
_NEARLY_ALL = 0.95
#: A column of text in which this share reads as numbers is worth a note.
_MANY = 0.2
_SLICE_CELLS, _EXAMPLES = 8192, 20
_DECIMAL = "pass --decimal . or --decimal ,"
#: Digits with marks between them, and perhaps a unit.
_LIKE_A_NUMBER = re.compile(r"\W{0,3}\d[\d.,'\u2019\s]*\W?")


def _slices(field: Field) -> Iterator[pa.Array]:
    """A field's filled cells, a few at a time, so that a search can end early."""
    for piece in field.pieces():
        for start in range(0, len(piece.values), _SLICE_CELLS):
            yield cells.filled(piece.values[start : start + _SLICE_CELLS].cast(pa.string()))


def _examples(field: Field) -> list[str]:
    """The first few cells that might be more than text, however far down they are."""
    is_likely = partial(pc.match_substring_regex, pattern=r"(?i)\d|^(true|false)$")
    some = (texts.filter(is_likely(texts))[:_EXAMPLES].to_pylist() for texts in _slices(field))
    return list(islice((text for texts in some for text in texts), _EXAMPLES))


def _find(field: Field, test: Callable[[pa.Array], pa.Array]) -> tuple[int, str] | None:
    """The row and the text of the first filled cell that a test marks."""
    before = 0
    for texts in _slices(field):
        if (position := pc.index(test(texts), True).as_py()) >= 0:
            return field.row_of(before + position), texts[position].as_py()
        before += len(texts)
    return None


def _tally(field: Field, reading: Reading, most_strays: float) -> tuple[float, int]:
    """The share of filled cells that fit and the number that do not, until those are too many."""
    count = strays = 0
    for texts in _slices(field):
        count += len(texts) - texts.null_count
        strays += reading.fits(texts).false_count
        if strays > most_strays:
            break
    return (count - strays) / max(count, 1), strays


def _in_range_of_times(text: str) -> bool:
    return all(int(year) in cells.YEARS for year in re.findall(r"\b\d{4}\b", text)[:1])


class Interpreter:
    """Reads the fields of one table. ``decimal`` is the value of ``--decimal``."""

    def __init__(self, table: TableFile, decimal: str | None) -> None:
        self.table, self.decimal, self._examples = table, decimal, cache(_examples)

    def parsed(self, fields: list[Field]) -> Iterator[Field]:
        """The fields, of which those that hold numbers, truth values or times now have types."""
        fractional = []
        with closing(Prefetcher(usable_cores())) as prefetcher:
            for field, (reading, result) in prefetcher.map(self._parse, fields, usable_cores()):
                if reading is None:
                    self._explain(field)
                elif isinstance(reading, Times):
                    self._require_one_order(field, reading)
                    is_plain = reading.is_iso and not self.table.has_times
                    if not is_plain and field.name not in self.table.wanted:
                        note = (
                            f"column {field.name!r} was read as times, in the form {reading.form}"
                        )
                        self.table.notes.append(note)
                elif isinstance(reading, Numbers) and reading.has_thousands:
                    note = f"marks between thousands were removed from column {field.name!r}"
                    self.table.notes.append(note)
                if isinstance(reading, Numbers) and pa.float64() in result.types:
                    fractional.append((field, reading))
                yield result
        if not self.decimal and any(one.mark in self.table.doubtful_marks for _, one in fractional):
            self._require_one_mark(fractional)

    def _readings(self, field: Field) -> Iterator[Reading]:
        """What may be tried on a field, the plainest first."""
        wanted = self.table.wanted.get(field.name)
        if isinstance(wanted, str):
            yield Times(wanted)
            return
        is_untyped = wanted is not None or field.name in self.table.untyped
        marks = (self.decimal or self.table.marks) if is_untyped else ""
        yield from (Numbers(mark, False, wanted) for mark in marks)
        examples = self._examples(field)
        for times in cells.time_readings(examples):
            if is_untyped or times.is_iso or not self.table.has_times:
                yield times
        for grouped in (Numbers(mark, True, wanted) for mark in marks):
            # Only --decimal, or a plain decimal part, tells that other marks part thousands.
            is_likely = any(map(_LIKE_A_NUMBER.fullmatch, examples))
            if self.decimal or (is_likely and _find(field, grouped.has_plain_decimal)):
                yield grouped
        if is_untyped:
            yield cells.Truths()

    def _parse(self, field: Field) -> tuple[Reading | None, Field]:
        """The first reading that fits every cell and what it gives, or else the field as it is."""
        for reading in self._readings(field):
            with suppress(cells.Misfit):
                return reading, field.mapped(reading.parse)
        return None, field

    def _has(self, field: Field, cell: tuple[int, str]) -> str:
        return f"column {field.name!r} has {cell[1]!r:.80} at {self.table.locate(cell[0])}"

    def _require_one_order(self, field: Field, one: Times) -> None:
        """Refuse dates such as 01/02/2020, unless another cell rules out one of their readings."""
        for other in self._readings(field):
            if not isinstance(other, Times) or other == one or _tally(field, other, 0)[1]:
                continue
            if cell := _find(field, partial(one.differs_from, other)):
                raise ValueError(
                    f"{self._has(field, cell)}, where day and month, or day and year, cannot be "
                    f"told apart; pass --dtype '{field.name}={one.form}', "
                    f"--dtype '{field.name}={other.form}' or --dtype '{field.name}=str'"
                )

    def _require_one_mark(self, fractional: list[tuple[Field, Numbers]]) -> None:
        """Refuse two decimal marks in a table, and one that might everywhere part thousands."""
        firsts = {}
        for field, one in fractional:
            has_mark = partial(pc.match_substring, pattern=one.mark)
            if one.mark not in firsts and (cell := _find(field, has_mark)):
                firsts[one.mark] = field, cell
        is_plain = any(_find(field, one.has_plain_decimal) for field, one in fractional)
        if len(firsts) > 1 or (not is_plain and firsts.keys() & set(self.table.doubtful_marks)):
            found = " and ".join(self._has(*first) for first in firsts.values())
            raise ValueError(f"{found}, where a mark may be decimal or part thousands; {_DECIMAL}")
        if "," in firsts:
            self.table.notes.append("the comma was read as the decimal mark")

    def _explain(self, field: Field) -> None:
        """Refuse a field that no reading fits, or note why it is text if it looks like more."""
        name, is_required = field.name, field.name in self.table.wanted
        if not (examples := self._examples(field)) and not is_required:
            return
        most_strays = field.count if is_required else (1 - _MANY) * field.count
        tallies = {one: _tally(field, one, most_strays) for one in self._readings(field)}
        best = max(tallies, key=lambda one: tallies[one][0], default=cells.Truths())
        share, strays = tallies.get(best, (0, 0))
        is_mistake = is_required or (share > 0 and strays == 1) or share >= _NEARLY_ALL
        is_near = is_mistake or share >= _MANY
        may_be_codes = is_near and isinstance(best, Numbers) and not is_required
        if may_be_codes and any(map(cells.has_leading_zeros, _slices(field))):
            self.table.notes.append(f"column {name!r} is left as text, for its leading zeros")
        elif not is_near:
            if text := next(filter(_LIKE_A_NUMBER.fullmatch, examples), None):
                advice = self._advice(name, text)
                self.table.notes.append(f"column {name!r} is left as text: {text!r:.80}{advice}")
        elif stray := _find(field, lambda texts: pc.invert(best.fits(texts))):
            row, text = stray
            place, advice = self.table.locate(row), self._advice(name, text)
            if isinstance(best, Times) and not _in_range_of_times(text):
                advice = f", and only the years {cells.YEARS[0]} to {cells.YEARS[-1]} can be stored"
            elif row < 3 and strays == 1 and "line" in place:
                advice += "; if that line is the header, pass --skip-rows"
            found = f"holds {best.noun}s, but {place} has {text!r:.80}{advice}"
            if is_mistake:
                raise ValueError(f"column {name!r} {found}; to keep it, pass --dtype {name}=str")
            self.table.notes.append(f"column {name!r} is left as text: it {found}")
        else:  # Every cell is a number, so parsing stops at one that is too large.
            try:
                field.mapped(best.parse)
            except cells.Misfit as error:
                raise unheld(name, f"column {name!r} has {error}, which no type holds") from None

    def _advice(self, name: str, text: str) -> str:
        """The option that would have a cell read as a number, if there is one."""
        if re.fullmatch(r"[-+]?\d+(\.\d+)?", text) and self.decimal != ",":
            return f"; for numbers, pass --dtype {name}=float64"
        if not re.fullmatch(r"[-+]?\d[\d.,'\u2019\s]*", text):
            return ""
        if self.decimal:
            return f"; {text!r:.80} does not fit --decimal {self.decimal}"
        return f"; if its marks part thousands, {_DECIMAL}"
