"""Subscripts of h5py's groups and datasets, which are read through the library's own engine."""

import math
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from easyloader.columns.base import Array, Column
from easyloader.order.grid import Ints
from easyloader.storage.grains import cache_room
from easyloader.storage.hdf5.members import Members, members_column
from easyloader.storage.local import Stamp
from easyloader.vectorize.arrays import entries_of, rest_of
from easyloader.vectorize.declined import MAKE_ROWS_ALIKE, Declined
from easyloader.vectorize.files import is_fixed
from easyloader.vectorize.lists import each, from_objects, objects_of
from easyloader.vectorize.positions import rows_at
from easyloader.vectorize.rearrangements import moved
from easyloader.vectorize.steps import Step
from easyloader.vectorize.trace import Call, Trace, run_ahead
from easyloader.vectorize.values import Numbers, PerRow, is_array, is_numeric, method_of

GROUPS = (h5py.File, h5py.Group)
NODES = (*GROUPS, h5py.Dataset)
#: The engine reads whole rows. For a small part of a row this large, h5py is quicker.
_LARGE_ROW_BYTES, _SMALL_PART = 1 << 16, 1 / 4
_MOST_MEMBERS = 1 << 20
_IS_OPEN, _SHAPE = operator.attrgetter("id.valid"), operator.attrgetter("shape")


@dataclass(eq=False)
class Member(PerRow):
    """A group or dataset whose path depends on the row."""

    root: h5py.Group
    path: PerRow

    def numbers(self, trace: Trace, dtype: np.dtype[Any] | None = None) -> Numbers:
        return read_member(trace, self, ()).numbers(trace)


def _member(trace: Trace, example: Any, root: h5py.Group, path: PerRow) -> Member:
    member = Member(example, root, path)
    trace.unread.add(member)
    return member


def open_file(call: Call) -> h5py.File:
    trace = call.trace
    mode = call.args[1] if len(call.args) > 1 else call.kwargs.get("mode", "r")
    if mode != "r" or call.kwargs.get("driver"):
        raise Declined("it opens a file for writing, or with a driver", 'Open it with mode "r".')
    file = call.example()
    trace.files.opened.append(file)
    if is_fixed(file):
        trace.watch.equal(Stamp.of, os.path.abspath(file.filename))
    return file


def _watch(trace: Trace, node: Any) -> None:
    if not trace.files.has_opened(node):
        trace.watch.same(_IS_OPEN, node)
        if type(node) is h5py.Dataset and not is_fixed(node.file):
            trace.watch.equal(_SHAPE, node)


def attribute_of_node(trace: Trace, node: Any, name: str) -> Any:
    _watch(trace, node)
    if name in ("shape", "dtype", "ndim", "size", "name", "filename"):
        return getattr(node, name)
    if name == "attrs" and is_fixed(node.file):
        return trace.own(dict(node.attrs))
    return method_of(node, name)


def ask_node(trace: Trace, function: Callable[..., Any], node: Any, *arguments: Any) -> Any:
    """A question such as ``len`` or ``in``, whose answer cannot change in a read-only file."""
    _watch(trace, node)
    if function is not bool and type(node) in GROUPS and not is_fixed(node.file):
        raise Declined("it looks through a file that may change", 'Open it with mode "r".')
    return function(node, *trace.examples(arguments))


def read_node(trace: Trace, node: Any, key: Any) -> Any:
    _watch(trace, node)
    known = trace.examples(key)
    if type(node) is h5py.Dataset:
        return _read_rows(trace, node, key) if trace.varies(key) else _loaded(trace, node, known)
    if isinstance(key, PerRow):
        return _member(trace, node[known], node, key)
    found = node[known]
    if not is_fixed(node.file):  # The name may be given to something else.
        trace.watch.equal(operator.getitem, node, known)
    return found


def _loaded(trace: Trace, dataset: h5py.Dataset, key: Any) -> Any:
    """The same part of a dataset for every row, which may be all of it."""
    if not is_fixed(dataset.file) or any(map(is_array, trace.leaves(key))):
        raise Declined("it reads a constant from a file that may change, or by a list")
    if dataset.nbytes > trace.files.budget:
        raise Declined("it loads a dataset that is larger than the memory budget")
    values = trace.files.kept(dataset.file, (dataset.name, repr(key)), lambda: dataset[key])
    return trace.own(values)


def _read_rows(trace: Trace, dataset: h5py.Dataset, key: Any) -> PerRow:
    first, *rest = entries = entries_of(trace, key)
    if trace.varies(tuple(rest)) or not isinstance(first, Numbers | slice):
        raise Declined("it indexes an HDF5 dataset by the row along another axis than the first")
    if isinstance(first, Numbers) and first.shape:
        raise Declined("it selects several rows of an HDF5 dataset by a list")
    file, name, files = dataset.file, dataset.name, trace.files
    example = dataset[trace.examples(key)]
    _require_worthwhile(example, dataset.dtype, dataset.shape[1:], trace.examples(tuple(rest)))
    rows = rows_at(trace, first, len(dataset))

    def column() -> Column:
        return files.kept(file, name, lambda: files.source(file).stored(name))

    step = _stored(column, rows, dataset)
    if not is_numeric(example):
        return _text(trace, example, step, dataset.ndim == 1)
    if not rest:
        return Numbers(example, step)
    whole = Numbers(np.zeros(trace.in_example(rows).shape + dataset.shape[1:], dataset.dtype), step)
    return rest_of(trace, whole, entries, example)


