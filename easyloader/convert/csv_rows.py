"""Rows of CSV through Python's reader, which is slow but knows their lines and judges quotes."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow.compute as pc


class Row(NamedTuple):
    #: The numbers of its first and last lines, from 1.
    first: int
    last: int
    cells: list[str]

    @property
    def used(self) -> int:
        """How many cells it has without the blank ones at its end."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1].strip()), 0)


class Dialect(NamedTuple):
    delimiter: str
    #: Whether quotes enclose cells, and are not just text.
    quoted: bool
    #: Whether a space follows each delimiter, and is no part of the cell.
    spaced: bool = False

    def rows(self, lines: Iterable[str], strict: bool = False) -> Iterator[Row]:
        """The rows that have anything in them."""
        quoting = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        options: dict[str, Any] = {"quoting": quoting, "skipinitialspace": self.spaced}
        reader, last = csv.reader(lines, delimiter=self.delimiter, strict=strict, **options), 0
        try:
            for cells in reader:
                is_missing_value = cells == [""] and not self.spaced  # The line is "".
                if is_missing_value or "".join(cells).strip():
                    yield Row(last + 1, reader.line_num, cells)
                last = reader.line_num
        except csv.Error as error:
            raise csv.Error(f"line {last + 1} has a quote that is not closed ({error})") from None

    def is_plainly_quoted(self, lines: bytes) -> bool:
        """Whether quotes only enclose cells of one line: a test far quicker than ``rows``."""
        edge = rf"\x{ord(self.delimiter):02x}\r\n"
        cell = rf'(?:(?:"[^"\r\n]*")+|[^"{edge}]*)'
        return pc.match_substring_regex(lines, f"^{cell}(?:[{edge}]{cell})*$").as_py()

    def joining_quote(self, lines: Iterable[str], width: int) -> int | None:
        """The first line that leaves a quote open, if every line would be a whole row by itself."""
        found, space = None, " *" if self.spaced else ""
        opening = re.compile(f'(^|{re.escape(self.delimiter)}){space}"')
        for number, line in enumerate(lines, 1):
            if line.count(self.delimiter) != width - 1 and line.strip():
                return None
            if found is None and line.count('"') % 2 and opening.search(line):
                found = number
        return found
