"""The base class of every dataset: indexing, sampling, splitting and cutting up its rows."""

import copy
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self, TypedDict

import numpy as np
from torch.utils.data import Dataset

from easyloader.columns.base import Array, Column, whole
from easyloader.columns.composed import require_equal_lengths
from easyloader.columns.objects import as_array
from easyloader.dataset.decode import with_images
from easyloader.dataset.dtypes import with_dtypes
from easyloader.dataset.explode import ExplodedOrigin, explode_rows
from easyloader.dataset.indexing import out_of_range, plain_integers, positions_of, subset_positions
from easyloader.dataset.labels import codes_of, is_name, one_per_row, refuse_after_shuffle
from easyloader.dataset.patches import cut_patches
from easyloader.dataset.pieces import Origin, dataset_of, repeated
from easyloader.dataset.resources import Files, Resources
from easyloader.dataset.samples import Samples, Ticket
from easyloader.dataset.statistics import Stats, stats
from easyloader.dataset.table import Table, samples_of
from easyloader.dataset.windows import Reach, window_fields
from easyloader.errors import whole_number
from easyloader.order import splits
from easyloader.order.grid import Grid, Ints
from easyloader.order.mixing import Window
from easyloader.order.orders import Grains, Order, Whole
from easyloader.order.seeds import Seed, draw_key, key_of, permutation, settle
from easyloader.order.windows import window_rows
from easyloader.storage.ledger import DEFAULT_BUDGET, Ledger
from easyloader.tree import Tree, leaves, map_tree


class DatasetOptions(TypedDict, total=False):
    """The keywords of :class:`EasyDataset`, for type checkers."""

    grain_size: int | Literal["auto"]
    sample_fraction: float | None
    sample_seed: Seed | None
    shuffle_seed: Seed | None
    dtype: Any
    decode: Any
    memory_budget: int
    cache_dir: str | os.PathLike[str] | None
    categories: Mapping[Any, Any] | None


def budget_in(options: DatasetOptions) -> int:
    """The ``memory_budget`` among some options, which may be written as a float such as 1e9."""
    budget: Any = options.get("memory_budget", DEFAULT_BUDGET)
    is_float = isinstance(budget, float) and math.isfinite(budget)
    return whole_number("memory_budget", int(budget) if is_float else budget)


@dataclass(frozen=True)
class Contents:
    """The columns that a subclass has built from its source, for :class:`EasyDataset`."""

    #: A column, or a tuple or dict of them.
    fields: Tree
    ids: Column
    #: The dataset's rows, if not all of the columns'.
    rows: Order | None = None
    files: Files | None = None
    #: The rows of each file, which no window crosses.
    file_lengths: Sequence[int] | None = None
    #: For each column or key that gives codes, the labels that those stand for.
    categories: dict[Any, Any] = field(default_factory=dict)


