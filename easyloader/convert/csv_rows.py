"""CSV through Python's reader: slow, but it knows each row's lines and judges quotes."""

import csv
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple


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
    lines: Iterable[str], delimiter: str, quoted: bool, *, spaced: bool, strict: bool = False
) -> Iterator[Row]:
    """The rows that have anything in them. With ``spaced``, spaces may follow a delimiter."""
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    options: dict[str, Any] = {"quoting": quoting, "skipinitialspace": spaced, "strict": strict}
    reader, last = csv.reader(lines, delimiter=delimiter, **options), 0
    try:
        for cells in reader:
            if (cells == [""] and not spaced) or "".join(cells).strip():  # "" is a missing value.
                yield Row(last + 1, reader.line_num, cells)
            last = reader.line_num
    except csv.Error as error:
        raise csv.Error(
            f"line {last + 1} has a quote that is not closed properly ({error})"
        ) from None


class Quoting(NamedTuple):
    #: Whether quotes follow the spaces after delimiters, as in ``1, "a, b"``.
    spaced: bool
    fault: csv.Error | None


class _Survey:
    def __init__(self, rows: Iterator[Row]) -> None:
        self.count, self.widths, self.has_spaced_quote = 0, set[int](), False
        self.fault: csv.Error | None = None
        try:
            for row in rows:
                self.count += 1
                self.widths.add(len(row.cells))
                if ' "' in "".join(row.cells):
                    indented = (cell.lstrip(" ") for cell in row.cells if cell[:1] == " ")
                    self.has_spaced_quote |= any(cell[:1] == '"' for cell in indented)
        except csv.Error as error:
            self.fault = error


def quoting_of(lines: Callable[[], Iterable[str]], delimiter: str) -> Quoting:
    plain = _Survey(rows_of(lines(), delimiter, True, spaced=False, strict=True))
    if plain.has_spaced_quote and delimiter != " ":
        spaced = _Survey(rows_of(lines(), delimiter, True, spaced=True, strict=True))
        # Stray quotes, such as ditto marks, must not join the rows of a sound table.
        joins_rows = len(plain.widths) == 1 and plain.count > spaced.count
        if spaced.fault is None and not joins_rows:
            return Quoting(True, None)
    return Quoting(False, plain.fault)


def first_joining_quote(lines: Iterable[str], delimiter: str, width: int) -> int | None:
    """The first line that leaves a quote open, if every line would be a whole row by itself."""
    found = None
    for number, line in enumerate(lines, 1):
        if line.strip() and line.count(delimiter) != width - 1:
            return None
        if found is None and line.count('"') % 2 and f'{delimiter}"' in delimiter + line:
            found = number
    return found


def with_blank_lines(rows: Iterable[Row], lines_above: int) -> Iterator[Row]:
    """The rows of a table of one column, in which a blank line before a value is a missing one."""
    last = lines_above
    for row in rows:
        yield from (Row(line, line, [""]) for line in range(last + 1, row.first))
        yield row
        last = row.last
