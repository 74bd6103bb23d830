"""CSV and TSV, read by Arrow as cells of text."""

import csv
import io
import re
import string
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from easyloader.convert import csv_layout
from easyloader.convert.csv_rows import Row
from easyloader.convert.fields import Batch, Piece, TableFile
from easyloader.convert.names import unique_names
from easyloader.convert.streams import Text

#: Also the size of a block, of which Arrow holds a few dozen.
LONGEST_ROW = 8 << 20
_TOO_LONG = f"a row longer than the limit of {LONGEST_ROW >> 20} MiB"
_SAMPLE_LINES, _SCAN_BYTES, _PYTHON_CELLS = 400, 1 << 20, 1 << 18
#: Each column of each batch has a cost of its own, so a wide table's blocks are joined.
_COLUMNS_PER_BLOCK, _MOST_JOINED = 100, 3
_TOTAL = re.compile(r"\s*((grand )?totals?|sum)\W*", re.IGNORECASE)


def _blank_rows(columns: list[pa.Array]) -> pa.Array:
    """Marks the rows that a spreadsheet saves as delimiters alone."""
    is_blank = pa.repeat(True, len(columns[0]))
    for column in columns:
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
        if delimiter is not None and not re.fullmatch(r'(?!["\r\n])[\x01-\x7f]', delimiter):
            raise ValueError(f"--delimiter must be one ASCII character, not {delimiter!r}")
        # Python's reader stops at cells of 128 KiB, and has only this global setting.
        csv.field_size_limit(max(csv.field_size_limit(), 4 * LONGEST_ROW))
        self._text, self._skip_rows, self._no_header = Text(path, encoding), skip_rows, no_header
        self.progress, self._lines_above = self._text.progress, skip_rows or 0
        top, length = [], 0
        for line in islice(self._lines(), self._lines_above + _SAMPLE_LINES):
            top.append(line)
            if (length := length + len(line)) > 2 * LONGEST_ROW:
                break
        is_tsv = {".tsv", ".tab"} & {suffix.lower() for suffix in path.suffixes}
        delimiter = delimiter or csv_layout.find_delimiter(top, "\t" if is_tsv else ",")
        self._lay_out(top, delimiter, quoted=any(b'"' in block for block in self._blocks()))
        if self._dialect.quoted and self._are_quotes_text():
            self._lay_out(top, delimiter, quoted=False)
        self._name_columns()
        # Python's csv module on Windows may end each row with \r\r\n, which leaves no value out.
        self._blank_is_missing = len(self._names) == 1 and "\r\r\n" not in "".join(top)
        # Spreadsheets save with semicolons where the comma is the decimal mark.
        self.marks, self.doubtful_marks = ".,", ".," if delimiter == ";" else ","

    def _lay_out(self, top: list[str], delimiter: str, quoted: bool) -> None:
        """Settle the dialect, the titles and the header."""
        self._dialect, rows = csv_layout.sample(top, delimiter, quoted)
        if not rows:
            raise ValueError(f"{self.path} has no rows")
        self._titles, header = list[Row](), rows[0]
        if self._no_header:
            header = Row(0, header.first - 1, [""] * len(header.cells))
        elif self._skip_rows is None:
            bare_commas = delimiter == "," and not quoted
            self._titles, header = csv_layout.find_header(rows, bare_commas)
        self._header, self._lines_above = header.cells, header.last
        if {cell[:1] for cell in header.cells[1:]} == {" "}:
            self._dialect = self._dialect._replace(spaced=True)

    def _name_columns(self) -> None:
        self.require_few_columns(len(self._header))
        self._names = unique_names(self._header, self.notes)
        self.untyped = set(self._names)
        for row in self._titles:
            self.notes.append(f"line {row.first} was skipped, as a title: {row.cells[0]!r:.60}")
        if self._dialect.spaced:
            self.notes.append("a space follows the delimiter, so cells were trimmed of spaces")
        pairs = zip(self._names, self._header, strict=True)
        self.unnamed = {name for name, cell in pairs if not cell.strip()}
        if self._no_header:
            self.unnamed, self.has_header = {self._names[-1]}, False
        if self._skip_rows is None and csv_layout.counts_columns(self._header):
            self.notes.append(
                f"line {self._lines_above} was taken for a header that counts the columns; "
                "if it is data, pass --no-header"
            )

    def _blocks(self) -> Iterator[bytes]:
        """The file's bytes, a number of whole lines at a time."""
        with self._text.open() as stream:
            lines = io.BufferedReader(stream)
            while block := lines.read(_SCAN_BYTES) + lines.readline(LONGEST_ROW):
                yield block

    def _are_quotes_text(self) -> bool:
        """Many TSV and typed files never quote, so a quote that would spoil them is only text."""
        dialect, width = self._dialect, len(self._header)
        may_be_text = dialect.delimiter == "\t" or dialect.spaced
        if all(map(dialect.is_plainly_quoted, self._blocks())):
            return False
        try:
            deque(dialect.rows(self._lines(), strict=True), maxlen=0)
        except csv.Error as error:
            fault = str(error)
            if not may_be_text:
                raise ValueError(f"in {self.path}, {fault}") from None
        else:
            if not (line := dialect.joining_quote(self._lines(), width)):
                return False
            fault = f"line {line} opens a quote that joins lines which look like rows"
            if not may_be_text:
                self.notes.append(fault)
                return False
            if width == 1:
                raise ValueError(f"{fault}; remove it, or pass --delimiter , if cells span lines")
        self.notes.append(f"quotes were kept as text, since {fault}")
        return True

    def _lines(self) -> Iterator[str]:
        """The file's lines, with those above the data left blank."""
        with self._text.open() as stream:
            text = io.TextIOWrapper(stream, "utf-8", newline="")
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_ROW), "")):
                if len(line) == LONGEST_ROW:
                    raise ValueError(f"{self.path} has {_TOO_LONG}")
                yield "\n" if number < self._lines_above else line

    def _rows(self) -> Iterator[Row]:
        last = self._lines_above
        for row in self._dialect.rows(self._lines()):
            if len(row.cells) != len(self._names):
                raise ValueError(
                    f"line {row.first} of {self.path} has {len(row.cells)} cells, but the table "
                    f"has {len(self._names)} columns; mend it, or check --delimiter and --skip-rows"
                )
            if self._blank_is_missing:
                yield from (Row(line, line, [""]) for line in range(last + 1, row.first))
            yield row
            last = row.last

    def locate(self, row: int) -> str:
        found = next(islice(self._rows(), row, None), None)
        return f"row {row + 1}" if found is None else f"line {found.first}"

    def batches(self) -> Iterator[Batch]:
        blank_rows, is_wide, last_label = 0, len(self._names) > 1, ""
        for columns in self._read():
            is_blank = _blank_rows(columns)
            blank_rows += is_blank.true_count
            if is_blank.true_count and is_wide:
                columns = [column.filter(pc.invert(is_blank)) for column in columns]
            if self._dialect.spaced:
                columns = list(map(pc.ascii_trim_whitespace, columns))
            last_label = columns[0][-1].as_py() if len(columns[0]) else last_label
            pieces = zip(self._names, columns, strict=True)
            yield Batch(len(columns[0]), {(name,): Piece([], cells) for name, cells in pieces})
        if is_wide and _TOTAL.fullmatch(last_label):
            self.notes.append(f"the last row starts with {last_label!r}, and is stored as data")
        if blank_rows and is_wide:
            self.notes.append(f"rows in which every cell is blank were skipped: {blank_rows}")
        elif blank_rows:
            self.notes.append(f"blank lines in the one column are missing values: {blank_rows}")

    def _read(self) -> Iterator[list[pa.Array]]:
        """By Arrow, but for what it cannot tell: a quote after a space, or "" from a blank line."""
        done = 0
        if not (self._dialect.spaced and self._dialect.quoted):
            for columns in self._read_by_arrow():
                if len(columns) == 1 and _blank_rows(columns).true_count:
                    break
                done += len(columns[0])
                yield columns
            else:
                if not done:
                    yield [pa.array([], pa.string()) for _ in self._names]
                return
        rows = (row.cells for row in islice(self._rows(), done, None))
        while some := list(islice(rows, _PYTHON_CELLS // len(self._names) + 1)):
            yield [pa.array(cells, pa.string()) for cells in zip(*some, strict=True)]

    def _read_by_arrow(self) -> Iterator[list[pa.Array]]:
        delimiter, quoted, _ = self._dialect
        blank = delimiter + string.whitespace
        reading = pyarrow.csv.ReadOptions(
            block_size=LONGEST_ROW, skip_rows=self._lines_above, column_names=self._names
        )
        parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char='"' if quoted else False)
        parsing.newlines_in_values, parsing.ignore_empty_lines = quoted, not self._blank_is_missing
        parsing.invalid_row_handler = lambda row: "error" if row.text.strip(blank) else "skip"
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self._names, pa.string()))
        joined = min(len(self._names) // _COLUMNS_PER_BLOCK + 1, _MOST_JOINED)
        try:
            with self._text.open() as stream:
                blocks = pyarrow.csv.open_csv(stream, reading, parsing, as_text)
                while some := list(islice(blocks, joined)):
                    table = pa.Table.from_batches(some).combine_chunks()
                    yield from (batch.columns for batch in table.to_batches())
        except pa.ArrowInvalid as error:
            # Python names a faulty line if there is one. Arrow also refuses a lone header.
            if sum(1 for _ in self._rows()):
                raise ValueError(f"{self.path} may have {_TOO_LONG}: {error}") from None
