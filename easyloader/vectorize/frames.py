"""Subscripts of DataFrames and Series.

A selection is followed as row positions and column numbers, and nothing is read until it is used
as numbers or as a single cell. Values then come from the frame's own blocks, so that edits show.
"""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from easyloader.columns.base import Array
from easyloader.order.grid import Ints
from easyloader.vectorize.conversions import cast, numbers_of, within
from easyloader.vectorize.declined import Declined, UnlikeExample
from easyloader.vectorize.lists import from_objects, objects_of
from easyloader.vectorize.positions import integers, rows_at
from easyloader.vectorize.steps import Step
from easyloader.vectorize.trace import Call, Trace
from easyloader.vectorize.values import Memory, Numbers, PerRow, as_numpy, is_numeric, method_of

FRAMES = (pd.DataFrame, pd.Series)
_BY_POSITION, _BY_LABEL = ("iloc", "iat"), ("loc", "at")
_BLOCKS, _VALUES = attrgetter("_mgr.blocks"), attrgetter("values")
_INDEX, _COLUMNS = attrgetter("index"), attrgetter("columns")


class _Storage:
    """The arrays that hold a frame's columns. All that is private in pandas is touched here."""

    def __init__(self, trace: Trace, frame: Any) -> None:
        self.index = trace.watch.same(_INDEX, frame)
        is_table = frame.ndim == 2
        labels = trace.watch.same(_COLUMNS, frame) if is_table else None
        if isinstance(self.index, pd.MultiIndex) or isinstance(labels, pd.MultiIndex):
            raise Declined("it reads a frame that has a MultiIndex")
        self._blocks = trace.watch.same(_BLOCKS, frame)
        #: For each column, the number of the block that holds it, and its place in that block.
        self.homes = frame._mgr.blknos.copy() if is_table else np.zeros(1, int)
        self.places = frame._mgr.blklocs.copy() if is_table else np.zeros(1, int)

    def values(self, trace: Trace, home: int) -> Any:
        """A block's array, of shape (columns, rows), or one column's extension array."""
        values = trace.watch.same(_VALUES, self._blocks[home])
        if isinstance(values, np.ndarray):
            return np.atleast_2d(values)
        if values.ndim > 1 or type(values).__module__.partition(".")[0] != "pandas":
            raise Declined(f"it reads a column of type {values.dtype}")
        return values


