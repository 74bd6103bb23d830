"""Subscripts of arrays, memmaps and tensors, and arrays that the method loads from files."""

import os
from collections.abc import Callable
from operator import getitem
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from easyloader.columns.base import Array
from easyloader.columns.gather import gather
from easyloader.order.grid import Ints
from easyloader.storage.local import Stamp
from easyloader.vectorize.conversions import numbers_of
from easyloader.vectorize.declined import Declined, UnlikeExample
from easyloader.vectorize.lists import Objects, from_objects
from easyloader.vectorize.positions import positions, rows_at, window
from easyloader.vectorize.rearrangements import moved
from easyloader.vectorize.steps import Step
from easyloader.vectorize.trace import Call, Trace
from easyloader.vectorize.values import Memory, Numbers, PerRow, as_numpy, is_array, is_numeric


def entries_of(trace: Trace, key: Any) -> tuple[Any, ...]:
    """A subscript's entry for each axis, with a row's own list of integers as numbers."""
    entries = key if type(key) is tuple else (key,)
    return tuple(_entry(trace, one) for one in entries)


def _entry(trace: Trace, entry: Any) -> Any:
    if isinstance(entry, PerRow):
        return entry.numbers(trace)
    if type(entry) is list and trace.varies(entry):
        return numbers_of(trace, entry, np.array(trace.examples(entry)).dtype)
    return entry


def _is_basic(entry: Any) -> bool:
    """Whether it is an entry of NumPy's basic indexing, and so not a list or a mask."""
    if isinstance(entry, Numbers):
        return not entry.shape
    return (
        entry is None
        or entry is ...
        or type(entry) in (int, slice)
        or isinstance(entry, np.integer)
    )


def read_array(trace: Trace, array: Any, key: Any) -> Any:
    """A subscript of an array that is the same for every row."""
    if not trace.varies(key):
        return Call(trace, getitem, (array, key), {}).constant()
    if not trace.owns(array):
        trace.watch.layout(array)
    source, example = as_numpy(array), array[trace.examples(key)]
    first, *rest = entries = entries_of(trace, key)
    if all(map(_is_basic, entries)):
        step = _gathered(trace, array, *_varying_axes_first(trace, source, entries))
    elif isinstance(first, Numbers) and not rest and not isinstance(key, Objects):
        if as_numpy(example).shape != first.shape + source.shape[1:]:
            raise Declined("it indexes an array with a tensor that is taken for a single number")
        step = _gathered(trace, array, source, [positions(trace, first, len(source))])
    elif isinstance(first, Numbers | slice) and _is_basic(first) and not trace.varies(tuple(rest)):
        return rest_of(trace, read_array(trace, array, first), entries, example)
    else:
        raise Declined("it mixes a row's index with lists or masks in one subscript")
    if not is_numeric(source):
        if isinstance(example, np.ndarray) and not (source.dtype.hasobject and source.ndim == 1):
            raise Declined(f"it reads several values of type {source.dtype} for each row")
        return from_objects(trace, example, Step(list, (step,)))
    if not source.dtype.isnative and isinstance(example, np.generic):
        step = Step(lambda block: block.astype(source.dtype.newbyteorder("=")), (step,))
    is_row = isinstance(first, Numbers) and not rest and not first.shape
    return Numbers(example, step, Memory(is_shared=True), (array, first) if is_row else None)


def _varying_axes_first(
    trace: Trace, source: Array, entries: tuple[Any, ...]
) -> tuple[Array, list[Step]]:
    """A view whose first axes are those that the row selects on, and the positions along them."""
    indexed = sum(entry is not None and entry is not ... for entry in entries)
    constant, varying, axis = [], {}, 0
    for entry in entries:
        if trace.varies(entry):
            varying[axis], entry = entry, slice(None)
        constant.append(trace.examples(entry))
        if entry is ...:
            axis += source.ndim - indexed
        elif entry is None or type(entry) is slice:
            axis += 1
    view, steps, leading = source[tuple(constant)], [], []
    for axis, entry in varying.items():
        if type(entry) is slice:
            starts, width, stride = window(trace, entry, view.shape[axis])
            # The window takes the place of its axis, and the choice of window goes last for now.
            view = sliding_window_view(view, width, axis)[..., ::stride].swapaxes(axis, -1)
            leading.append(view.ndim - 1)
            steps.append(starts)
        else:
            leading.append(axis)
            steps.append(positions(trace, entry, view.shape[axis]))
    return np.moveaxis(view, leading, range(len(leading))), steps


