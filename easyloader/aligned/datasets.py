"""Datasets over an aligned file: along an axis, by the cell, or by windows."""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np

from easyloader.aligned.objects import Objects
from easyloader.columns.arrays import ArrayColumn, Counting
from easyloader.columns.axes import AlongAxis, Cells, Coordinate
from easyloader.columns.base import Array, Column, whole
from easyloader.columns.composed import Lookup
from easyloader.columns.converted import Converted, each_item
from easyloader.columns.spans import Spans, Windows
from easyloader.dataset.base import Contents, DatasetOptions, EasyDataset, budget_in
from easyloader.dataset.indexing import positions_of, subset_positions
from easyloader.dataset.resources import closed_on_failure
from easyloader.errors import listing, whole_number
from easyloader.order.grid import Ints
from easyloader.order.orders import Listed, Order
from easyloader.order.splits import Coverage
from easyloader.signatures import forwards_to

Processor = Callable[[Any, dict[str, Any]], Any]


def _along(objects: Objects, axis: Any) -> dict[str, Column]:
    """Columns with a row for each position along one axis of the central object."""
    header = objects.header("central")
    whole_number("sampling", axis, minimum=0)
    if header.mode == "coo":
        raise ValueError('a "coo" central object has no rows; it needs sampling="coo"')
    if axis >= (len(header.shape) if header.mode == "N-D" else 1):
        raise ValueError(
            f'a central object in mode "{header.mode}" with shape {header.shape} cannot be '
            f"sampled along axis {axis}"
        )
    central = objects.rows("central")
    aligned = {key: objects.rows(key) for key in objects.keys(axis)}
    return {"central": AlongAxis(central, axis) if axis else central, **aligned}


def _by_cell(objects: Objects) -> dict[str, Column]:
    """Columns with a row for each cell of the central object."""
    header = objects.header("central")
    if header.mode not in ("N-D", "coo"):
        raise ValueError(
            f'sampling="coo" needs a central object in mode "N-D" or "coo", not "{header.mode}"'
        )
    central = objects.rows("central")
    if header.mode == "coo":
        coordinates = objects.coordinates("central")
    else:
        central = Cells(central)
        coordinates = [Coordinate(header.shape, axis) for axis in range(len(header.shape))]
    return {"central": central} | {
        key: Lookup(objects.rows(key), coordinate)
        for axis, coordinate in enumerate(coordinates)
        for key in objects.keys(axis)
    }


def _process(processor: Processor, objects: Objects, sample: dict[str, Any]) -> Any:
    return processor(objects.file, sample)


def _matching(column: Column, key: str, pattern: str) -> Array:
    """A mask of the rows whose label starts with a match of the pattern."""
    if column.spec.shape or column.spec.nests:
        raise ValueError(f"a subset needs one label for each row, but {key!r} is {column.spec}")
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    labels = whole(column).tolist()
    texts = {
        one: one.decode(errors="replace") if isinstance(one, bytes) else str(one)
        for one in set(labels)
    }
    matched = {label for label, text in texts.items() if regex.match(text)}
    partly = sorted(texts[label] for label in matched if not regex.fullmatch(texts[label]))
    if 0 < len(partly) < len(matched):
        grouped = f"(?:{pattern})" if "|" in pattern else pattern
        raise ValueError(
            f"{pattern!r} matches some labels of {key!r} whole and {listing(partly)} by prefix "
            f"only; write {grouped}$ for the first kind, or {grouped}.* for both"
        )
    if labels and not matched:
        warnings.warn(
            f"{pattern!r} matches none of {listing(sorted(texts.values()))}", stacklevel=4
        )
    return np.fromiter(map(matched.__contains__, labels), bool, len(labels))


class _Aligned(EasyDataset):
    """What both datasets share."""

    _objects: Objects
    #: One row for each position along the sampled axis, or for each cell.
    _columns: dict[str, Column]

    @property
    def sample_processor(self) -> Processor | None:
        """Called as ``sample_processor(file, sample)`` on each sample. It can be replaced."""
        return self._processor

    @sample_processor.setter
    def sample_processor(self, processor: Processor | None) -> None:
        self._processor = processor
        process = None if processor is None else partial(_process, processor, self._objects)
        self._table = replace(self._table, process=process)

    @property
    def f(self) -> Any:
        """The open :class:`File`, or its ``to_dict()`` if it is in memory."""
        return self._objects.file

    def _named(self, name: Any) -> Column:
        self._objects.header(name)
        key = name.strip("/")
        column = self._columns[key] if key in self._columns else self._objects.rows(key)
        length = len(self._columns["central"])
        if len(column) != length:
            raise ValueError(f"{name!r} has {len(column)} rows, but {length} are sampled")
        return column


