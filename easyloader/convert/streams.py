"""A text file as a stream of UTF-8 bytes."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa


class Text:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self.size = path, os.path.getsize(path)
        try:
            b"a".decode(encoding or "utf-8", "ignore")
        except LookupError:
            raise ValueError(f"--encoding {encoding} is not a known encoding of text") from None
        self._encoding = codecs.lookup(encoding or "utf-8").name

    @contextmanager
    def open(self) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
        """The stream, and the file under it, which tells how much has been read."""
        with pa.OSFile(str(self._path)) as file:
            stream = pa.input_stream(file, "gzip" if self._path.suffix.lower() == ".gz" else None)
            try:
                yield pa.transcoding_input_stream(stream, self._encoding, "utf-8"), file
            except UnicodeError:
                raise self.undecodable() from None
            except OSError as error:
                raise OSError(f"{self._path} cannot be read: {error}") from None

    def undecodable(self) -> ValueError:
        return ValueError(
            f"{self._path} is not {self._encoding} text; name its encoding, such as "
            "--encoding cp1252 or --encoding utf-16"
        )