def read_member(trace: Trace, member: Member, key: Any) -> PerRow:
    trace.unread.discard(member)
    node, known = member.example, trace.examples(key)
    if type(node) in GROUPS:
        path = each(Call(trace, _joined, (member.path, key), {}))
        return _member(trace, node[known], member.root, path)
    paths = objects_of(trace, member.path)
    if trace.varies(key):
        trace.settle(paths)
        return read_node(trace, node, key)
    example = node[known]
    _require_worthwhile(
        example, node.dtype, node.shape, known if type(known) is tuple else (known,)
    )
    column, row_of = _members(trace, member.root, paths)
    step = _stored(column, trace.step(row_of, paths), node)
    if not is_numeric(example):
        return _text(trace, example, step, not node.ndim)
    return moved(Numbers(np.zeros(node.shape, node.dtype), step), example, lambda at: at[known])


def _joined(path: Any, name: str) -> str:
    if name.startswith("/"):
        return name
    return f"{path.decode() if isinstance(path, bytes) else path}/{name}"


def _members(
    trace: Trace, root: h5py.Group, paths: Step
) -> tuple[Callable[[], Column], Callable[[list[Any]], Ints]]:
    """Two functions, for a method that reads a dataset of its own for each row.

    The first builds a column of all those datasets. The second maps paths to rows of that column.
    """
    if len(trace.rows) > _MOST_MEMBERS or not is_fixed(root.file):
        raise Declined(
            "it reads a dataset for each row from a file that is too large or may change"
        )
    # The steps are held by the trace, so the functions below must not refer back to it.
    file, files, all_rows = root.file, trace.files, trace.rows
    rows: dict[str | bytes, int] = {}

    def scan(full_paths: list[str]) -> Column:
        members = Members(files.source(file).files[0], "*", full_paths, full_paths)
        if len(members.forms) > 1 or len(members.paths) < len(full_paths):
            raise Declined("the rows' datasets differ in type or shape", MAKE_ROWS_ALIKE)
        return members_column(f"the members of {root.name}", [members], cache_room(files.budget))

    def column() -> Column:
        names = tuple(dict.fromkeys(run_ahead(paths, all_rows)))
        rows.update(zip(names, range(len(names)), strict=True))
        prefix = root.name.rstrip("/")
        texts = (name.decode() if isinstance(name, bytes) else name for name in names)
        return files.kept(file, (prefix, names), lambda: scan([_joined(prefix, x) for x in texts]))

    return column, lambda block: np.array([rows[path] for path in block])


def _require_worthwhile(
    example: Any, dtype: np.dtype[Any], row_shape: tuple[int, ...], key: tuple[Any, ...]
) -> None:
    if dtype.names or dtype.shape or not (dtype.kind in "biuf" or h5py.check_string_dtype(dtype)):
        raise Declined(f"it reads HDF5 values of type {dtype}", "H5Dataset reads these.")
    if not all(entry is ... or type(entry) in (int, slice) for entry in key):
        raise Declined("it selects within a row of an HDF5 dataset by a list")
    size = math.prod(row_shape)
    if size * dtype.itemsize > _LARGE_ROW_BYTES and np.size(example) < size * _SMALL_PART:
        raise Declined("it reads a small part of a large row, which h5py does as quickly")


def _text(trace: Trace, example: Any, step: Step, is_single: bool) -> PerRow:
    if not is_single or isinstance(example, np.ndarray):
        raise Declined("it reads several strings for each row")
    return from_objects(trace, example, Step(list, (step,)))


def _stored(make: Callable[[], Column], rows: Step, dataset: h5py.Dataset) -> Step:
    """A step that reads rows of a file.

    ``make`` indexes the file's chunks, which is slow, so it is called only once the whole method
    has been accepted.
    """
    column, dtype = _Once(make), dataset.dtype
    is_live = not is_fixed(dataset.file)

    def read(block: Ints, out: Array | None = None) -> Array:
        source = column()
        if out is not None and block.ndim == 1 and out.dtype == dtype:
            source.read(block, out)
            return out
        values = source.take(block.ravel()).reshape(*block.shape, *source.spec.shape)
        if out is None:
            return values
        out[...] = values
        return out

    return Step(read, (rows,), fills=True, is_live=is_live, stored=column)


class _Once:
    """Calls a function once, and then lets go of it and of the open files that it refers to."""

    def __init__(self, make: Callable[[], Column]) -> None:
        self._made: Callable[[], Column] | Column = make

    def __call__(self) -> Column:
        if callable(self._made):
            self._made = self._made()
        return self._made
