"""Reading cells of text as numbers, truth values and times, in the ways that people write them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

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
_TIME = pa.timestamp("ns")


def filled(cells: pa.Array) -> pa.Array:
    """Cells without surrounding space, and null where they say that a value is missing."""
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(trimmed, _MISSING), _NO_TEXT, trimmed)


def has_leading_zeros(cells: pa.Array) -> bool:
    """Whether any cell starts as 007 or 0x7 does, which marks a code and not a quantity."""
    offsets, data = text_buffers(cells)
    if len(data) < 2:
        return False
    starts = offsets[:-1].astype(np.intp)
    firsts = data.take(starts, mode="clip")
    signed = (firsts == ord("-")) | (firsts == ord("+"))
    if signed.any():
        starts += signed
        firsts = data.take(starts, mode="clip")
    starts += 1
    following = data.take(starts[(firsts == ord("0")) & (starts < offsets[1:])])
    return bool(((following - np.uint8(ord("0")) < 10) | (following | 32 == ord("x"))).any())


class Inexact(ValueError):
    """A cell holds a number that no type of its column holds exactly."""


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        cells[:16].cast(kind)  # A failure costs much per cell.
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def to_numbers(cells: pa.Array, exact: bool = True) -> pa.Array | None:
    """Plain numbers as integers if all are, else as floats; None if any cell is something else."""
    numbers = _cast(cells, pa.int64())
    if numbers is None and _cast(pc.ascii_ltrim(cells[:16], "+"), pa.int64()) is not None:
        numbers = _cast(pc.ascii_ltrim(cells, "+"), pa.int64())
    if numbers is not None:
        return numbers
    numbers = _cast(cells, pa.float64())
    extremes = None if numbers is None else pc.min_max(numbers).as_py().values()
    if numbers is None or all(
        extreme is None or abs(extreme) < 2**53 for extreme in extremes or ()
    ):
        return numbers
    if (unsigned := _cast(cells, pa.uint64())) is not None:
        return unsigned
    large = pc.greater_equal(pc.abs(numbers), float(2**53))
    for text, number in zip(
        cells.filter(large).to_pylist(), numbers.filter(large).to_pylist(), strict=True
    ):
        overflows = np.isinf(number) and "inf" not in text.lower()
        # Past 64 bits, a fraction of zeros marks a float that was printed to a fixed length.
        whole = re.fullmatch(
            r"([-+]?\d+)(?:\.0*)?" if abs(number) <= 2**64 else r"([-+]?\d+)", text
        )
        if overflows or (exact and whole and int(whole[1]) != number):
            raise Inexact(text)
    return numbers


def require_float_holds(decimals: pa.Array) -> None:
    """Raise if float64 would not give back the digits of one of these decimals, given as text."""
    digits = pc.ascii_trim(pc.replace_substring(decimals, ".", ""), "-0")
    is_long = pc.and_(pc.greater(pc.binary_length(digits), 15), pc.match_substring(decimals, "."))
    for text in decimals.filter(is_long).to_pylist():
        if Decimal(repr(float(text))) != Decimal(text):
            raise Inexact(text)


def plain_numbers(cells: pa.Array, decimal: str) -> pa.Array | None:
    """The quick reading, for cells that leave no doubt; None for the rest."""
    if decimal == ",":
        if (text_buffers(cells)[1] == ord(".")).any():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        numbers = to_numbers(cells)
        if numbers is None:
            cells = filled(cells)
            numbers = to_numbers(cells)
    except Inexact:
        return None
    if numbers is None or has_leading_zeros(cells):
        return None
    return numbers


@dataclass(frozen=True)
class Reading:
    """One way to read filled cells."""

    #: "number", "truth value" or "time".
    noun: str
    #: The decimal mark, or the date format.
    form: str
    #: Marks the cells that it can read.
    fits: Callable[[pa.Array], pa.Array]
    parse: Callable[[pa.Array], pa.Array]


def _matching(pattern: str, cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True)


#: What may part thousands, beside whichever of the point and the comma is not the decimal mark.
GROUP_MARKS = " '\u00a0\u202f\u2019"
_SIGN = "[-+\u2212]?"


def _grouped(mark: str) -> str:
    """The pattern of a whole number with marks between its thousands, which are all alike."""
    groups = ("," if mark == "." else ".") + GROUP_MARKS
    return rf"[1-9]\d{{0,2}}(?:{'|'.join(f'(?:[{one}][0-9]{{3}})+' for one in groups)})"


def may_have_thousands(text: str) -> bool:
    return any(re.fullmatch(_SIGN + _grouped(mark), text) for mark in ".,")


def has_plain_decimal(mark: str) -> Callable[[pa.Array], pa.Array]:
    """A test for numbers whose mark must be decimal, which that of 1,234 need not be."""
    whole = rf"(?:0?|0\d+|\d{{4,}}|{_grouped(mark)})[{mark}]\d+"
    fraction = rf"\d+[{mark}](?:\d{{0,2}}|\d{{4,}})"
    return partial(_matching, rf"{_SIGN}(?:{whole}|{fraction}|\d*[{mark}]\d*e[-+]?\d+)")


def _notated(mark: str, exact: bool, cells: pa.Array) -> pa.Array:
    present = text_buffers(cells)[1].tobytes()
    changes = dict.fromkeys(",." + GROUP_MARKS + "+", "")
    del changes[mark]
    for old, new in (changes | {mark: ".", "\u2212": "-"}).items():
        if old != new and old.encode() in present:
            cells = pc.replace_substring(cells, old, new)
    return to_numbers(cells, exact=exact)


def number_reading(mark: str, has_thousands: bool, exact: bool) -> Reading:
    whole = rf"(?:\d+|{_grouped(mark)})" if has_thousands else r"\d+"
    pattern = rf"{_SIGN}(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf|infinity)"
    return Reading("number", mark, partial(_matching, pattern), partial(_notated, mark, exact))


TRUTH = Reading(
    "truth value",
    "",
    partial(_matching, "true|false"),
    lambda cells: pc.equal(pc.ascii_lower(cells), "true"),
)

_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)?)?"
_DATES = ["%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%y-%m-%d", "%d.%m.%Y", "%d.%m.%y"]
_DATES += [
    f"{a}{mark}{b}{mark}{year}"
    for mark in "/-"
    for year in ("%Y", "%y")
    for a, b in (("%d", "%m"), ("%m", "%d"))
]
_DATES += [
    form.replace("%b", month)
    for month in ("%b", "%B")
    for form in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y")
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_FIELDS = {
    "Y": r"\d{4}",
    "y": r"\d\d",
    "b": "[a-z]{3}",
    "B": "[a-z]{3,9}",
    "p": "[ap]m",
    "f": r"\d{1,9}",
}


def _pattern_of(form: str) -> str:
    if form == "%d.%m.%y":  # 1.2.10 is a version.
        return r"\d\d\.\d\d\.\d\d"
    return re.sub("%(.)", lambda field: _FIELDS.get(field[1], r"\d\d?"), form.replace(".", r"\."))


def _times(form: str, cells: pa.Array) -> pa.Array:
    """Null where a cell is not a time in that format, or is one outside what nanoseconds hold."""
    if form == "ISO8601":
        for kind in (_TIME, pa.timestamp("ns", "UTC")):
            if (times := _cast(cells, kind)) is not None:
                return times.cast(_TIME)
        cells = pc.replace_substring_regex(
            pc.if_else(_matching(_ISO, cells), cells, _NO_TEXT), r" ?(UTC|Z)$", ""
        )
    import pandas as pd

    coded = cells.dictionary_encode()
    texts = coded.dictionary.to_pylist()
    if form == "ISO8601":
        texts = [_with_zone(text) for text in texts]
    times = np.full(len(texts), np.datetime64("NaT", "ns"))
    for variant in _with_any_clock(form):
        if not len(left := np.flatnonzero(np.isnat(times))):
            break
        parsed = pd.to_datetime(
            [texts[at] for at in left], format=variant, utc=True, errors="coerce"
        ).tz_convert(None)
        held = parsed.where((parsed >= pd.Timestamp.min) & (parsed <= pd.Timestamp.max))
        times[left] = pd.DatetimeIndex(held).as_unit("ns")
    return pa.array(times, _TIME, from_pandas=True).take(coded.indices)


def _with_any_clock(form: str) -> list[str]:
    """The format, then its date with each clock: spreadsheets leave out midnight and seconds."""
    date = re.split(" %[HI]", form)[0]
    if form == "ISO8601" or re.search("%[HIMSXcz]", date):
        return [form]
    return list(dict.fromkeys([form, *(date + clock for clock in _CLOCKS)]))


def _with_zone(text: str) -> str:
    """Parsed together, a time with no zone would take the zone of the one before it."""
    if len(text) == len("2000-01-01"):
        return f"{text}T00:00Z"
    return text if re.search(r"[-+]\d\d(:?\d\d)?$", text) else f"{text}Z"


def time_reading(form: str) -> Reading:
    return Reading(
        "time", form, lambda cells: _times(form, cells).is_valid(), partial(_times, form)
    )


def time_readings(examples: list[str]) -> list[Reading]:
    """The readings that have the shape of some of these cells."""
    examples = [text for text in examples if len(text) < 50 and re.search(r"\d", text)]
    if any(re.fullmatch(_ISO, text) for text in examples):
        return [time_reading("ISO8601")]
    clocks = "|".join(map(_pattern_of, _CLOCKS))
    return [
        time_reading(date)
        for date in _DATES
        if any(re.fullmatch(f"(?i){_pattern_of(date)}(?:{clocks})", text) for text in examples)
    ]