class Dataset(_Aligned):
    """Each sample is a dict: the central object's slice, and what is aligned to it.

    Args:
        file: A path, a :class:`File`, or the result of its ``to_dict()``.
        sampling: The axis to sample along, or ``"coo"`` for one cell at a time (of a ``"coo"``
            central object, one stored cell) with what is aligned to each of its axes.
        subset: Positions, a mask, or ``(key, regex)``, matched from the start of each label.
        sample_processor: Called as ``sample_processor(file, sample)`` to reshape each sample.
        in_memory: Read the whole file first.
        options: As for :class:`~easyloader.EasyDataset`.
    """

    @forwards_to(EasyDataset.__init__)
    def __init__(
        self,
        file: Any,
        sampling: int | Literal["coo"] = 0,
        subset: Any = None,
        sample_processor: Processor | None = None,
        in_memory: bool = False,
        **options: Unpack[DatasetOptions],
    ) -> None:
        self.sampling = sampling
        self._objects = objects = Objects(file, in_memory, budget_in(options))
        with closed_on_failure(objects):
            self._columns = _by_cell(objects) if sampling == "coo" else _along(objects, sampling)
            ids = Counting(range(len(self._columns["central"])))
            rows = self._subset(subset, len(ids))
            super().__init__(Contents(self._columns, ids, rows, files=objects), **options)
            self.sample_processor = sample_processor

    def _subset(self, subset: Any, length: int) -> Order | None:
        if subset is None:
            return None
        if isinstance(subset, tuple | list) and len(subset) == 2 and isinstance(subset[0], str):
            subset = _matching(self._named(subset[0]), *subset)
        return Listed(subset_positions(subset, length))

    @property
    def indices(self) -> Array:
        """Each sample's position along the sampled axis, or its cell's number. It can be set."""
        return self.index

    @indices.setter
    def indices(self, positions: Any) -> None:
        self._all = Listed(positions_of(positions, len(self._table.ids)).ravel())
        self._reorder(self._all)


def _move_first_axis(to: int, skipped: int, array: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(array, skipped, to + skipped))


def _on_original_axis(windows: Column, axis: int) -> Column:
    """Windows of the central object, with their rows back on the axis that they were cut from."""
    spec = windows.spec
    sizes: list[Any] = list(spec.item_shape if spec.nests else spec.shape)
    sizes.insert(axis, sizes.pop(0))
    if spec.nests:
        move = partial(each_item, partial(_move_first_axis, axis, 0))
        return Converted(windows, move, replace(spec, item_shape=tuple(sizes)))
    return Converted(windows, partial(_move_first_axis, axis, 1), replace(spec, shape=tuple(sizes)))


def _bounds(length: int, size: int, overlap: int, given: Any) -> Ints:
    """Each window's start and stop: those that were given, or else evenly spaced ones."""
    if given is None:
        size = whole_number("window_size", size)
        overlap = whole_number("overlap", overlap, minimum=0)
        if overlap >= size:
            raise ValueError(f"overlap must be below window_size {size}, not {overlap}")
        return np.arange(0, length - size + 1, size - overlap)[:, None] + np.array([0, size])
    bounds = np.asarray(given)
    if bounds.ndim != 2 or bounds.shape[1] != 2 or (bounds.size and bounds.dtype.kind not in "iu"):
        raise ValueError(
            f"window_indices must be rows of two integers, not {bounds.dtype} {bounds.shape}"
        )
    starts, stops = bounds.T
    unusable = (starts < 0) | (starts >= stops) | (stops > length)
    if unusable.any():
        raise ValueError(
            f"the window {bounds[unusable][0].tolist()} is empty or outside {length} rows"
        )
    return bounds.astype(np.int64)


class SliceDataset(_Aligned):
    """Each sample is a window along one axis. Its ID is its first row's position.

    Args:
        file: A path, a :class:`File`, or the result of its ``to_dict()``.
        sampling: The axis to cut windows from.
        sample_processor: Called as ``sample_processor(file, sample)`` to reshape each sample.
        window_size: The rows in a window. An incomplete last one is dropped.
        overlap: The rows that a window shares with the next.
        window_indices: Rows of ``(start, stop)``, in place of the two above. Windows of unequal
            lengths are ragged rows.
        in_memory: Read the whole file first.
        options: As for :class:`~easyloader.EasyDataset`.
    """

    @forwards_to(EasyDataset.__init__)
    def __init__(
        self,
        file: Any,
        sampling: int = 0,
        sample_processor: Processor | None = None,
        window_size: int = 501,
        overlap: int = 0,
        window_indices: Any = None,
        in_memory: bool = False,
        **options: Unpack[DatasetOptions],
    ) -> None:
        self.sampling = sampling
        self._objects = objects = Objects(file, in_memory, budget_in(options))
        with closed_on_failure(objects):
            self._columns = _along(objects, sampling)
            length = len(self._columns["central"])
            self._bounds = _bounds(length, window_size, overlap, window_indices)
            self._starts = ArrayColumn("window_indices", self._bounds[:, 0].copy())
            fields = {key: self._windows(column) for key, column in self._columns.items()}
            if sampling:
                fields["central"] = _on_original_axis(fields["central"], sampling)
            super().__init__(Contents(fields, self._starts, files=objects), **options)
            self.sample_processor = sample_processor

    def _windows(self, column: Column) -> Column:
        starts, stops = self._bounds.T
        sizes = stops - starts
        if len(sizes) and (sizes == sizes[0]).all():
            return Lookup(Windows(column, int(sizes[0])), self._starts)
        return Spans(column, starts, stops)

    def _named(self, name: Any) -> Column:
        return Lookup(self._by_source_row(name), self._starts)

    def _by_source_row(self, name: Any) -> Column:
        return super()._named(name)

    def _spans(self, order: Order) -> Coverage:
        rows, (before, after), (starts, stops) = order.rows(), self._reach, self._bounds.T
        return Coverage(starts[rows - before], stops[rows + after], starts[rows])

    @property
    def indices(self) -> Array:
        """Each sample's ``(start, stop)``."""
        return self._listing("bounds", lambda: self._bounds[self.index])
