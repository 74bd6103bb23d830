"""netCDF's times, which count some unit from an origin: "hours since 1900-01-01"."""

import datetime
import re
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from easyloader.columns.base import Array

_SECOND = 10**9
_DAY = 86_400 * _SECOND
_UNITS = {
    name: nanoseconds
    for names, nanoseconds in {
        "days day d": _DAY,
        "hours hour hrs hr h": 3600 * _SECOND,
        "minutes minute mins min": 60 * _SECOND,
        "seconds second secs sec s": _SECOND,
        "milliseconds millisecond msec ms": 10**6,
        "microseconds microsecond usec us": 1000,
        "nanoseconds nanosecond ns": 1,
    }.items()
    for name in names.split()
}
_ALIASES = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_SINCE = re.compile(
    r"""(?P<unit>\w+) \s+ since \s+ (?P<year>\d{1,4}) (-(?P<month>\d\d?) (-(?P<day>\d\d?))?)?
    ([t\s]+ (?P<hour>\d\d?) (:(?P<minute>\d\d?) (:(?P<second>\d\d?(\.\d*)?))?)?)?
    \s* (z | utc | gmt)?
    \s* ((?P<sign>[+-]|(?<=\s)) (?P<east>\d\d?) (:?(?P<east_minutes>\d\d))?)?""",
    re.VERBOSE,
)
#: ISO 8601's form without separators, such as 20000102T0304.
_COMPACT = re.compile(r"(?<=\s)(\d{4})(\d\d)(\d\d)(?:[t\s](\d\d)(\d\d)(\d\d)?)?(?!\d)")
#: The standard calendar is the Julian one before this date.
_REFORM = (1582, 10, 15)
#: A little less than 2**63, which leaves room for the rounding of floats.
_LIMIT = 9.2233e18


def calendar_named(name: str | None) -> str:
    name = (name or "standard").strip().lower()
    return _ALIASES.get(name, name)


@dataclass(frozen=True)
class Clock:
    """Turns counts of a unit since an origin into NumPy's times."""

    #: Both are in nanoseconds. The origin, counted from 1970, may lie far beyond int64.
    unit: int
    origin: int
    name: str = field(compare=False)

    def times(self, counts: Array) -> Array:
        spans = counts.astype(np.float64) * self.unit
        if (beyond := ~(np.abs(spans + float(self.origin)) < _LIMIT)).any():
            raise ValueError(
                f"{self.name} holds the time {counts[beyond][0]}, which int64 nanoseconds cannot "
                "hold (years 1678 to 2261 fit); raw=True gives it as stored"
            )
        # Sums in int64 may wrap round on the way. They come out right, since the result fits.
        if counts.dtype.kind != "f":
            nanoseconds = counts.astype(np.int64) * self.unit
        else:
            whole = np.where(np.abs(spans) < _LIMIT, 0, np.floor(counts.astype(np.float64)))
            rest = (counts - whole) * self.unit
            nanoseconds = whole.astype(np.int64) * self.unit + rest.astype(np.int64)
        return (nanoseconds + ((self.origin + 2**63) % 2**64 - 2**63)).view("M8[ns]")


def _with_separators(compact: re.Match[str]) -> str:
    date, time = compact.groups()[:3], list(filter(None, compact.groups()[3:]))
    return f"{'-'.join(date)} {':'.join(time)}".rstrip()


def clock_of(units: str, calendar: str, name: str) -> Clock | None:
    """The clock for a ``units`` attribute, or None for a model's calendar, months or years."""
    match = _SINCE.fullmatch(_COMPACT.sub(_with_separators, units.strip().lower(), count=1))
    if not match or match["unit"] not in _UNITS:
        return None
    date = int(match["year"]), int(match["month"] or 1), int(match["day"] or 1)
    if (days := _days_since_1970(date, calendar)) is None:
        return None
    hour, minute, east, east_minutes = (
        int(match[part] or 0) for part in ("hour", "minute", "east", "east_minutes")
    )
    zone = (east * 60 + east_minutes) * (-1 if match["sign"] == "-" else 1)
    seconds = (hour * 60 + minute - zone) * 60 + Fraction(match["second"] or 0)
    return Clock(_UNITS[match["unit"]], days * _DAY + round(seconds * _SECOND), name)


def _days_since_1970(date: tuple[int, int, int], calendar: str) -> int | None:
    if calendar not in ("standard", "proleptic_gregorian"):
        return None
    try:
        days = (datetime.date(*date) - datetime.date(1970, 1, 1)).days
    except ValueError:
        return None
    if calendar == "standard" and date < _REFORM:
        year = date[0] if date[1] > 2 else date[0] - 1
        days += year // 100 - year // 400 - 2  # The leap days that only the Julian calendar has.
    return days