def _gathered(trace: Trace, array: Any, view: Array, steps: list[Step]) -> Step:
    read = _reader(view, len(steps))
    if type(array) is torch.Tensor:
        read = _while_in_place(array, read)
    return Step(read, tuple(steps), fills=len(steps) == 1, is_live=not trace.owns(array))


def _reader(view: Array, axes: int) -> Callable[..., Array]:
    if axes > 1:
        return lambda *blocks, out=None: view[blocks]
    if view.flags.c_contiguous and view.flags.aligned:
        return lambda rows, out=None: view.take(rows, 0, out, "clip")

    def read(rows: Ints, out: Array | None = None) -> Array:
        if out is None:
            return view[rows]
        if rows.ndim == 1:
            return gather(view, rows, out)
        out[...] = view[rows]
        return out

    return read


def _while_in_place(tensor: torch.Tensor, read: Callable[..., Array]) -> Callable[..., Array]:
    """Read only while the tensor has not moved.

    Sending a tensor to another process moves it to shared memory, and frees what ``read`` views.
    """
    address = tensor.data_ptr()

    def checked(*blocks: Ints, out: Array | None = None) -> Array:
        if tensor.data_ptr() != address:
            raise UnlikeExample
        return read(*blocks, out=out)

    return checked


def rest_of(trace: Trace, rows: Numbers, entries: tuple[Any, ...], example: Any) -> Numbers:
    """Apply a whole subscript to the rows that its first entry has selected."""
    rest = trace.examples(entries[1:])
    if type(entries[0]) is slice:
        return moved(rows, example, lambda places: places[(slice(None), *rest)])
    return moved(rows, example, lambda places: places[None][(0, *rest)])


def read_numbers(trace: Trace, value: Numbers, key: Any) -> Any:
    """A subscript of a row's own array."""
    known = trace.examples(key)
    example = value.example[known]
    first, *rest = entries = entries_of(trace, key)
    if value.origin is not None and all(map(_is_basic, entries)):
        array, row = value.origin
        return read_array(trace, array, (row, *entries))
    if not trace.varies(key):
        return moved(value, example, lambda places: places[known])
    if not _is_basic(first) or not trace.varies(first) or trace.varies(tuple(rest)):
        raise Declined("it selects within a row by an index that depends on the row")
    steps = value.step, rows_at(trace, first, value.shape[0])
    rows = Numbers(value.example[trace.examples(first)], Step(_each_own, steps), value.memory)
    return rest_of(trace, rows, entries, example) if rest else rows


def _each_own(block: Array, places: Ints) -> Array:
    """``block[row][places[row]]`` for each row."""
    rows = np.arange(len(block))
    return block[rows[:, None] if places.ndim > 1 else rows, places]


def load_array(call: Call) -> Any:
    """``np.load`` or ``np.memmap``. The file is mapped, so that it need not be read each loop."""
    trace, path = call.trace, call.trace.examples(call.args[0])
    options = call.example_kwargs()
    if call.function is np.memmap:
        mode = call.args[2] if len(call.args) > 2 else options.get("mode", "r+")
    else:
        mode = call.args[1] if len(call.args) > 1 else options.get("mmap_mode")
    if mode not in ("r", "r+", "c", None):
        raise Declined("it makes a new file")
    trace.watch.equal(Stamp.of, os.path.abspath(path))
    if mode is not None:
        array = call.example()
    else:
        array = np.load(path, mmap_mode="c")
        array = np.asarray(array) if is_array(array) else array
    if not is_array(array):
        raise Declined("it opens an archive of arrays", "Load its arrays once, in __init__.")
    trace.files.opened.append(array)
    return array
