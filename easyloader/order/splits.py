"""Samples and splits of an order that is in source order."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from easyloader.order.grid import Grid, Ints, offsets_of, run_bounds
from easyloader.order.orders import Grains, Listed, Order
from easyloader.order.seeds import permutation


class Coverage(NamedTuple):
    """The source rows that each window is made from."""

    starts: Ints
    stops: Ints
    #: The row that gives the window its ID and its value in a named column.
    anchors: Ints


def exact_fraction(name: str, value: float | Fraction) -> Fraction:
    """The fraction that was meant: 0.29 is 29/100, and 1 / 3 is a third."""
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < value <= 1:
        raise ValueError(f"{name} must be a number above 0 and at most 1, not {value!s:.60}")
    written = Fraction(str(value))
    return written.limit_denominator(10**12) or written


def split_shares(fractions: Sequence[float], length: int) -> list[Fraction]:
    """Shares that add up to 1, from fractions or from numbers of rows."""
    if np.ndim(fractions) != 1:
        raise ValueError(f"fractions must be a list such as [0.8, 0.2], not {fractions!r}")
    if all(isinstance(size, Integral) for size in fractions) and (sum(fractions) == length > 0):
        return [
            exact_fraction("each of fractions", Fraction(int(size), length)) for size in fractions
        ]
    shares = [exact_fraction("each of fractions", fraction) for fraction in fractions]
    total = sum(shares)
    if not math.isclose(total, 1, abs_tol=1e-6):
        raise ValueError(f"fractions must add up to 1; {list(fractions)} gives {float(total)}")
    return [share / total for share in shares]


def _apportion(total: int, weights: Sequence[Fraction] | Ints) -> Ints:
    """Divide a total into whole numbers in proportion to the weights, by largest remainder.

    A share that would be rounded down to nothing is the first to be rounded up.
    """
    exact = np.array(weights, object) * total
    whole = np.sum(np.array(weights, object))
    shares, remainders = (exact // whole).astype(np.int64), (exact % whole).astype(float)
    by_claim = np.lexsort((-remainders, shares > 0, remainders == 0))
    shares[by_claim[: total - shares.sum()]] += 1
    return shares


def _part_sizes(count: int, shares: list[Fraction], unit: str) -> Ints:
    """How many of ``count`` units go to each part, leaving none empty. ``unit`` is for errors."""
    if 0 < count < len(shares):
        raise ValueError(f"cannot split {count} {unit} into {len(shares)} parts")
    sizes = _apportion(count, shares)
    for empty in np.flatnonzero(sizes == 0) if count else ():
        sizes[sizes.argmax()] -= 1
        sizes[empty] = 1
    return sizes


def _queue(count: int, key: int | None) -> Ints:
    """The order in which units are dealt out: shuffled by the key, if there is one."""
    return np.arange(count) if key is None else permutation(count, key)


def _by_class(queue: Ints, classes: Ints) -> Ints:
    """The queue sorted by class, keeping its order within each class."""
    narrow = classes.astype(np.min_scalar_type(classes.max(initial=0)))  # Allows a radix sort.
    return queue[np.argsort(narrow[queue], kind="stable")]


def _fronts(queue: Ints, classes: Ints, count: int) -> NDArray[np.bool_]:
    """A mask of ``count`` entries of a queue sorted by class: the first of each, in proportion."""
    bounds = run_bounds(classes[queue])
    sizes = np.diff(bounds)
    ends = bounds[:-1] + _apportion(count, sizes)
    return np.arange(len(queue)) < np.repeat(ends, sizes)


def sample(grains: Grains, fraction: Fraction, key: int, classes: Ints | None) -> Order:
    """A share of the grains or, given each row's class, of the rows of every class."""
    population = len(grains if classes is None else grains.order)
    count = max(1, math.floor(fraction * population))
    if count >= population:
        return grains.order
    if classes is None:
        picks = np.random.default_rng(key).choice(population, count, replace=False, shuffle=False)
        return grains.take(np.sort(picks))
    queue = _by_class(permutation(population, key), classes)
    return grains.order.select(np.sort(queue[_fronts(queue, classes, count)]))