@dataclass(eq=False)
class Cells(PerRow):
    """Some of a frame's cells, held as a frame, a Series, an array or a list."""

    storage: _Storage
    #: The columns' numbers: with no axes for a single column, otherwise with one.
    columns: Array
    #: The rows' positions, or None while it still has all of them.
    rows: Step | None = None
    #: The numeric types that the values have been given so far, in turn.
    types: tuple[np.dtype[Any], ...] = ()
    #: The attribute, such as ``iloc``, through which it is about to be subscripted.
    indexer: str | None = None

    def derived(self, example: Any, **changes: Any) -> "Cells":
        """The cells after an operation whose result in the example's row is ``example``."""
        types = self.types
        dtype = getattr(example, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.kind != "O":
            if dtype.kind not in "biuf":
                raise Declined(f"it reads cells as {dtype}")
            types += (dtype,)
        elif dtype is not None and self.rows is not None and not isinstance(dtype, np.dtype):
            raise Declined(f"it reads several cells as {dtype}")
        return replace(self, example=example, types=types, indexer=None, **changes)

    def numbers(self, trace: Trace, dtype: np.dtype[Any] | None = None) -> Numbers:
        if self.rows is None:
            raise Declined("it uses a whole column or frame for each row")
        types = self.types if dtype is None else (*self.types, dtype)
        if not types:
            raise Declined("it uses cells of several types as one array", "Give it a dtype.")
        value = _read(trace, self, self.rows, types[0])
        for later in types[1:]:
            value = cast(trace, value, later)
        is_array = type(self.example) is np.ndarray and self.example.dtype == value.dtype
        example = self.example if is_array else value.example
        return Numbers(example, value.step, Memory(is_shared=True))


def cells_of(trace: Trace, frame: Any) -> Cells:
    storage = _Storage(trace, frame)
    columns = np.arange(frame.shape[1]) if frame.ndim == 2 else np.array(0)
    return Cells(frame, storage, columns)


def attribute_of_cells(trace: Trace, cells: Cells, name: str) -> Any:
    example = cells.example
    is_pandas = type(example) in FRAMES
    if is_pandas and name in _BY_POSITION + _BY_LABEL:
        return replace(cells, indexer=name)
    if is_pandas and name == "values":
        return convert_cells(Call(trace, _VALUES, (cells,), {}))
    if name in ("shape", "ndim") or (name == "columns" and type(example) is pd.DataFrame):
        return getattr(example, name)
    if name == "index" and is_pandas and (cells.rows is None or _is_row(cells)):
        return example.index
    if hasattr(type(example), name):
        return method_of(cells, name)
    getattr(example, name)  # It raises if there is no such column.
    if name in vars(example) or not (type(example) is pd.DataFrame or _is_row(cells)):
        raise Declined(f"it uses the attribute {name} of a frame, which is not a column")
    return read_cells(trace, cells, name)


def _is_row(cells: Cells) -> bool:
    """Whether its only axis runs along the columns."""
    return cells.rows is not None and cells.columns.ndim == 1 and _axes(cells.example) == 1


def _axes(example: Any) -> int:
    return 1 if type(example) is list else example.ndim


def convert_cells(call: Call) -> Any:
    """The same cells in another container, or as another type."""
    call.require_plain_options()
    cells = call.args[0]
    if call.kwargs.keys() - {"dtype", "copy", "deep"} or len(call.args) > 2:
        raise Declined("it converts a frame with an option other than the type")
    if any(type(option) is dict for option in (*call.args, *call.kwargs.values())):
        raise Declined("it converts each column to a type of its own")
    example = call.example()
    if type(example) is pd.DataFrame and not example.dtypes.equals(cells.example.dtypes):
        raise Declined("it converts a frame before taking its values", "Take .values first.")
    if type(example) not in (*FRAMES, np.ndarray, list):
        raise Declined("it reads a column that NumPy cannot hold")
    if type(example) is list and not _is_row(cells):
        raise Declined("it makes a list of several rows")
    if call.function is pd.Series.astype and example.dtype.kind not in "biuf":
        raise Declined("it converts cells to something other than numbers")
    result = cells.derived(example)
    if type(example) is not np.ndarray or not is_numeric(example):
        return result
    if cells.rows is not None:
        return result.numbers(call.trace)
    homes = np.unique(cells.storage.homes[cells.columns]).tolist()
    values = cells.storage.values(call.trace, homes[0])
    is_view = isinstance(values, np.ndarray) and np.may_share_memory(values, example)
    return example if is_view else result


def drop(call: Call) -> Cells:
    """The cells without some columns."""
    call.require_plain_options()
    cells = call.args[0]
    is_table = type(cells.example) is pd.DataFrame
    drops_columns = "columns" in call.kwargs or call.kwargs.get("axis") in (1, "columns")
    has_options = call.kwargs.keys() - {"labels", "columns", "axis"}
    if has_options or not (drops_columns if is_table else _is_row(cells)):
        raise Declined("it drops rows, or drops in place")
    example = call.example()
    labels, kept = (one.columns if is_table else one.index for one in (cells.example, example))
    return cells.derived(example, columns=cells.columns[labels.isin(kept)])


def as_dict(trace: Trace, cells: Cells) -> dict[Any, Any]:
    if not _is_row(cells) or not cells.example.index.is_unique:
        raise Declined("it makes a dict of something other than one row")
    examples = cells.example.to_dict()
    return trace.own(dict(zip(examples, _each_cell(trace, cells, examples.values()), strict=True)))


def items_of_cells(trace: Trace, cells: Cells) -> list[Any]:
    if not _is_row(cells):
        raise Declined("it goes through the rows of a frame")
    return _each_cell(trace, cells, trace.members(tuple(cells.example)))


def _each_cell(trace: Trace, cells: Cells, examples: Any) -> list[Any]:
    pairs = zip(examples, cells.columns, strict=True)
    return [_cell(trace, replace(cells, example=one, columns=np.array(at))) for one, at in pairs]


def read_cells(trace: Trace, cells: Cells, key: Any) -> Any:
    """A subscript, which may be made through ``iloc`` or its like."""
    holder, indexer = cells.example, cells.indexer
    known = trace.examples(key)
    example = (holder if indexer is None else getattr(holder, indexer))[known]
    is_table = type(holder) is pd.DataFrame
    rows, columns = cells.rows, cells.columns
    if _is_row(cells) or (is_table and indexer is None and not isinstance(key, slice)):
        columns = _chosen_columns(trace, cells, key)
    else:
        row_key, *others = key if type(key) is tuple else (key,)
        if rows is None and trace.varies(row_key):
            rows = _chosen_rows(trace, cells, row_key)
        elif not isinstance(row_key, slice) or trace.examples(row_key) != slice(None):
            raise Declined("it selects a frame's rows by something other than the index")
        if others:
            (column_key,) = others
            columns = _chosen_columns(trace, cells, column_key)
    if rows is None or type(example) in FRAMES or columns.ndim or isinstance(key, slice):
        chosen = replace(cells, rows=rows).derived(example, columns=columns)
        is_array = rows is not None and type(example) is np.ndarray and is_numeric(example)
        return chosen.numbers(trace) if is_array else chosen
    return _cell(trace, replace(cells, example=example, rows=rows, columns=columns))


def _chosen_columns(trace: Trace, cells: Cells, key: Any) -> Array:
    """The numbers of the columns that a key selects, found by applying it to a Series of them."""
    holder = cells.example
    if trace.varies(key):
        raise Declined("it chooses a column by the row")
    known = trace.examples(key)
    if type(holder) not in FRAMES:
        return np.asarray(cells.columns[known])
    labels = holder.columns if holder.ndim == 2 else holder.index
    numbers = pd.Series(cells.columns, labels)
    if holder.ndim == 2 and cells.indexer is None:
        if np.ndim(known) and np.asarray(known).dtype == bool:
            raise Declined("it selects a frame's rows by a mask")
        return np.asarray(numbers.loc[known])
    return np.asarray((getattr(numbers, cells.indexer) if cells.indexer else numbers)[known])


def _chosen_rows(trace: Trace, cells: Cells, key: Any) -> Step:
    index, is_slice = cells.storage.index, isinstance(key, slice)
    if not is_slice and np.ndim(trace.examples(key)):
        raise Declined("it selects several of a frame's rows by a list")
    if cells.indexer in _BY_POSITION or type(cells.example) is np.ndarray:
        return rows_at(trace, key, len(index))
    if is_slice and cells.indexer is None and index.dtype.kind in "iuO":
        return rows_at(trace, key, len(index))
    if is_slice or not index.is_unique:
        raise Declined(
            "it selects rows by a range of labels, or by labels that repeat", "Use iloc."
        )
    if index.dtype.kind != "i":
        labels = objects_of(trace, key)
    elif isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index))):
        return within(trace, integers(trace, key).step, 0, len(index) - 1)
    else:
        labels = integers(trace, key).step

    def located(block: Any) -> Ints:
        found = index.get_indexer(block)
        if found.min() < 0:
            raise UnlikeExample
        return found

    return trace.step(located, labels)


