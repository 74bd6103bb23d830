"""CSV and TSV, read by Arrow as cells of text."""

import codecs
import csv
import io
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from easyloader.convert.csv_layout import Layout, find_layout
from easyloader.convert.csv_rows import (
    Quoting,
    Row,
    first_joining_quote,
    quoting_of,
    rows_of,
    with_blank_lines,
)
from easyloader.convert.fields import Field, text_buffers
from easyloader.convert.streams import Text
from easyloader.convert.tables import Batch, TableFile

#: Also the size of a block, of which Arrow holds a few dozen.
LONGEST_ROW = 8 << 20
_BATCH_ROWS, _MOST_JOINED = 1 << 13, 3
_PYTHON_CELLS = 1 << 16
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


def _lengthened(blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A wide table's blocks joined, since each column of each batch has a cost of its own."""
    waiting: list[pa.RecordBatch] = []
    for block in blocks:
        waiting.append(block)
        if len(waiting) == _MOST_JOINED or sum(map(len, waiting)) >= _BATCH_ROWS:
            yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
            waiting = []
    if waiting:
        yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()


def _blank_rows(batch: pa.RecordBatch) -> pa.Array:
    """Marks the rows that a spreadsheet saves as delimiters alone."""
    is_blank = pa.repeat(True, len(batch))
    for column in batch.columns:
        is_blank = pc.and_(is_blank, pc.equal(pc.ascii_trim_whitespace(column), ""))
        if not is_blank.true_count:
            break
    return is_blank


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
        quotes, self._quoting = self._paired_quotes(), Quoting(False, None)
        if quotes is None:
            with _long_cells():
                self._quoting = quoting_of(self._lines, self._layout.delimiter)
        if quotes != 0 and self._are_quotes_text():
            self._layout, self._quoting = find(quoted=False), Quoting(False, None)
        layout = self._layout
        #: Without quotes, Arrow need not read a block twice to find where its last row ends.
        self._has_quotes = layout.quoted and quotes != 0
        if len(layout.header) > self.most_columns:
            raise ValueError(f"{path} has more than the limit of {self.most_columns} columns")
        self._start = mark + len("".join(lines[: layout.lines_above]).encode())
        self._names = _unique(layout.header, self.notes)
        self._unnamed = {
            name for name, cell in zip(self._names, layout.header, strict=True) if not cell.strip()
        }
        if no_header:
            self._unnamed &= {self._names[-1]}
        elif self._names[0] in self._unnamed:
            self.notes.append(f"the first column has no name, and is called {self._names[0]!r}")
        if skip_rows is None and [cell.strip() for cell in layout.header[:2]] == ["0", "1"]:
            self.notes.append(
                f"line {layout.lines_above} was taken for a header that counts the columns; "
                "if it is data, pass --no-header"
            )
        # Python's csv module on Windows may end each row with \r\r\n, which leaves no value out.
        self._blank_is_missing = len(self._names) == 1 and "\r\r\n" not in "".join(lines)
        self.untyped = set(self._names)
        # Spreadsheets save with semicolons where the comma is the decimal mark.
        self.marks, self.doubtful_marks = ".,", ".," if layout.delimiter == ";" else ","
        self.notes += [
            f"line {row.first} was skipped, as a title: {row.cells[0]!r:.60}"
            for row in layout.titles
        ]

    def _are_quotes_text(self) -> bool:
        """Many TSV files never quote, so a quote there that would spoil the table is only text."""
        delimiter, width, fault = (
            self._layout.delimiter,
            len(self._layout.header),
            self._quoting.fault,
        )
        if fault is not None:
            if delimiter != "\t":
                raise ValueError(f"in {self.path}, {fault}")
            self.notes.append(f"quotes were kept as text, since {fault}")
            return True
        if width == 1 and delimiter != "\t":
            return False
        if (line := first_joining_quote(self._lines(), delimiter, width)) is None:
            return False
        joining = f"line {line} opens a quote that would join it to the lines below"
        if width == 1:
            raise ValueError(
                f"in {self.path}, {joining}; remove the quote, or pass --delimiter , if cells "
                "do span lines"
            )
        if delimiter == "\t":
            self.notes.append(f"quotes were kept as text, since {joining}")
        else:
            self.notes.append(f"line {line} opens a quote that joins lines which look like rows")
        return delimiter == "\t"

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
            mark = len(codecs.BOM_UTF8) if top.startswith(codecs.BOM_UTF8) else 0
            return mark, list(islice(io.StringIO(top[mark:].decode(), newline=""), count))

    def _too_long(self) -> ValueError:
        return ValueError(
            f"{self.path} has a row longer than the limit of {LONGEST_ROW >> 20} MiB, "
            "or a quote that is never closed"
        )

    def _lines(self) -> Iterator[str]:
        """The file's lines, with those above the data left blank."""
        with self._text.open() as (stream, _):
            for number, line in enumerate(io.TextIOWrapper(stream, "utf-8-sig", newline="")):
                yield "\n" if number < self._layout.lines_above else line

    def _rows(self) -> Iterator[Row]:
        layout, spaced = self._layout, self._quoting.spaced
        with _long_cells():
            rows = rows_of(self._lines(), layout.delimiter, layout.quoted, spaced=spaced)
            yield from (
                with_blank_lines(rows, layout.lines_above) if self._blank_is_missing else rows
            )

    def _paired_quotes(self) -> int | None:
        """The number of quotes, if each starts a cell, ends one or is doubled: a quick test."""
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
                        return None
                    count += len(quotes)
                before, block = block[-1:], following
        return None if count % 2 else count

    def locate(self, row: int) -> str:
        found = next(islice(self._rows(), row, None), None)
        return f"row {row + 1}" if found is None else f"line {found.first}"

    def is_filler(self, field: Field) -> bool:
        return field.name in self._unnamed and not field.types and field.rows > 0

    def _sound_rows(self) -> Iterator[list[str]]:
        for row in self._rows():
            if len(row.cells) != len(self._names):
                raise ValueError(
                    f"line {row.first} of {self.path} has {len(row.cells)} cells, but the table "
                    f"has {len(self._names)} columns; mend it, or check --delimiter and --skip-rows"
                )
            yield row.cells

    def batches(self) -> Iterator[tuple[Batch, int, int]]:
        is_empty, blank_rows = True, 0
        for batch, done in self._read():
            is_empty, is_blank = False, _blank_rows(batch)
            blank_rows += is_blank.true_count
            columns = batch.columns
            if is_blank.true_count and len(columns) > 1:
                columns = batch.filter(pc.invert(is_blank)).columns
            if self._layout.spaced or self._quoting.spaced:
                columns = [pc.ascii_trim_whitespace(column) for column in columns]
            yield list(zip(self._names, columns, strict=True)), done, self._text.size
        if is_empty:
            yield [(name, pa.array([], pa.string())) for name in self._names], 1, 1
        if blank_rows and len(self._names) > 1:
            self.notes.append(f"rows in which every cell is blank were skipped: {blank_rows}")
        elif blank_rows:
            self.notes.append(f"blank lines in the one column are missing values: {blank_rows}")

    def _read(self) -> Iterator[tuple[pa.RecordBatch, int]]:
        """By Arrow, but for what it cannot tell: a quote after a space, or "" from a blank line."""
        rows = 0
        if not self._quoting.spaced:
            for batch, done in self._read_by_arrow():
                if len(self._names) == 1 and _blank_rows(batch).true_count:
                    break
                rows += len(batch)
                yield batch, done
            else:
                return
        yield from self._read_by_python(rows)

    def _read_by_python(self, first_row: int) -> Iterator[tuple[pa.RecordBatch, int]]:
        rows, done = islice(self._sound_rows(), first_row, None), 0
        while some := list(islice(rows, _PYTHON_CELLS // len(self._names) + 1)):
            columns = [pa.array(cells, pa.string()) for cells in zip(*some, strict=True)]
            done += sum(len(text_buffers(column)[1]) + 2 * len(some) for column in columns)
            yield pa.record_batch(columns, self._names), min(done, self._text.size)

    def _read_by_arrow(self) -> Iterator[tuple[pa.RecordBatch, int]]:
        layout = self._layout
        options = {
            "read_options": pyarrow.csv.ReadOptions(
                column_names=self._names, block_size=LONGEST_ROW
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char='"' if self._has_quotes else False,
                newlines_in_values=self._has_quotes,
                ignore_empty_lines=not self._blank_is_missing,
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
                for batch in _lengthened(pyarrow.csv.open_csv(stream, **options)):
                    yield batch, file.tell()
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                raise self._too_long() from None
            if "Empty CSV file" not in str(error):
                deque(self._sound_rows(), maxlen=0)
                raise
