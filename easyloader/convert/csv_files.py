"""CSV and TSV, read by Arrow as cells of text."""

import codecs
import csv
import io
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from easyloader.convert.csv_layout import Layout, Row, find_layout, rows_of
from easyloader.convert.fields import Field
from easyloader.convert.streams import Text
from easyloader.convert.tables import Batch, TableFile

#: Also the size of a block, of which Arrow holds a few dozen.
LONGEST_ROW = 8 << 20
_SAMPLE_BYTES, _SAMPLE_LINES, _SCAN_BYTES = 1 << 16, 400, 1 << 20


@contextmanager
def _long_cells() -> Iterator[None]:
    limit = csv.field_size_limit(4 * LONGEST_ROW)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _unique(header: list[str], notes: list[str]) -> list[str]:
    given = [cell.strip() for cell in header]
    names, reserved = dict[str, None](), set(given)
    for at, cell in enumerate(given):
        name = stem = cell or f"column_{at}"
        number = 1
        while name in names or (name != cell and name in reserved):
            number += 1
            name = f"{stem}_{number}"
        if cell and name != cell:
            notes.append(f"a second column named {cell!r} is stored as {name!r}")
        names[name] = None
    return list(names)


class CsvFile(TableFile):
    def __init__(
        self,
        path: Path,
        encoding: str | None,
        delimiter: str | None,
        skip_rows: int | None,
        no_header: bool,
    ) -> None:
        super().__init__(path)
        delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
        if delimiter is not None and (
            len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'
        ):
            raise ValueError(f"--delimiter must be one ASCII character, not {delimiter!r}")
        self._text = Text(path, encoding)
        mark, lines = self._top(_SAMPLE_LINES + (skip_rows or 0))
        default = "\t" if {".tsv", ".tab"} & {suffix.lower() for suffix in path.suffixes} else ","
        find = partial(self._find_layout, lines, default, delimiter, skip_rows, no_header)
        self._layout = find(quoted=True)
        try:
            if not self._quotes_pair_up():
                deque(self._rows(strict=True), maxlen=0)
        except csv.Error as error:
            if self._layout.delimiter != "\t":
                raise ValueError(f"in {path}, {error}") from None
            self._layout = find(quoted=False)  # Many TSV files never quote: a quote is only text.
        layout = self._layout
        if len(layout.header) > self.most_columns:
            raise ValueError(f"{path} has more than the limit of {self.most_columns} columns")
        self._start = mark + len("".join(lines[: layout.lines_above]).encode())
        self._names = _unique(layout.header, self.notes)
        self._unnamed = {
            name for name, cell in zip(self._names, layout.header, strict=True) if not cell.strip()
        }
        if no_header:
            self._unnamed &= {self._names[-1]}
        #: Whether the file puts a space after each delimiter, which is then no part of the text.
        self._spaced = len(layout.header) > 1 and all(
            cell.startswith(" ") for cell in layout.header[1:]
        )
        self.untyped, self.decimal = set(self._names), layout.decimal
        self.notes += [
            f"line {row.first} was skipped, as a title: {row.cells[0]!r:.60}"
            for row in layout.titles
        ]

    def _find_layout(self, *arguments: Any, quoted: bool) -> Layout:
        try:
            with _long_cells():
                return find_layout(*arguments, quoted=quoted)  # type: ignore[misc]
        except (ValueError, csv.Error) as error:
            raise ValueError(f"in {self.path}, {error}") from None

    def _top(self, count: int) -> tuple[int, list[str]]:
        """The length of a byte-order mark, and the first lines."""
        with self._text.open() as (stream, _):
            top = b""
            while top.count(b"\n") + top.count(b"\r") < 2 * count and len(top) < 2 * LONGEST_ROW:
                if not (more := stream.read(max(len(top), _SAMPLE_BYTES))):
                    break
                top += more
            else:
                top = top[: max(top.rfind(b"\n"), top.rfind(b"\r")) + 1]
                if not top:
                    raise self._too_long()
            if b"\0" in top[:8]:
                raise self._text.undecodable()
            mark = len(codecs.BOM_UTF8) * top.startswith(codecs.BOM_UTF8)
            return mark, list(islice(io.StringIO(top[mark:].decode(), newline=""), count))

    def _too_long(self) -> ValueError:
        return ValueError(
            f"{self.path} has a row longer than the limit of {LONGEST_ROW >> 20} MiB, "
            "or a quote that is never closed"
        )

    def _rows(self, strict: bool = False) -> Iterator[Row]:
        """The rows of data with their lines: slow, and used only where there is doubt."""
        layout = self._layout
        with self._text.open() as (stream, _), _long_cells():
            lines = io.TextIOWrapper(stream, "utf-8-sig", newline="")
            below = (
                "\n" if number < layout.lines_above else line for number, line in enumerate(lines)
            )
            yield from rows_of(below, layout.delimiter, layout.quoted, strict=strict)

    def _quotes_pair_up(self) -> bool:
        """A quick test that every quote starts a cell, ends one or is doubled. Arrow has none."""
        edges = np.zeros(256, bool)
        edges[list(b'"\r\n' + self._layout.delimiter.encode())] = True
        count, before = 0, b"\n"
        with self._text.open() as (stream, _):
            block = stream.read(_SCAN_BYTES).removeprefix(codecs.BOM_UTF8)
            while block:
                following = stream.read(_SCAN_BYTES)
                if b'"' in block:
                    codes = np.frombuffer(before + block + (following[:1] or b"\n"), np.uint8)
                    quotes = np.flatnonzero(codes[1:-1] == ord('"')) + 1
                    opening, closing = quotes[count % 2 :: 2], quotes[1 - count % 2 :: 2]
                    if not (edges[codes[opening - 1]].all() and edges[codes[closing + 1]].all()):
                        return False
                    count += len(quotes)
                before, block = block[-1:], following
        return count % 2 == 0

    def locate(self, row: int) -> str:
        found = next(islice(self._rows(), row, None), None)
        return f"row {row + 1}" if found is None else f"line {found.first}"

    def is_filler(self, field: Field) -> bool:
        return field.name in self._unnamed and not field.types and field.rows > 0

    def _require_sound_rows(self) -> None:
        for row in self._rows():
            if len(row.cells) != len(self._names):
                raise ValueError(
                    f"line {row.first} of {self.path} has {len(row.cells)} cells, but the table "
                    f"has {len(self._names)} columns; mend it, or check --delimiter and --skip-rows"
                )

    def batches(self) -> Iterator[tuple[Batch, int, int]]:
        layout, is_empty = self._layout, True
        options = {
            "read_options": pyarrow.csv.ReadOptions(
                column_names=self._names, block_size=LONGEST_ROW
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char='"' if layout.quoted else False,
                newlines_in_values=layout.quoted,
                invalid_row_handler=lambda row: (
                    "error" if row.text.replace(layout.delimiter, "").strip() else "skip"
                ),
            ),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, pa.string())
            ),
        }
        try:
            with self._text.open() as (stream, file):
                stream.read(self._start)
                for batch in pyarrow.csv.open_csv(stream, **options):
                    is_empty = False
                    yield self._cleaned(batch), file.tell(), self._text.size
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                raise self._too_long() from None
            if "Empty CSV file" not in str(error):
                self._require_sound_rows()
                raise
        if is_empty:
            yield [(name, pa.array([], pa.string())) for name in self._names], 1, 1

    def _cleaned(self, batch: pa.RecordBatch) -> Batch:
        """Without the rows that a spreadsheet saves as delimiters alone."""
        columns = batch.columns
        if self._spaced:
            columns = [pc.ascii_trim_whitespace(column) for column in columns]
        empty = np.ones(len(batch), bool)
        for column in columns:
            blank = pc.ascii_is_space(column).to_numpy(zero_copy_only=False)
            empty &= (
                blank | (pc.binary_length(column).to_numpy() == 0) if len(columns) > 1 else blank
            )
            if not empty.any():
                return list(zip(self._names, columns, strict=True))
        return [
            (name, column.filter(~empty)) for name, column in zip(self._names, columns, strict=True)
        ]
