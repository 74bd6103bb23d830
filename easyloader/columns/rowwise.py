"""The base of columns that keep the row numbers of their parts."""

from easyloader.columns.base import Column
from easyloader.order.grid import Ints


class Rowwise(Column):
    """A column whose row ``i`` is made from row ``i`` of each part, so it passes hints on as is."""

    def advise(self, starts: Ints, stops: Ints) -> None:
        for part in self.parts:
            part.advise(starts, stops)
