"""Telling, from the top of a CSV file, its delimiter and which line is its header."""

import re
from collections import Counter
from itertools import islice, pairwise

from easyloader.convert.csv_rows import Dialect, Row

_DELIMITERS = "\t;|,"
_SAMPLED_ROWS, _TITLE_ROWS = 200, 30
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)
_SPLIT_NUMBER = re.compile(r"(^|,)\s*[-+]?\d+,\d+\s*(,|$)")


def sample(lines: list[str], delimiter: str, quoted: bool = True) -> tuple[Dialect, list[Row]]:
    """The first rows, read with spaces after delimiters if a quote follows one: ``1, "a, b"``."""
    dialect = Dialect(delimiter, quoted)
    cells = (cell for row in dialect.rows(lines) for cell in row.cells)
    if quoted and ' "' in "".join(lines) and any(re.match(' +"', cell) for cell in cells):
        dialect = dialect._replace(spaced=True)
    return dialect, list(islice(dialect.rows(lines), _SAMPLED_ROWS))


def _width(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    counts = Counter(len(row.cells) for row in rows)
    return max(((count, width) for width, count in counts.items()), default=(0, 1))


def find_delimiter(lines: list[str], default: str) -> str:
    """The mark that splits the most rows alike."""
    merits, text = {}, "".join(lines)
    for mark in filter(text.__contains__, _DELIMITERS):
        _, rows = sample(lines, mark)
        alike, width = _width(rows)
        if width > 1:  # In a tie the file's name decides, unless the commas lie within numbers.
            commas = (cell for row in rows for cell in row.cells if "," in cell and mark != ",")
            merits[mark] = alike, any(map(_NUMBER.fullmatch, commas)), mark == default
    words = [line.split() for line in lines[1:] if line.strip()]
    are_numbers = (len(cells) > 1 and all(map(_NUMBER.fullmatch, cells)) for cells in words)
    if not merits and words and all(are_numbers):
        raise ValueError(
            'numbers are parted by spaces; pass --delimiter " ", or "," for one column'
        )
    return max(merits, key=merits.__getitem__, default=default)


def _numeric_columns(rows: list[Row], width: int) -> list[int]:
    columns = zip(*[row.cells for row in rows[:20] if len(row.cells) == width], strict=True)
    numbers = [[bool(_NUMBER.fullmatch(cell)) for cell in cells] for cells in columns]
    return [at for at, are_numbers in enumerate(numbers) if 2 * sum(are_numbers) > len(are_numbers)]


def counts_columns(header: list[str]) -> bool:
    """Whether names count from 0, as pandas' do. A row of data may well start with 0 and 1."""
    names = [cell.strip() for cell in header if cell.strip()]
    counts = [name for name in names if name.isdecimal()]
    is_long = len(counts) > 2 or (len(header) > 1 and bool(counts) and counts == names)
    return is_long and counts == list(map(str, range(len(counts))))


def _looks_like_data(header: Row, below: list[Row]) -> bool:
    """Whether the columns of numbers are named by numbers that are neither years nor a count."""
    names = [header.cells[at].strip() for at in _numeric_columns(below, len(header.cells))]
    names = list(filter(None, names))
    if not names or not all(map(_NUMBER.fullmatch, names)) or counts_columns(header.cells):
        return False
    if len(names) == 1 or not all(name.isdecimal() for name in names):
        return True
    return not all(1800 < a < b < 2200 for a, b in pairwise(map(int, names)))


def _titles(rows: list[Row], width: int) -> list[Row]:
    """The rows above the table, which a spreadsheet pads to its width with empty cells."""
    used = max((row.used for row in rows[:_TITLE_ROWS] if len(row.cells) == width), default=1)
    for count, row in enumerate(rows):
        if len(row.cells) == width and (used < 2 or row.used > used // 2):
            return rows[:count]
    return []


def _short_header(first: Row, rows: list[Row], width: int, bare_commas: bool) -> Row | None:
    """A header one cell short: of rows that end in a delimiter, or start with a name, as R's do."""
    is_full = 1 < len(first.cells) == width - 1 and all(map(str.strip, first.cells))
    if not is_full or rows[0].first > first.last + 1:
        return None
    blank_ends = sum(not row.cells[-1].strip() for row in rows)
    if blank_ends == len(rows):
        return first._replace(cells=[*first.cells, ""])
    if 2 * blank_ends >= len(rows):
        raise ValueError(
            f"line {first.first} has {width - 1} names for {width} cells, and either the first or "
            "the last column may be the one without; add the missing name"
        )
    if bare_commas and all(_SPLIT_NUMBER.search(",".join(row.cells)) for row in rows):
        raise ValueError(
            f"line {first.first} has {width - 1} names for {width} cells, so a decimal comma may "
            "have split a number; quote such numbers, or add the missing name"
        )
    return first._replace(cells=["", *first.cells]) if _looks_like_data(rows[0], rows) else None


def find_header(rows: list[Row], bare_commas: bool) -> tuple[list[Row], Row]:
    """The titles and the header, where there is no doubt about them.

    ``bare_commas`` says that commas part the cells and that nothing is quoted.
    """
    _, width = _width(rows)
    titles = _titles(rows, width)
    header, *below = rows[len(titles) :]
    last = titles[-1] if titles else None
    if last and (short := _short_header(last, [header, *below], width, bare_commas)):
        return titles[:-1], short
    touches = last and last.last + 1 == header.first and not last.cells[0].startswith(("#", "sep="))
    gaps = [later.first > earlier.last + 1 for earlier, later in pairwise([header, *below[:2]])]
    if _looks_like_data(header, below):
        doubt = f"line {header.first} looks like data, not a header"
    elif last and touches and not _numeric_columns(below, width):
        doubt = f"line {last.first} may be a title or the header"
    elif (
        width == 1 and gaps in ([True], [True, False]) and not _NUMBER.fullmatch(below[0].cells[0])
    ):
        doubt = f"line {header.first} may be a title or the header"
    else:
        return titles, header
    if last and len(last.cells) != width:
        doubt += f", and line {last.first} has {len(last.cells)} cells, not {width}"
    raise ValueError(
        f"{doubt}; pass --skip-rows with the number of lines above the header, "
        "--no-header if there is none, or --delimiter if cells are split wrongly"
    )
