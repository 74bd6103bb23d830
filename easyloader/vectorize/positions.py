"""Subscripts that depend on the row, as positions along an axis."""

from typing import Any, NamedTuple

import numpy as np
import torch

from easyloader.columns.base import Array
from easyloader.order.grid import Ints
from easyloader.vectorize.arithmetic import line_of
from easyloader.vectorize.conversions import cast, numbers_of, within
from easyloader.vectorize.declined import MAKE_ROWS_ALIKE, Declined, UnlikeExample
from easyloader.vectorize.steps import Step
from easyloader.vectorize.trace import Trace
from easyloader.vectorize.values import Numbers


class Window(NamedTuple):
    """A slice of the same width in every row."""

    starts: Step
    width: int
    stride: int


def integers(trace: Trace, key: Any) -> Numbers:
    value = numbers_of(trace, key)
    is_mask = type(value.example) is torch.Tensor and value.dtype == np.uint8
    if value.dtype.kind not in "iu" or is_mask:
        raise Declined("it selects by a mask, or by something other than integers")
    return cast(trace, value, np.dtype(np.int64))


def positions(trace: Trace, key: Any, length: int) -> Step:
    """Integers as positions from the start of an axis."""
    step = integers(trace, key).step
    if step.bounds is not None and step.bounds[0] >= 0 and step.bounds[1] < length:
        return step

    def from_start(block: Ints) -> Ints:
        if not block.size:
            return block
        least, most = block.item(block.argmin()), block.item(block.argmax())
        if least < -length or most >= length:
            raise UnlikeExample
        return block % length if least < 0 else block

    return trace.step(from_start, step)


def window(trace: Trace, key: slice, length: int) -> Window:
    """A slice of the example's width. A batch with another width is left to the method."""
    stride = 1 if key.step is None else key.step
    if key.start is None or key.stop is None or type(stride) is not int or stride < 1:
        raise Declined("it takes a slice whose length depends on the row", MAKE_ROWS_ALIKE)
    start, stop = integers(trace, key.start), integers(trace, key.stop)
    width = int(stop.example) - int(start.example)
    if start.shape or stop.shape or not 0 < width <= length:
        raise Declined("it takes a slice that is empty or cut short", MAKE_ROWS_ALIKE)
    if line_of(start.step)[:2] != line_of(stop.step)[:2]:
        trace.assume(Step(np.subtract, (stop.step, start.step)), width)
    return Window(within(trace, start.step, 0, length - width), width, stride)


def rows_at(trace: Trace, key: Any, length: int) -> Step:
    """Every position that an integer or a slice selects."""
    if not isinstance(key, slice):
        return positions(trace, key, length)
    starts, width, stride = window(trace, key, length)
    offsets = np.arange(0, width, stride)

    def spread(block: Ints) -> Array:
        return block[:, None] + offsets

    return Step(spread, (starts,))
