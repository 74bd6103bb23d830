"""Shuffling rows within windows whose grains are spread evenly over the source.

An epoch's grains are dealt out to windows, and the rows of each window are then shuffled. A window
can take long to decode, so the epoch's first few rows may be drawn from only some of its grains,
the *leading* ones, which lets the first batch come sooner.
"""

from dataclasses import dataclass

import numpy as np

from easyloader.order.grid import Ints, expand, offsets_of
from easyloader.order.orders import Grains, Order

#: The rows that come from the leading grains: enough for a batch, but too few to affect training.
_LEAD_ROWS = 512


@dataclass(frozen=True)
class Window:
    """How many rows are shuffled together."""

    rows: int
    #: Whether ``rows`` is only a limit. The windows are then of whole grains, and about equal.
    at_most: bool = False
    #: The number of leading grains; None to draw even the first rows from the whole window.
    lead: int | None = None


class Mixed(Order):
    """An order shuffled within windows, each when it is first asked for."""

    def __init__(self, order: Order, bounds: Ints, key: int, lead_span: int) -> None:
        self._order, self._bounds, self._key = order, bounds, key
        #: The rows in the leading grains, which the order starts with; 0 if there are none.
        self._lead_span = lead_span
        self._latest: tuple[int, Ints] | None = None

    def __len__(self) -> int:
        return len(self._order)

    def _window(self, number: int) -> Ints:
        if self._latest is None or self._latest[0] != number:
            self._latest = None
            rows = self._order.between(*self._bounds[number : number + 2].tolist())
            rng = np.random.default_rng([self._key, number])
            span = self._lead_span if number == 0 else 0
            rng.shuffle(rows[:span])
            rng.shuffle(rows[min(span, _LEAD_ROWS) :])
            self._latest = number, rows
        return self._latest[1]

    def _windows(self, start: int, stop: int) -> range:
        return range(self._bounds.searchsorted(start, "right") - 1, self._bounds.searchsorted(stop))

    def between(self, start: int, stop: int) -> Ints:
        rows = np.empty(stop - start, np.int64)
        for number in self._windows(start, stop):
            first, end = self._bounds[number : number + 2].tolist()
            low, high = max(start, first), min(stop, end)
            rows[low - start : high - start] = self._window(number)[low - first : high - first]
        if stop == len(self):
            self._latest = None
        return rows

    def runs(self, start: int, stop: int) -> tuple[Ints, Ints]:
        windows = self._windows(start, stop)
        return self._order.runs(int(self._bounds[windows.start]), int(self._bounds[windows.stop]))

    def needed_with(self, position: int) -> int:
        return int(self._bounds[self._bounds.searchsorted(position, "right")])


def _spread(sizes: Ints, key: int) -> Ints:
    """A permutation whose consecutive stretches, of these sizes, each cover its range evenly."""
    rng = np.random.default_rng(key)
    slots = expand(np.zeros_like(sizes), sizes)
    quantiles = (slots + rng.random(len(slots))) / np.repeat(sizes, sizes)
    spread = np.empty(len(slots), np.int64)
    spread[np.argsort(quantiles)] = np.arange(len(slots))
    # A window that ends within a stretch must not always leave it the end of the range.
    return spread[np.argsort(np.repeat(np.arange(len(sizes)), sizes) + rng.random(len(slots)))]


def _lead_with(picks: Ints, count: int) -> None:
    """Move ``count`` of these grains to the front: the first, and others spread evenly from it."""
    ascending = np.argsort(picks)
    steps = ascending.argmin() + np.arange(count) * len(picks) // count
    leading = ascending[steps % len(picks)]
    picks[:] = np.concatenate([picks[leading], np.delete(picks, leading)])


def mix(
    grains: Grains, picks: Ints, source: Order, window: Window, size: int, keys: tuple[int, int]
) -> Order:
    """The rows of the picked grains, mixed in windows.

    Args:
        source: The order that the rows are taken from, as in ``Grains.take``.
        size: The most rows that a grain has.
        keys: One for dealing grains out to windows, and one for shuffling the rows in each.
    """
    lengths = grains.lengths()
    length = int(lengths[picks].sum())
    if window.at_most:
        count = -(-len(picks) // max(1, window.rows // size))
        grain_bounds = np.arange(count + 1) * len(picks) // count
    else:
        bounds = np.append(np.arange(0, length, window.rows), length)
        grain_bounds = np.rint(bounds * (len(picks) / length)).astype(np.int64)
    picks = np.sort(picks)[_spread(np.diff(grain_bounds), keys[0])]
    lead_span = 0
    if window.lead is not None and window.lead < grain_bounds[1]:
        _lead_with(picks[: grain_bounds[1]], window.lead)
        lead_span = int(lengths[picks[: window.lead]].sum())
    if window.at_most:
        bounds = offsets_of(lengths[picks])[grain_bounds]
    return Mixed(grains.take(picks, source), bounds, keys[1], lead_span)
