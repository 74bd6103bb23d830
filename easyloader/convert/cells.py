"""Reading cells of text as numbers, truth values and times, in the ways that people write them."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyloader.convert.fields import text_buffers

MISSING_WORDS = {"Null"} | {
    form
    for word in ("", "NA", "N/A", "NaN", "null", "#N/A")
    for form in (word, word.lower(), word.upper())
}
_MISSING = pa.array(sorted(MISSING_WORDS))
_NO_TEXT = pa.scalar(None, pa.string())
#: A cell that does not fit costs Arrow much, so this many are tried before all the others.
_PROBE = 16

#: What may part thousands, beside whichever of the point and the comma is not the decimal mark.
_GROUP_MARKS = " '\u00a0\u202f\u2019"
_AFTER_LEADING_ZERO = np.isin(np.arange(256), list(b"0123456789xX"))
_MINUS = "\u2212"
_SIGN = f"[-+{_MINUS}]?"

#: The whole years that nanoseconds in int64 can hold.
YEARS = range(1678, 2262)
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)?)?"
_DATES = [
    "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%y-%m-%d", "%d.%m.%Y", "%d.%m.%y",
    "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y",
    "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y",
    "%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y",
]  # fmt: skip
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_DATE_PARTS = {"%Y": r"\d{4}", "%y": r"\d\d", "%b": "[a-z]{3}", "%B": "[a-z]{3,9}"}


class Misfit(ValueError):
    """A cell cannot be read as was tried. The message is the cell if it is too large a number."""


def filled(cells: pa.Array) -> pa.Array:
    """Cells without surrounding space, and null where they say that a value is missing."""
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(trimmed, _MISSING), _NO_TEXT, trimmed)


def has_leading_zeros(cells: pa.Array) -> bool:
    """Whether any cell starts as 007 or 0x7 does, which marks a code and not a quantity."""
    offsets, data = text_buffers(cells)  # A pattern would cost twice as much as reading numbers.
    firsts = data.take(offsets[:-1], mode="clip")
    starts = offsets[:-1] + ((firsts == ord("-")) | (firsts == ord("+")))
    zeros = starts[(data.take(starts, mode="clip") == ord("0")) & (starts + 1 < offsets[1:])]
    return bool(_AFTER_LEADING_ZERO.take(data.take(zeros + 1)).any())


def _matching(pattern: str, cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True)


def _cast(cells: pa.Array, *kinds: pa.DataType) -> pa.Array:
    """The cells as the first of these types that Arrow can read them all as."""
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            cells[:_PROBE].cast(kind)
            return cells.cast(kind)
    raise Misfit


def to_numbers(cells: pa.Array, exact: bool = True) -> pa.Array:
    """Numbers as a program writes them: integers if all are, else floats."""
    numbers = _cast(cells, pa.int64(), pa.float64())
    if numbers.type == pa.int64():
        return numbers
    large = np.flatnonzero(np.abs(numbers.to_numpy(zero_copy_only=False)) >= 2**53)
    if not len(large):
        return numbers
    with suppress(Misfit):
        return _cast(cells, pa.uint64())
    for text in cells.take(large).to_pylist():
        number = float(text)
        overflows = math.isinf(number) and "inf" not in text.lower()
        # Past 64 bits, a fraction of zeros marks a float that was printed to a fixed length.
        whole = re.fullmatch(r"(-?\d+)(?:\.0*)?" if abs(number) <= 2**64 else r"(-?\d+)", text)
        if overflows or (exact and whole and int(whole[1]) != number):
            raise Misfit(text)
    return numbers


def _checked(reading: "Reading", cells: pa.Array) -> pa.Array:
    """The filled cells, if all fit."""
    for some in (cells[:_PROBE], cells):
        if reading.fits(some := filled(some)).false_count:
            raise Misfit
    return some


class Truths:
    noun = "truth value"

    def fits(self, cells: pa.Array) -> pa.Array:
        return _matching("true|false", cells)

    def parse(self, cells: pa.Array) -> pa.Array:
        return pc.equal(pc.ascii_lower(_checked(self, cells)), "true")


class Numbers:
    """``wanted`` is the type that was asked for, which lets zeros lead and a float round."""

    noun = "number"

    def __init__(self, mark: str, has_thousands: bool, wanted: np.dtype[Any] | None) -> None:
        self.mark, self.has_thousands, self._wanted = mark, has_thousands, wanted
        self.group_marks = ",.".replace(mark, "") + _GROUP_MARKS
        groups = "|".join(f"(?:[{one}][0-9]{{3}})+" for one in self.group_marks)
        #: A whole number with marks between its thousands, which are all alike.
        self._grouped = rf"[1-9]\d{{0,2}}(?:{groups})"

    def fits(self, cells: pa.Array) -> pa.Array:
        whole = rf"(?:\d+|{self._grouped})" if self.has_thousands else r"\d+"
        digits = rf"(?:{whole}(?:[{self.mark}]\d*)?|[{self.mark}]\d+)"
        return _matching(rf"{_SIGN}(?:{digits}(?:e[-+]?\d+)?|inf|infinity)", cells)

    def has_plain_decimal(self, cells: pa.Array) -> pa.Array:
        """Marks the numbers whose mark must be decimal, which that of 1,234 need not be."""
        whole = rf"(?:0?|0\d+|\d{{4,}}|{self._grouped})[{self.mark}]\d+"
        fraction = rf"\d*[{self.mark}](?:\d{{0,2}}|\d{{4,}}|\d*e[-+]?\d+)"
        return _matching(rf"{_SIGN}(?:{whole}|{fraction})", cells)

    def parse(self, cells: pa.Array) -> pa.Array:
        present = text_buffers(cells)[1].tobytes()
        # Arrow refuses or misreads these, and is itself the judge of cells that lack them.
        unusual = ",.".replace(self.mark, "").encode() + b"+xX"
        if self.has_thousands or not present.isascii() or any(one in present for one in unusual):
            cells = pc.replace_substring(_checked(self, cells), _MINUS, "-")
            cells = pc.replace_substring_regex(cells, f"[+{self.group_marks}]", "")
        if self.mark == ",":
            cells = pc.replace_substring(cells, ",", ".")
        exact = self._wanted is None or self._wanted.kind != "f"
        try:
            numbers = to_numbers(cells, exact)
        except Misfit:
            numbers = to_numbers(cells := filled(cells), exact)
        if self._wanted is None and has_leading_zeros(cells):
            raise Misfit
        return numbers


@dataclass(frozen=True)
class Times:
    noun = "time"
    #: A format of ``strptime``, or "ISO8601".
    form: str

    @property
    def is_iso(self) -> bool:
        return self.form == "ISO8601"

    def fits(self, cells: pa.Array) -> pa.Array:
        return pc.or_(self._times(cells).is_valid(), cells.is_null())

    def parse(self, cells: pa.Array) -> pa.Array:
        times = self._times(cells := filled(cells))
        if times.null_count > cells.null_count:
            raise Misfit
        return times

    def differs_from(self, other: "Times", cells: pa.Array) -> pa.Array:
        return pc.not_equal(self._times(cells), other._times(cells))

    def _times(self, cells: pa.Array) -> pa.Array:
        """Null where a cell is not a time in this format, or is one that nanoseconds lack."""
        forms, date = [self.form], re.split(" %[HI]", self.form)[0]
        if self.is_iso:
            # Older versions of Arrow wrap a year that nanoseconds lack round, in silence.
            extremes = filter(None, pc.min_max(cells).as_py().values())
            if all(str(YEARS.start) < text < str(YEARS.stop) for text in extremes):
                with suppress(Misfit):
                    times = _cast(cells, pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
                    return times.cast(pa.timestamp("ns"))
            # pandas gives a time with no zone that of the one before it, so each gets its own.
            cells = pc.if_else(_matching(_ISO, cells), cells, _NO_TEXT)
            cells = pc.replace_substring_regex(cells, "^(.{10})$", r"\1T00:00")
            cells = pc.replace_substring_regex(cells, r"^(.{11}[\d:.]+) ?(UTC)?$", r"\1Z")
        elif not re.search("%[HIMSXcz]", date):  # Spreadsheets leave out midnight and seconds.
            forms += [date + clock for clock in _CLOCKS if date + clock != self.form]
        import pandas as pd

        coded = cells.dictionary_encode()
        texts = coded.dictionary.to_numpy(zero_copy_only=False)
        times = np.full(len(texts), np.datetime64("NaT", "ns"))
        for form in forms:
            left = np.isnat(times)
            read = pd.to_datetime(texts[left], format=form, utc=True, errors="coerce")
            read = read.tz_convert(None)
            held = read.where((read >= pd.Timestamp.min) & (read <= pd.Timestamp.max))
            times[left] = pd.DatetimeIndex(held).as_unit("ns")
        return pa.array(times, from_pandas=True).take(coded.indices)


#: One way to read cells. ``fits`` marks those of some filled cells that it can read. ``parse``
#: gives the values, with null for a missing one, and raises ``Misfit`` unless all cells fit.
Reading = Truths | Numbers | Times


def _shape_of(date: str) -> re.Pattern[str]:
    """The pattern of the cells that have a date in this format, with or without a clock."""
    part = r"\d\d" if date == "%d.%m.%y" else r"\d\d?"  # 1.2.10 is a version.
    pattern = re.sub("%.", lambda found: _DATE_PARTS.get(found[0], part), date.replace(".", r"\."))
    return re.compile(pattern + r"( \d\d?:[\d:.]+( [ap]m)?)?", re.IGNORECASE)


def time_readings(examples: list[str]) -> list[Times]:
    """The readings that have the shape of some of these cells."""
    if any(re.fullmatch(_ISO, text) for text in examples):
        return [Times("ISO8601")]
    return [Times(date) for date in _DATES if any(map(_shape_of(date).fullmatch, examples))]