def _cell(trace: Trace, cell: Cells) -> PerRow:
    example = cell.example
    values = cell.storage.values(trace, cell.storage.homes[int(cell.columns)])
    if cell.types or (isinstance(values, np.ndarray) and is_numeric(values)):
        return Numbers(example, cell.numbers(trace, as_numpy(example).dtype).step)
    value = _objects_in(trace, cell, int(cell.columns))
    if type(value.example) is type(example):
        return value
    return Numbers(example, cast(trace, value.numbers(trace), as_numpy(example).dtype).step)


def _objects_in(trace: Trace, cells: Cells, column: int) -> PerRow:
    """One cell for each row, from a column that does not hold NumPy's numbers."""
    storage, rows = cells.storage, cells.rows
    values = storage.values(trace, storage.homes[column])
    if isinstance(values, np.ndarray):
        values = values[storage.places[column]]
    if rows is None or (place := trace.in_example(rows)).ndim:
        raise Declined("it reads several rows of a column that does not hold plain numbers")
    step = Step(lambda block: [values[row] for row in block.tolist()], (rows,), is_live=True)
    return from_objects(trace, values[int(place)], step)


def _read(trace: Trace, cells: Cells, rows: Step, dtype: np.dtype[Any]) -> Numbers:
    """The cells as one type, with one gather for each block that holds some of them."""
    storage, columns = cells.storage, np.atleast_1d(cells.columns)
    homes, shape = storage.homes[columns], trace.in_example(rows).shape
    steps, targets = [], []
    for home in np.unique(homes).tolist():
        values, own = storage.values(trace, home), np.flatnonzero(homes == home)
        if isinstance(values, np.ndarray) and is_numeric(values):
            example = np.zeros((*shape, len(own)), values.dtype)
            part = Numbers(example, _gathered(values.T, storage.places[columns[own]], rows))
        else:
            objects = [_objects_in(trace, cells, column) for column in columns[own].tolist()]
            part = numbers_of(trace, trace.own(objects), dtype)
        steps.append(cast(trace, part, dtype).step)
        targets.append(own)

    def assembled(*blocks: Array) -> Array:
        matrix = np.empty((len(blocks[0]), *shape, len(columns)), dtype)
        for target, block in zip(targets, blocks, strict=True):
            matrix[..., target] = block
        return matrix

    step = steps[0] if len(steps) == 1 else Step(assembled, tuple(steps))
    if not cells.columns.ndim:
        step = Step(lambda block: block[..., 0], (step,))
    return Numbers(np.zeros((*shape, *cells.columns.shape), dtype), step)


def _gathered(matrix: Array, places: Ints, rows: Step) -> Step:
    first, count = int(places[0]), len(places)
    if np.array_equal(places, np.arange(first, first + count)):
        run = matrix[:, first : first + count]
        return Step(run.__getitem__, (rows,), is_live=True)
    return Step(lambda block: matrix[block[..., None], places], (rows,), is_live=True)
