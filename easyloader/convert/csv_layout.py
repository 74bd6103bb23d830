"""Telling, from the top of a CSV file, its delimiter and which line is its header."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise

from easyloader.convert.csv_rows import Row, quoting_of, rows_of

_DELIMITERS = "\t;|,"
_SAMPLED_ROWS, _TITLE_ROWS = 200, 30
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    delimiter: str
    quoted: bool
    #: The header's cells, or empty ones where there is no header.
    header: list[str]
    #: The lines before the first row of data, and those among them that were a title.
    lines_above: int
    titles: list[Row]
    #: Whether the file puts a space after each delimiter, which is then no part of the text.
    spaced: bool


def _width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    return width, counts[width]


def _has_spaced_quotes(lines: list[str], delimiter: str) -> bool:
    return ' "' in "".join(lines) and quoting_of(lambda: lines, delimiter).spaced


def _sample(lines: list[str], delimiter: str, quoted: bool, spaced: bool) -> list[Row]:
    return list(islice(rows_of(lines, delimiter, quoted, spaced=spaced), _SAMPLED_ROWS))


def _delimiter(lines: list[str], default: str) -> str:
    text = "".join(lines)
    samples = {
        mark: _sample(lines, mark, True, _has_spaced_quotes(lines, mark))
        for mark in _DELIMITERS
        if mark in text
    }
    widths = {mark: _width(rows) for mark, rows in samples.items()}

    def merit(mark: str) -> tuple[int, bool, bool]:
        """In a tie the file's name decides, unless the commas lie within numbers."""
        cells = (cell for row in samples[mark] for cell in row.cells if "," in cell)
        return widths[mark][1], mark != "," and any(map(_is_number, cells)), mark == default

    splitting = [mark for mark in samples if widths[mark][0] > 1]
    spaced = [line.split() for line in lines[1:] if line.strip()]
    if (
        not splitting
        and spaced
        and all(len(cells) > 1 and all(map(_is_number, cells)) for cells in spaced)
    ):
        raise ValueError(
            'numbers are parted by spaces; pass --delimiter " ", or "," to keep each line whole'
        )
    return max(splitting, key=merit, default=default)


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
    if not all(name.isdecimal() for name in names):
        return True
    # Columns may be named by years, or counted from 0, as pandas names them.
    years = len(names) > 1 and all(1800 < a < b < 2200 for a, b in pairwise(map(int, names)))
    cells = [cell.strip() for cell in header.cells]
    counts = [cell for cell in cells if cell.isdecimal()]
    # A row of data may well start with 0, or with 0 and 1 before its text.
    is_long = len(counts) > 2 or (len(cells) > 1 and all(cell in ("", *counts) for cell in cells))
    fractional = len(counts) > 1 and not all(
        below[0].cells[at].strip().isdecimal() for at in numeric if at < len(below[0].cells)
    )
    counted = counts == list(map(str, range(len(counts)))) and (is_long or fractional)
    return not (years or counted)


def _titles(rows: list[Row], width: int) -> list[Row]:
    """The rows above the table, which a spreadsheet pads to its width with empty cells."""
    full = (row for row in rows[:_TITLE_ROWS] if len(row.cells) == width and row.filled)
    used = max((row.filled[-1] + 1 for row in full), default=1)
    for count, row in enumerate(rows):
        sparse = used > 1 and max(row.filled, default=0) + 1 <= max(1, used // 2)
        if len(row.cells) == width and not sparse:
            return rows[:count]
    return []


def _stands_apart(first: Row, below: list[Row]) -> bool:
    """Whether a blank line follows only the first row, and what comes next could be a header."""
    gaps = [later.first > earlier.last + 1 for earlier, later in pairwise([first, *below[:2]])]
    return gaps in ([True], [True, False]) and not _is_number(below[0].cells[0])


def _may_split_numbers(rows: list[Row]) -> bool:
    """Whether two neighbouring columns could be the two sides of a decimal comma."""
    columns = zip(*[row.cells for row in rows], strict=False)
    return any(
        all(re.fullmatch(r"\s*[-+]?\d+,\d+\s*", f"{a},{b}") for a, b in zip(*pair, strict=True))
        for pair in pairwise(columns)
    )


def _short_header(first: Row, rows: list[Row], width: int, bare_commas: bool) -> list[str] | None:
    """A header one cell short: of rows that end in a delimiter, or start with a name, as R's do."""
    if (
        len(first.cells) != width - 1
        or len(first.filled) < max(width - 1, 2)
        or rows[0].first != first.last + 1
    ):
        return None
    if not any(row.cells[-1].strip() for row in rows):
        return [*first.cells, ""]
    if bare_commas and _may_split_numbers(rows):
        raise ValueError(
            f"line {first.first} has {width - 1} names for {width} cells, so a decimal comma may "
            "have split a number; quote such numbers, or add the missing name"
        )
    return ["", *first.cells] if _looks_like_data(rows[0], rows) else None


def _header_in(rows: list[Row], width: int, bare_commas: bool) -> tuple[list[Row], Row]:
    """The titles and the header, where there is no doubt about them."""
    titles = _titles(rows, width)
    header, *below = rows[len(titles) :]
    last = titles[-1] if titles else None
    if last and (cells := _short_header(last, [header, *below], width, bare_commas)):
        return titles[:-1], Row(last.first, last.last, cells)
    doubt = None
    if _looks_like_data(header, below):
        doubt = f"line {header.first} looks like data, not a header"
    elif last and last.last + 1 == header.first and not last.cells[0].startswith(("#", "sep=")):
        if not _numeric_columns(below, width):
            doubt = f"line {last.first} may be a title or the header"
    elif width == 1 and _stands_apart(header, below):
        doubt = f"line {header.first} may be a title or the header"
    if doubt is None:
        return titles, header
    if last and len(last.cells) != width:
        doubt += f", and line {last.first} has {len(last.cells)} cells, not {width}"
    raise ValueError(
        f"{doubt}; pass --skip-rows with the number of lines above the header, "
        "--no-header if there is none, or --delimiter if cells are split wrongly"
    )


def find_layout(
    lines: list[str],
    default_delimiter: str,
    delimiter: str | None,
    skip_rows: int | None,
    no_header: bool,
    quoted: bool,
) -> Layout:
    lines = ["\n"] * len(lines[: skip_rows or 0]) + lines[skip_rows or 0 :]
    delimiter = delimiter or _delimiter(lines, default_delimiter)
    spaced_quotes = quoted and _has_spaced_quotes(lines, delimiter)
    rows = _sample(lines, delimiter, quoted, spaced_quotes)
    if not rows:
        raise ValueError("it has no rows")
    # Whatever quotes some cells would have quoted a decimal comma too.
    bare_commas = delimiter == "," and not any('"' in line for line in lines)
    titles: list[Row] = []
    if no_header:
        header = Row(0, rows[0].first - 1, [""] * len(rows[0].cells))
    elif skip_rows is not None:
        header = rows[0]
    else:
        titles, header = _header_in(rows, _width(rows)[0], bare_commas)
    spaced = spaced_quotes or {cell[:1] for cell in header.cells[1:]} == {" "}
    return Layout(delimiter, quoted, header.cells, header.last, titles, spaced)
