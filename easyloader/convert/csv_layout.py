"""Telling, from the top of a CSV file, its delimiter and which line is its header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

_DELIMITERS = "\t;|,"  # In a tie the comma loses, since it is also a decimal mark.
_SAMPLED_ROWS, _TITLE_ROWS = 200, 30
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))")


@dataclass(frozen=True)
class Row:
    #: The numbers of its first and last lines, from 1.
    first: int
    last: int
    cells: list[str]

    @cached_property
    def filled(self) -> list[int]:
        return [at for at, cell in enumerate(self.cells) if cell.strip()]


def rows_of(
    lines: Iterable[str], delimiter: str, quoted: bool, *, strict: bool = False
) -> Iterator[Row]:
    """The rows that have anything in them."""
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader, last = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=strict), 0  # type: ignore[arg-type]
    try:
        for cells in reader:
            if cells == [""] or any(cell.strip() for cell in cells):  # "" is a missing value.
                yield Row(last + 1, reader.line_num, cells)
            last = reader.line_num
    except csv.Error as error:
        raise csv.Error(
            f"line {last + 1} has a quote that is not closed properly ({error})"
        ) from None


@dataclass(frozen=True)
class Layout:
    delimiter: str
    quoted: bool
    #: The header's cells, or empty ones where there is no header.
    header: list[str]
    #: The lines before the first row of data, and those among them that were a title.
    lines_above: int
    titles: list[Row]
    decimal: str | None = None


def _width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    return width, counts[width]


def _sample(lines: list[str], delimiter: str, quoted: bool = True) -> list[Row]:
    return list(islice(rows_of(lines, delimiter, quoted), _SAMPLED_ROWS))


def _delimiter(lines: list[str], default: str) -> str:
    widths = {mark: _width(_sample(lines, mark)) for mark in _DELIMITERS}
    splitting = [mark for mark in _DELIMITERS if widths[mark][0] > 1]
    return max(
        splitting, key=lambda mark: (widths[mark][1], mark == default == "\t"), default=default
    )


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _numeric_columns(rows: list[Row], width: int) -> list[int]:
    columns = zip(*[row.cells for row in rows[:20] if len(row.cells) == width], strict=True)
    return [at for at, cells in enumerate(columns) if 2 * sum(map(_is_number, cells)) > len(cells)]


def _looks_like_data(header: Row, below: list[Row]) -> bool:
    numeric = [at for at in _numeric_columns(below, len(header.cells)) if header.cells[at].strip()]
    names = [header.cells[at].strip() for at in numeric]
    if not names or not all(map(_is_number, names)):
        return False
    if len(names) < 2 or not all(name.isdecimal() for name in names):
        return True
    # Columns may be named by years, or counted from 0 above values that are no counts.
    numbers = list(map(int, names))
    years = all(1800 < a < b < 2200 for a, b in pairwise(numbers))
    fractional = not all(
        below[0].cells[at].strip().isdecimal() for at in numeric if at < len(below[0].cells)
    )
    return not (years or (numbers == list(range(len(numbers))) and fractional))


def _titles(rows: list[Row], width: int) -> list[Row]:
    """The rows above the table, which a spreadsheet pads to its width with empty cells."""
    full = (row for row in rows[:_TITLE_ROWS] if len(row.cells) == width and row.filled)
    used = max((row.filled[-1] + 1 for row in full), default=1)
    for count, row in enumerate(rows):
        sparse = used > 1 and row.filled[-1] + 1 <= max(1, used // 2)
        if len(row.cells) == width and not sparse:
            return rows[:count]
    return []


def _stands_apart(first: Row, below: list[Row]) -> bool:
    """Whether a blank line follows only the first row, and what comes next could be a header."""
    gaps = [later.first > earlier.last + 1 for earlier, later in pairwise([first, *below[:2]])]
    return gaps in ([True], [True, False]) and not _is_number(below[0].cells[0])


def _header_in(rows: list[Row], width: int) -> list[Row]:
    """The titles above the header, where there is no doubt about it."""
    titles = _titles(rows, width)
    header, *below = rows[len(titles) :]
    doubt = None
    if _looks_like_data(header, below):
        doubt = f"line {header.first} looks like data, not a header"
    elif len(titles[-1].filled if titles else ()) > 1 and titles[-1].last + 1 == header.first:
        if not _numeric_columns(below, width):
            doubt = f"line {titles[-1].first} may be a title, or a header that is too short or long"
    elif width == 1 and _stands_apart(header, below):
        doubt = f"line {header.first} may be a title or the header"
    if doubt is not None:
        above = (
            f", and line {titles[-1].first} has {len(titles[-1].cells)} cells, not {width}"
            if titles
            else ""
        )
        raise ValueError(
            f"{doubt}{above}; pass --skip-rows with the number of lines above the header, "
            "--no-header if there is none, or --delimiter if cells are split wrongly"
        )
    return titles


def _decimal(rows: list[Row]) -> str | None:
    """A comma, if a column of numbers has one that cannot be parting thousands."""
    for column in zip(*[row.cells for row in rows], strict=False):
        if any(map(_DECIMAL_COMMA.fullmatch, column)) and all(
            map(_is_number, filter(None, column))
        ):
            return ","
    return None


def find_layout(
    lines: list[str],
    default_delimiter: str,
    delimiter: str | None,
    skip_rows: int | None,
    no_header: bool,
) -> Layout:
    lines = ["\n"] * len(lines[: skip_rows or 0]) + lines[skip_rows or 0 :]
    delimiter = delimiter or _delimiter(lines, default_delimiter)
    quoted = True
    if delimiter == "\t":  # Many TSV files never quote, so that a quote is only text.
        try:
            list(islice(rows_of(lines, delimiter, quoted, strict=True), _SAMPLED_ROWS))
        except csv.Error:
            quoted = False
    rows = _sample(lines, delimiter, quoted)
    if not rows:
        raise ValueError("it has no rows")
    if no_header:
        return Layout(delimiter, quoted, [""] * len(rows[0].cells), rows[0].first - 1, [])
    titles = [] if skip_rows is not None else _header_in(rows, _width(rows)[0])
    header = rows[len(titles)]
    return Layout(
        delimiter, quoted, header.cells, header.last, titles, _decimal(rows[len(titles) + 1 :])
    )
