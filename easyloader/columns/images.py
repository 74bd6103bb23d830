"""Rows that are image files, as pixels."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from easyloader.columns.base import Access, Array, Column, Kind, Spec, box_at, in_steps
from easyloader.errors import DataFileError, require
from easyloader.order.grid import Ints, equal_runs
from easyloader.threads import run_all

#: About how much larger a photograph is decoded than as a JPEG.
_EXPANSION = 10


def file_bytes(item: Any) -> bytes:
    """A row that holds a file, as bytes, whichever way its source keeps them."""
    if isinstance(item, str):  # HDF5's strings are decoded, in a way that loses nothing.
        return item.encode("utf-8", "surrogateescape")
    return item if isinstance(item, bytes) else bytes(item.tobytes())


class Images(Column):
    """JPEG or PNG files as (height, width, 3) uint8: of one ``size``, or else ragged.

    An error names the image by its row in ``ids``, or without those by its row number.
    """

    def __init__(
        self,
        files: Column,
        size: tuple[int, int] | None,
        fit: str = "crop",
        ids: Column | None = None,
    ) -> None:
        uint8, row_bytes = np.dtype(np.uint8), None if size else _EXPANSION * files.row_bytes
        spec = (
            Spec.plain(uint8, (*size, 3)) if size else Spec(Kind.RAGGED, uint8, (), (None, None, 3))
        )
        super().__init__(len(files), spec, name=files.name, row_bytes=row_bytes, parts=(files,))
        self.size, self.fit, self._ids = size, fit, ids

    @property
    def access(self) -> Access:
        return max(self.parts[0].access, Access.READ)

    def is_divisible(self, count: int) -> bool:
        return False  # A read shares its images among threads itself.

    def read(self, rows: Ints, out: Array) -> None:
        def decode(place: int, file: bytes) -> None:
            out[place] = _pixels().decode(file, self.size, self.fit)

        self._for_each(rows, decode)

    def read_boxes(self, rows: Ints, corners: Ints, out: Array) -> None:
        by_row = np.argsort(rows, kind="stable")
        needed, places = zip(*equal_runs(rows[by_row]), strict=True)

        def cut(number: int, file: bytes) -> None:
            image = _pixels().decode(file, self.size, self.fit)
            for place in by_row[places[number]].tolist():
                out[place] = image[box_at(corners[place].tolist(), out.shape[1:])]

        self._for_each(np.array(needed), cut)

    def shapes(self, rows: Ints) -> Ints:
        if self.size:
            return super().shapes(rows)
        shapes = np.empty((len(rows), 3), np.int64)

        def measure(first: int, place: int, file: bytes) -> None:
            shapes[first + place] = _pixels().shape_of(file)

        for step in in_steps(len(rows), self.parts[0].row_bytes):
            self._for_each(rows[step], partial(measure, step.start))
        return shapes

    def _for_each(self, rows: Ints, work: Callable[[int, bytes], None]) -> None:
        """Call a function, on all threads, with the place and the file of each of some rows."""

        def task(place: int, item: Any) -> None:
            try:
                work(place, file_bytes(item))
            except ValueError as error:
                raise self._unreadable(rows[place : place + 1], error) from None

        _pixels()  # Import it here, before several threads try to at once.
        run_all([partial(task, *pair) for pair in enumerate(self.parts[0].take(rows))])

    def _unreadable(self, row: Ints, cause: ValueError) -> DataFileError:
        which = f"in row {row[0]}"
        if self._ids is not None:
            which = f"with the ID {self._ids.take(row).tolist()[0]!r}"
        return DataFileError(f"the image {which} in {self.name} cannot be decoded: {cause}")


@cache
def _pixels() -> Any:
    """The module that decodes, which is imported late since Pillow is optional."""
    return require("easyloader.pixels", "pillow", "decoding images")
