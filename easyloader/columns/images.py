"""Rows that are image files, as pixels."""

from functools import partial

import numpy as np

from easyloader.columns.base import Access, Array, Column, Kind, Spec
from easyloader.order.grid import Ints
from easyloader.threads import run_all

#: About how much larger a photograph is decoded than as a JPEG.
_EXPANSION = 10


class Images(Column):
    """JPEG or PNG files as (height, width, 3) uint8: of one ``size``, or else ragged."""

    access = Access.READ

    def __init__(self, files: Column, size: tuple[int, int] | None, fit: str = "crop") -> None:
        uint8, row_bytes = np.dtype(np.uint8), None if size else _EXPANSION * files.row_bytes
        spec = (
            Spec.plain(uint8, (*size, 3)) if size else Spec(Kind.RAGGED, uint8, (), (None, None, 3))
        )
        super().__init__(len(files), spec, name=files.name, row_bytes=row_bytes, parts=(files,))
        self.size, self.fit = size, fit

    def read(self, rows: Ints, out: Array) -> None:
        from easyloader import pixels  # Here, since it needs Pillow.

        def decode(place: int, file: Array) -> None:
            out[place] = pixels.decode(file, self.size, self.fit)

        run_all([partial(decode, *pair) for pair in enumerate(self.parts[0].take(rows))])