class EasyDataset(Dataset[Any]):
    """The base class of this library's datasets, which holds some rows in some order.

    Indexing follows NumPy's rules over the current order, and gives arrays that the caller owns.

    Args:
        contents: The columns that a subclass has built.
        grain_size: Shuffling and sampling move runs of this many consecutive source rows.
            ``"auto"`` takes the size from how the rows are stored, but then samples and splits do
            not depend on it.
        sample_fraction: Keep this share of the grains, as :meth:`sample` does.
        sample_seed: Fixes samples. None means 0 too, so that ranks and resumed runs agree.
        shuffle_seed: Fixes :meth:`shuffle` and the epochs of loaders. None draws from torch's
            global generator.
        dtype: A NumPy or torch type for every numeric field, or a list or dict with one for each.
            A cast that changes an integer or overflows is an error.
        decode: True gives fields of JPEG or PNG files as ragged (height, width, 3) uint8, and
            ``(height, width)`` scales them to cover that size and cuts them at the centre. A list
            or dict has a value for each field.
        memory_budget: Bytes per process for decoded chunks, read-ahead and mixing, shared with
            subsets and splits.
        cache_dir: A local folder that keeps the decoded rows of compressed or remote sources, for
            all epochs, loaders, ranks and later runs on this machine.
        categories: A dict from a column or key to its labels, or to True to find them, sorted. The
            column then gives int64 codes.

    Attributes:
        categories: For each column or key that gives codes, the labels that those stand for.
    """

    def __init__(
        self,
        contents: Contents,
        *,
        grain_size: int | Literal["auto"] = 1,
        sample_fraction: float | None = None,
        sample_seed: Seed | None = 0,
        shuffle_seed: Seed | None = None,
        dtype: Any = None,
        decode: Any = None,
        memory_budget: int = DEFAULT_BUDGET,
        cache_dir: str | os.PathLike[str] | None = None,
        categories: Mapping[Any, Any] | None = None,
    ) -> None:
        if categories is not None:  # A backend that has named columns takes this option itself.
            raise ValueError(f"{type(self).__name__} does not take categories")
        self.categories = contents.categories
        require_equal_lengths([*leaves(contents.fields), contents.ids])
        fields = with_dtypes(with_images(contents.fields, decode, contents.ids), dtype)
        length = len(contents.ids)
        self._new_ledger = partial(
            Ledger, budget_in({"memory_budget": memory_budget}), cache_dir=cache_dir
        )
        ledger = self._new_ledger([*leaves(fields), contents.ids])
        self._resources = Resources(ledger, contents.files)
        self._resources.users.add(self)
        self._is_auto = isinstance(grain_size, str) and grain_size == "auto"
        if self._is_auto:
            grid, window = ledger.fit.grid, ledger.fit.window()
        else:
            size = whole_number('grain_size, if not "auto",', grain_size)
            grid, window = Grid.regular(length, size), None
        self._file_lengths = contents.file_lengths or [length]
        #: For windows, how far each extends from the source row that stands for it.
        self._reach = Reach()
        #: For patches and exploded rows, the dataset that they were cut from.
        self._origin: Origin | None = None
        self._sample_seed = settle(sample_seed) or 0
        self._samples_drawn = self._shuffles_drawn = 0
        #: The rows that ``sample`` draws from, and whether ``shuffle()`` gave them their order.
        self._all = Whole(length) if contents.rows is None else contents.rows
        self._all_is_shuffled = False
        #: ``index``, ``grain_index`` and ``ids``, once they have been asked for.
        self._listed: dict[str, Array] = {}
        self._table = Table(
            fields, contents.ids, self._all, grid, window, settle(shuffle_seed),
            resources=(self._resources,),
        )  # fmt: skip
        if sample_fraction is not None:
            self.sample(sample_fraction)

    def _named(self, name: Any) -> Column:
        """The column that ``stratify``, ``groups`` or ``weights`` names."""
        raise ValueError(f"there is no column {name!r}; give one value for each row")

    def _by_source_row(self, name: Any) -> Column:
        """A named column, numbered as the rows that ``_spans`` refers to."""
        return self._named(name)

    def _column(self, name: Any) -> Column:
        """A named column, with a value for each patch or item if the rows have been cut up."""
        return self._named(name) if self._origin is None else self._origin.named(name)

    def _spans(self, order: Order) -> splits.Coverage | None:
        """For windows, the source rows that each is made from."""
        if self._reach.extent == 1:
            return None
        rows = order.rows()
        return splits.Coverage(rows - self._reach.before, rows + self._reach.after + 1, rows)

    def __len__(self) -> int:
        return len(self._table.order)

    def __repr__(self) -> str:
        forms = map_tree(lambda column: str(column.spec), self._table.fields)
        return f"<{type(self).__name__}: {len(self)} rows of {forms}>"

    def __getitem__(self, index: Any) -> Any:
        table = self._table
        length = len(table.order)
        if type(index) is not int and not isinstance(index, np.integer):
            return self._select(index)
        if not -length <= index < length:
            raise out_of_range(int(index), length)
        sample = table.sample_at(table.order.row(int(index) % length))
        return sample if table.process is None else table.process(sample)

    def _select(self, index: Any) -> Any:
        """Indexing by anything but a plain integer: a slice, a mask, or an array of positions."""
        table = self._table
        if isinstance(index, tuple):
            raise IndexError("a dataset has one axis; index its rows first, then the arrays")
        if isinstance(index, slice) and index.step is None:
            start, stop, _ = index.indices(len(table.order))
            stop = max(start, stop)
            rows = table.order.between(start, stop)
            shape = rows.shape
        else:
            positions = positions_of(index, len(table.order))
            if positions.ndim == 0:
                return EasyDataset.__getitem__(self, int(positions))
            rows, shape = table.order.at(positions.ravel()), positions.shape
        if table.process is not None:
            return samples_of(table.specs, table.take(rows), table.process)
        taken = iter(table.take(rows))
        blocks = map_tree(lambda _: next(taken), table.fields)
        if len(shape) == 1:
            return blocks
        return map_tree(lambda block: block.reshape(*shape, *block.shape[1:]), blocks)

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        """The samples at these positions, read together. torch's own loader calls this."""
        if type(self).__getitem__ is not EasyDataset.__getitem__:
            return [self[position] for position in positions]
        table = self._table
        first = positions[0] if type(positions) is list and positions else None
        if isinstance(first, Ticket) and (samples := first.redeem(table, list(positions))):
            return samples
        if (integers := plain_integers(positions)) is None:
            return [self[position] for position in positions]
        rows = table.order.at(positions_of(integers, len(table.order)))
        with self._resources.ledger.watching(len(rows)):
            return Samples(table, rows, table.take(rows))

    def _listing(self, name: str, make: Callable[[], Array]) -> Array:
        """A read-only array that is made once for each order."""
        if name not in self._listed:
            self._listed[name] = make()
            self._listed[name].flags.writeable = False
        return self._listed[name]

    @property
    def index(self) -> Array:
        """Each row's position in the source, in the current order."""
        return self._listing("index", self._table.order.rows)

    @property
    def grain_index(self) -> Array:
        """Each grain's number, in the current order."""
        order, grid = self._table.order, self._table.grid
        return self._listing("grains", lambda: grid.cells_of(Grains(order, grid).first_rows()))

    @property
    def ids(self) -> Array:
        """Each row's ID, in the current order."""
        return self._listing("ids", lambda: self._table.ids.take(self._table.order.rows()))

    @property
    def grain_size(self) -> int:
        """The rows in a grain; with ``"auto"``, the size that was chosen."""
        return self._table.grid.size

    def _reorder(self, order: Order, is_shuffled: bool = False) -> None:
        self._table, self._listed = replace(self._table, order=order, is_shuffled=is_shuffled), {}

    def _in_source_order(self) -> Order:
        """The current rows, sorted. If none is left out, ``_all`` often spares the sort."""
        order = self._table.order
        return (self._all if len(order) == len(self._all) else order).sorted()

    def _over(self, order: Order, is_shuffled: bool = False) -> Self:
        """A new dataset of these rows, over the same storage."""
        other = copy.copy(self)
        other._all, other._all_is_shuffled = order, is_shuffled
        other._reorder(order, is_shuffled)
        return other

    def _values(self, given: Any, what: str, order: Order) -> Array:
        """The value of an argument such as ``groups`` for each row of an order.

        Args:
            given: A column's name, or a value for each row of ``ds[:]``.
            what: The argument's name, for errors.
            order: The current order, its rows rearranged, or all the rows that it was sampled from.
        """
        current = self._table.order
        if self._is_name(given):
            return as_array(self._column(given).take(order.rows()))
        refuse_after_shuffle(self._table.is_shuffled, what)
        if len(order) != len(current):  # The rows outside the sample need values too.
            refuse_after_shuffle(self._all_is_shuffled, what)
            current = self._all
            what += ", which needs subsample=True to cover only the sample,"
        values = one_per_row(given, len(current), what)
        if order is current:
            return values
        aligned = np.empty_like(values)
        aligned[order.ranking().rows()] = values[current.ranking().rows()]
        return aligned

    def _is_name(self, given: Any) -> bool:
        """Whether an argument such as ``groups`` names columns, as opposed to listing values."""
        return is_name(given)

    def _codes(self, given: Any, what: str, order: Order) -> Ints | None:
        return None if given is None else codes_of(self._values(given, what, order))

    def shuffle(self) -> None:
        """Put the grains in a new random order."""
        table = self._table
        seed = table.shuffle_seed
        key = draw_key() if seed is None else key_of(seed, "shuffle", self._shuffles_drawn)
        grains = Grains(self._in_source_order(), table.grid)
        self._reorder(grains.take(permutation(len(grains), key)), is_shuffled=True)
        self._shuffles_drawn += 1

    def sample(
        self, sample_fraction: float, subsample: bool = False, *, stratify: Any = None
    ) -> None:
        """Keep a random share of the grains, in source order: rounded down, but never none.

        Args:
            sample_fraction: Above 0 and at most 1.
            subsample: Draw from the current sample, not from all of this dataset's rows.
            stratify: A column's name, or a class for each row. Rows, not grains, are then drawn,
                from each class in proportion.
        """
        fraction = splits.exact_fraction("sample_fraction", sample_fraction)
        population = (self._table.order if subsample else self._all).sorted()
        classes = self._codes(stratify, "stratify", population)
        table, key = self._table, key_of(self._sample_seed, "sample", self._samples_drawn)
        if self._is_auto:
            self._reorder(splits.sample_runs(population, len(table.ids), fraction, key, classes))
        else:
            self._reorder(splits.sample(Grains(population, table.grid), fraction, key, classes))
        self._samples_drawn += 1

    def subset(self, positions_or_mask: Any) -> Self:
        """A new dataset of these rows of the current order, over the same storage."""
        positions = subset_positions(positions_or_mask, len(self))
        return self._over(self._table.order.select(positions), self._table.is_shuffled)

    def split(
        self,
        fractions: Sequence[float],
        *,
        seed: Seed | None = 0,
        shuffle: bool = True,
        stratify: Any = None,
        groups: Any = None,
    ) -> list[Self]:
        """New disjoint datasets, each in source order, that together cover this one.

        They depend on the set of rows and the seed, not on the current order. Patches and exploded
        rows go wherever the row that they were cut from would, so the shares are of those rows.

        Args:
            fractions: Shares that add up to 1, or numbers of rows that add up to the length.
            seed: Fixes the split. None means 0 too, so that ranks and resumed runs agree.
            shuffle: False cuts in source order.
            stratify: A column's name, or a class for each row, to keep in proportion in each part.
            groups: A column's name, or a group for each row. No group lies on two sides, so
                a window that reaches into another side's group is dropped.
        """
        if self._origin is not None:
            parts = self._origin.split(
                self, fractions, stratify, groups, seed=seed, shuffle=shuffle
            )
            return [self._over(part) for part in parts]
        order = self._in_source_order()
        shares = splits.split_shares(fractions, len(order))
        spans, source_groups = self._spans(order), None
        if spans and groups is not None and self._is_name(groups):
            source_groups = codes_of(as_array(whole(self._by_source_row(groups))))
        parts = splits.split(
            Grains(order, Grid.regular(len(order), 1) if self._is_auto else self._table.grid),
            shares,
            key_of(0 if seed is None else seed, "split") if shuffle else None,
            classes=self._codes(stratify, "stratify", order),
            groups=self._codes(groups, "groups", order),
            spans=spans,
            source_groups=source_groups,
        )
        return [self._over(part) for part in parts]

    def windows(
        self, size: Any, stride: int = 1, *, groups: Any = None, across_files: bool = False
    ) -> Self:
        """A new dataset of windows over consecutive source rows, none copied ahead of time.

        No window crosses a group, a file, the end of an exploded row or a gap left by sampling. A
        window's ID, source position and value in a named column are those of its row at offset 0.

        Args:
            size: The rows in each window, or a list or dict that gives each field its offsets. A
                sequence gives those rows, and an int that one row, with no axis for the window.
            stride: The rows from one window to the next.
            groups: A column's name, or a group for each row.
            across_files: Let windows run on from one file into the next.

        Raises:
            ValueError: No window fits.
        """
        fields, reach = window_fields(self._table.fields, size)
        stride, order = whole_number("stride", stride), self._in_source_order()
        runs: Sequence[int] | Ints = [len(self._table.ids)] if across_files else self._file_lengths
        if self._origin is not None:
            runs = self._origin.cuts.layout.run_lengths()
        codes = self._codes(groups, "groups", order)
        windows = self._over(window_rows(order, runs, codes, reach.extent, stride, reach.before))
        windows._reach = self._reach.widened(reach)
        windows._table = replace(windows._table, fields=fields)
        if self._is_auto:
            mixed = self._resources.ledger.fit.window(windows._reach.extent)
            windows._table = replace(windows._table, auto_window=mixed)
        return windows

    def patches(
        self,
        size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        *,
        at: Any = None,
        axes: Any = None,
        corners: bool = False,
    ) -> Self:
        """A new dataset of boxes from every row, of which only what lies under a box is read.

        A patch has the ID of its row. At a stride of 1 there is one at every position, so a loader
        with ``shuffle=True`` and ``epoch_size`` gives new random patches in each epoch.

        Args:
            size: A box's length along each of a field's last axes. A field with fewer comes whole.
            stride: The step from one box to the next, for all axes or for each. The last box along
                an axis lies flush with the edge.
            at: The boxes, in place of a grid: for each, a row's position and then the corner.
            axes: A list or dict that names other axes of a row for a field, or None for it whole.
            corners: Add each box's corner as a last field, under ``"corner"`` in a dict.

        Raises:
            ValueError: A row is too small, or its fields differ along the axes that are cut.
        """
        pieces = cut_patches(self._table, size, stride, at, axes, corners)
        patches = dataset_of(pieces, self, Origin, self._resources.ledger, grain_size=1)
        # Grains would not make patches faster. A window of one row mixes nothing, but it keeps
        # loaders from advising grain_size="auto".
        patches._table, patches._is_auto = replace(patches._table, auto_window=Window(1)), False
        return patches

    def explode(self, *, repeat: Any = ()) -> Self:
        """A new dataset whose rows are the items along the first axis of this one's rows.

        Scalars, text and the ID are repeated for each item. Windows never cross the old rows.

        Args:
            repeat: The positions or keys of other fields that are to be repeated whole.
        """
        pieces = explode_rows(self._table, repeat)
        ids = repeated(self._table.ids, pieces.cuts)
        ledger = self._new_ledger([*leaves(pieces.fields), ids])
        items = dataset_of(pieces, self, ExplodedOrigin, ledger, self.grain_size)
        if self._is_auto:
            fit = ledger.fit
            items._table = replace(items._table, grid=fit.grid, auto_window=fit.window())
        return items

    def stats(self, field: Any = None, axis: int | tuple[int, ...] | None = 0) -> Stats:
        """The count, mean, standard deviation, minimum and maximum of a field, leaving out NaN.

        Args:
            field: The field's position or key. It can be left out if there is only one.
            axis: The axes of ``dataset[:]`` to reduce, as in NumPy. They must include 0.
        """
        return stats(self._table, field, axis)

    def close(self) -> None:
        """Release files, memory and threads. Other subsets and splits stay usable."""
        self._resources.leave(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_listed": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._resources.users.add(self)