def sample_runs(
    order: Order, source_rows: int, fraction: Fraction, key: int, classes: Ints | None
) -> Order:
    """A sample for ``grain_size="auto"``, which must not depend on how the rows are stored.

    It takes runs whose length follows from the source's row count. They are powers of two, as the
    rows of most chunks are, and grow slowly, so that a sample is both cheap to read and varied.
    """
    longest = max(1, min(source_rows // 256, math.isqrt(source_rows) // 4))
    runs = Grains(order, Grid.regular(source_rows, 1 << (longest.bit_length() - 1)))
    drawn = sample(runs, fraction, key, classes)
    # List the rows, since an order of ``Runs`` would make these runs the dataset's grains.
    return drawn if drawn is order else Listed(drawn.rows())


def _deal_evenly(count: int, shares: list[Fraction], key: int | None, unit: str) -> Ints:
    """The part that each of ``count`` equal units goes to. Without a key, they are cut in order."""
    parts = np.empty(count, np.min_scalar_type(len(shares)))
    queue = _queue(count, key)
    for part, (start, stop) in enumerate(pairwise(offsets_of(_part_sizes(count, shares, unit)))):
        parts[queue[start:stop]] = part
    return parts


def _deal_by_class(classes: Ints, shares: list[Fraction], key: int | None) -> Ints:
    """The part that each row goes to, so that every part has each class in proportion."""
    parts = np.empty(len(classes), np.min_scalar_type(len(shares)))
    queue = _by_class(_queue(len(classes), key), classes)
    for part, size in enumerate(_part_sizes(len(classes), shares, "rows").tolist()):
        taken = _fronts(queue, classes, size)
        parts[queue[taken]] = part
        queue = queue[~taken]
    return parts


def _deal_by_group(
    groups: Ints, classes: Ints | None, shares: list[Fraction], key: int | None
) -> Ints:
    """The part that each row goes to, in whole groups, as near the shares as those allow.

    The groups are numbered from 0 as they first appear.
    """
    sizes = np.bincount(groups)
    _part_sizes(len(sizes), shares, "groups")  # Raises if there are too few groups.
    queue = _queue(len(sizes), key)
    if classes is not None:
        queue = _interleave(queue, commonest(classes, groups), sizes)
    middles = np.cumsum(sizes[queue]) - sizes[queue] / 2
    cuts = middles.searchsorted(np.cumsum([float(share) for share in shares]) * len(groups))
    parts = np.empty(len(sizes), np.min_scalar_type(len(shares)))
    start = 0
    for part, cut in enumerate(cuts.tolist()):
        later_parts = len(shares) - part - 1
        stop = min(max(cut, start + 1), len(sizes) - later_parts)
        parts[queue[start:stop]] = part
        start = stop
    return parts.take(groups)


def commonest(classes: Ints, groups: Ints) -> Ints:
    """Each group's commonest class."""
    width = int(classes.max()) + 1
    pairs, counts = np.unique(groups * width + classes, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // width))]
    return pairs[run_bounds(pairs // width)[:-1]] % width


def _interleave(queue: Ints, classes: Ints, sizes: Ints) -> Ints:
    """Reorder groups so that any stretch of them holds each class in proportion."""
    queue = _by_class(queue, classes)
    bounds = run_bounds(classes[queue])
    rows = offsets_of(sizes[queue])
    counts = np.diff(bounds)
    before, total = np.repeat(rows[bounds[:-1]], counts), np.repeat(np.diff(rows[bounds]), counts)
    return queue[np.argsort((rows[:-1] + sizes[queue] / 2 - before) / total, kind="stable")]


def _across_cuts(parts: Ints, spans: Coverage) -> NDArray[np.bool_]:
    """Marks the spans of source rows that reach into a span of another part that starts later."""
    starts, stops, _ = spans
    by_start = np.argsort(starts, kind="stable")
    bounds = run_bounds(parts[by_start])
    next_starts = np.append(starts[by_start][bounds[1:-1]], np.iinfo(np.int64).max)
    across = np.empty(len(parts), bool)
    across[by_start] = stops[by_start] > np.repeat(next_starts, np.diff(bounds))
    return across


def _across_groups(parts: Ints, source_groups: Ints, spans: Coverage) -> NDArray[np.bool_]:
    """Marks the spans of source rows that reach into a group that their part does not have."""
    part_of_group = np.full(source_groups.max() + 1, -1)
    part_of_group[source_groups[spans.anchors]] = parts
    changes = offsets_of(np.diff(part_of_group[source_groups]) != 0)
    return changes[spans.stops - 1] != changes[spans.starts]


def split(
    grains: Grains,
    shares: list[Fraction],
    key: int | None,
    *,
    classes: Ints | None,
    groups: Ints | None,
    spans: Coverage | None,
    source_groups: Ints | None,
) -> list[Order]:
    """Parts that share no source row and no group.

    ``spans`` are the source rows that each window covers, and ``source_groups`` those rows' groups.
    """
    order = grains.order
    if not len(order):
        return [order] * len(shares)
    # Only a listed order can repeat a row, and listing any other could take much memory.
    rows = order.rows() if isinstance(order, Listed) or spans else np.empty(0, np.int64)
    repeated = rows[1:] == rows[:-1]
    repeats = repeated.any()
    overlaps = spans is not None and _across_cuts(rows, spans).any()
    if overlaps and groups is None and (key is not None or classes is not None):
        raise ValueError(
            "these windows overlap, so a random split would put the same source rows on two sides; "
            "pass groups, or shuffle=False without stratify"
        )
    if repeats and groups is not None and (np.diff(groups)[repeated] != 0).any():
        raise ValueError("a source row that is in this dataset twice is given two different groups")
    if groups is None and repeats and (classes is not None or grains.are_rows):
        groups = np.append(0, np.cumsum(~repeated))  # Keeps the copies of a row on one side.
    if groups is not None:
        parts = _deal_by_group(groups, classes, shares, key)
    elif classes is not None:
        parts = _deal_by_class(classes, shares, key)
    else:
        parts = _deal_evenly(len(grains), shares, key, "rows" if grains.are_rows else "grains")
        if not overlaps:
            return [grains.take(np.flatnonzero(parts == part)) for part in range(len(shares))]
        parts = np.repeat(parts, grains.lengths())
    if spans:
        dropped = _across_cuts(parts, spans) if overlaps else np.zeros(len(parts), bool)
        if source_groups is not None:
            dropped |= _across_groups(parts, source_groups, spans)
        parts[dropped] = len(shares)  # No part has this number.
    picks = [np.flatnonzero(parts == part) for part in range(len(shares))]
    if not all(map(len, picks)):
        raise ValueError("a part is left with no windows once those across a cut are dropped")
    return [order.select(positions) for positions in picks]
