"""A text file as a stream of UTF-8 bytes."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa


class Text:
    """A file that may be gzipped or in another encoding, and that can be read more than once."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self.size, self._encoding = path, os.path.getsize(path), encoding or "utf-8"
        try:
            b"a".decode(self._encoding, "ignore")
        except LookupError:
            raise ValueError(f"--encoding {encoding} is not a known encoding of text") from None
        self._mark = b""
        with self.open() as stream:
            top = stream.read(8)
            if b"\0" in top:  # UTF-16 can pass for UTF-8 with NULs between its letters.
                raise UnicodeError
        if top.startswith(codecs.BOM_UTF8):
            self._mark = codecs.BOM_UTF8

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """The stream, past any byte-order mark."""
        with pa.OSFile(str(self._path)) as self._file:
            is_gzip = self._path.suffix.lower() == ".gz"
            stream = pa.input_stream(self._file, "gzip" if is_gzip else None)
            try:
                stream = pa.transcoding_input_stream(stream, self._encoding, "utf-8")
                stream.read(len(self._mark))
                yield stream
            except UnicodeError:
                raise ValueError(
                    f"{self._path} is not {self._encoding} text; name its encoding, such as "
                    "--encoding cp1252 or --encoding utf-16"
                ) from None
            except OSError as error:
                raise OSError(f"{self._path} cannot be read: {error}") from None

    def progress(self) -> tuple[int, int]:
        """How many bytes of the file the latest stream has read, and how many there are."""
        return self.size if self._file.closed else self._file.tell(), self.size
