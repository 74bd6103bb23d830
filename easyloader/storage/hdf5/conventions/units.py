"""Whether two ``units`` attributes name different units, or only spell one in two ways."""

import re
from collections import Counter

#: From each spelling of a unit, in lower case, to the first in its line.
_SPELLINGS = {
    spelling: spellings.split()[0]
    for spellings in (
        "k kelvin degk degreek",
        "degc celsius degreec degreecelsius degcelsius c",
        "degf fahrenheit degreef degreefahrenheit",
        "deg degree degreenorth degreen degn degreeeast degreee dege",
        "m meter metre",
        "km kilometer kilometre",
        "cm centimeter centimetre",
        "mm millimeter millimetre",
        "um micrometer micrometre micron",
        "nm nanometer nanometre",
        "d day",
        "h hr hour",
        "min minute",
        "s sec second",
        "ms msec millisecond",
        "us usec microsecond",
        "ns nanosecond",
        "yr year",
        "g gram",
        "kg kilogram",
        "pa pascal",
        "hpa hectopascal mb mbar millibar",
        "w watt",
        "v volt",
        "mv millivolt",
        "uv microvolt",
        "hz hertz",
        "rad radian",
        "% percent",
        "1 none unitless dimensionless fraction",
    )
    for spelling in spellings.split()
}
#: One factor of a product of units, such as "kg", "/m2" or "s**-1".
_FACTOR = re.compile(
    r"(?P<over>/)?\s*(?:(?P<name>[^\W\d]+|%)(?:\^|\*\*)?(?P<power>[-+]?\d{1,3})?"
    r"|(?P<other>\d[\d.]*(?:[eE^]?[-+]?\d+)?|[^\s.*/]))"
)
#: These keep their case, since MW is not mW.
_MEGA = re.compile(r"M(W|Wh|V|A|J|Hz|Pa|m|g)")


def _symbol(name: str) -> str:
    if _MEGA.fullmatch(name):
        return name
    name = name.lower().replace("degrees", "degree").replace("_", "")
    name = name.replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")
    singular = name.removesuffix("s") if len(name) > 2 else name
    return _SPELLINGS.get(name) or _SPELLINGS.get(singular, singular)


def _powers(units: str) -> dict[str, int]:
    """The power of each symbol, so that "m/s" and "m s-1" come out the same."""
    units = re.sub(r"(?i)\b(deg|degrees?)\s+", r"\1", units.replace("\N{DEGREE SIGN}", "deg"))
    powers: Counter[str] = Counter()
    for factor in _FACTOR.finditer(re.sub(r"(?i)\sper\s", "/", units)):
        symbol = _symbol(factor["name"]) if factor["name"] else factor["other"]
        powers[symbol] += int(factor["power"] or 1) * (-1 if factor["over"] else 1)
    return {symbol: power for symbol, power in powers.items() if power and symbol != "1"}


def units_differ(one: str, other: str) -> bool:
    """Whether two attributes name different units.

    Two times since an origin never do, because each file's times are converted by its own.
    """
    if " since " in one and " since " in other:
        return False
    return _powers(one) != _powers(other)
