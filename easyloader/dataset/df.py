"""A dataset over a DataFrame."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Array, Column, whole
from easyloader.columns.composed import Stacked
from easyloader.columns.objects import as_array
from easyloader.dataset.arguments import combinations, is_a, lists_names, refuse_loader_options
from easyloader.dataset.base import Contents, DatasetOptions, EasyDataset
from easyloader.dataset.categories import Categories
from easyloader.dataset.dtypes import with_dtypes
from easyloader.dataset.labels import id_column, is_name
from easyloader.dataset.tensors import TensorColumn
from easyloader.errors import listing
from easyloader.signatures import forwards_to
from easyloader.tree import Tree, leaves, map_tree


def _values(column: Column) -> Array:
    """All of a column, without a copy where it is an array already."""
    values = column.select(np.asarray)
    return whole(column) if values is None else values


def _converted(column: Column) -> Column:
    """The column's values, converted once into row-major memory of their own."""
    if column.spec.nests:
        return column
    if isinstance(column, Stacked):
        block = column.join(list(map(_values, column.parts)))
    else:
        block = whole(column)
    if isinstance(block, np.ndarray):
        return ArrayColumn(column.name, block, column.spec)
    return TensorColumn(column.name, block)


class DFDataset(EasyDataset):
    """Rows of a DataFrame, as it is when the dataset is built.

    A column that ``stratify``, ``groups`` or ``weights`` names is read when it is named.

    Args:
        df: A pandas or Polars frame, an Arrow table, a Hugging Face ``Dataset``, or the path of a
            Parquet file or folder. Only the columns that are needed are read.
        columns: ``"a"`` gives shape (n,), and ``["a", "b"]`` one (n, 2) matrix. A list that holds
            a list, ``[["a", "b"], "y"]``, gives a tuple, and a dict a dict. None is one matrix of
            every column but the one that ``ids`` names.
        ids: A column's name, or an ID for each row. By default, the frame's index.
        options: As for :class:`EasyDataset`.

    Attributes:
        categories: For each categorical column, the values that its codes stand for.
    """

    @forwards_to(EasyDataset.__init__)
    def __init__(
        self, df: Any, columns: Any = None, ids: Any = None, **options: Unpack[DatasetOptions]
    ) -> None:
        from easyloader.dataset.frames import frame_of  # Late, as pandas is slow to import.

        refuse_loader_options(self, options)
        self._frame = frame = frame_of(df)
        categories = Categories(options.pop("categories", None))
        index, ids_named = frame.index, ids is not None and self._is_label(ids)
        if ids is None:
            is_range = is_a(index, "pandas", "RangeIndex")
            ids = range(index.start, index.stop, index.step) if is_range else index  # type: ignore[attr-defined]
        id_values = self._named(ids) if ids_named else id_column(ids, len(index), self._named)
        if columns is None:
            id_place = self._place(ids) if ids_named and ids in frame.labels else None
            places = [place for place in range(len(frame.labels)) if place != id_place]
        else:
            places = self._parse(columns)
        used = {int(place) for field in leaves(places) for place in np.ravel(field)}
        frame.load(used)
        own_labels = frame.categories()
        read_as_codes = [label for label in frame.labels[sorted(used)] if label in own_labels]
        categories.require_known(frame.labels, read_as_codes)
        coded = self._coded(categories, used)
        is_encoded = options.get("decode") is not None  # Then dtype is for the pixels.
        fields = self._fields_at(places, coded, None if is_encoded else options.pop("dtype", None))
        labels = own_labels | categories.labels
        frame.load(())
        super().__init__(Contents(fields, id_values, categories=labels), **options)

    def _coded(self, categories: Categories, used: set[int]) -> dict[int, Column]:
        """The columns that ``categories`` turns into codes, by their places in the frame."""
        from easyloader.dataset.series import factorized

        coded = {}
        for label, given in categories.asked.items():
            place = self._place(label) if label in self._frame.labels else None
            if place is not None and (place in used or given is True):
                name = f"column {label!r}"
                codes, labels = factorized(name, self._frame.series(place))
                coded[place] = categories.apply(label, ArrayColumn(name, codes), labels)
        return coded

    def _fields_at(self, places: Tree, coded: dict[int, Column], dtype: Any) -> Tree:
        """The fields, cast and copied out of the frame."""

        def build(in_blocks: bool) -> Tree:
            fields = map_tree(partial(self._field_at, coded=coded, in_blocks=in_blocks), places)
            return map_tree(_converted, with_dtypes(fields, dtype))

        if dtype is not None:
            with suppress(ValueError):
                return build(in_blocks=True)
        # If casting a whole block failed, go column by column, so that the error names one.
        return build(in_blocks=dtype is None)

    def _is_label(self, given: Any) -> bool:
        """Whether this is one column's label. A tuple is one only if the frame has it."""
        if isinstance(given, tuple):
            return any(isinstance(label, tuple) and label == given for label in self._frame.labels)
        return is_name(given)

    def _is_name(self, given: Any) -> bool:
        names = self._frame.labels.__contains__
        return self._is_label(given) or lists_names(given, len(self), names)

    def _place(self, label: Any) -> int:
        labels = self._frame.labels
        if label not in labels:
            raise ValueError(f"there is no column {label!r}; there are {listing(labels)}")
        if isinstance(found := labels.get_loc(label), int):
            return found
        places = np.arange(len(labels))[found]
        if len(places) > 1:
            raise ValueError(
                f"{len(places)} columns are named {label!r}: {listing(labels[places])}"
            )
        return int(places[0])

    def _field_at(
        self, places: int | list[int], coded: dict[int, Column], in_blocks: bool
    ) -> Column:
        """One column, or a matrix. ``in_blocks`` allows a view of a block that pandas holds."""
        from easyloader.dataset.series import series_column

        frame = self._frame

        def column_at(place: int) -> Column:
            if place in coded:
                return coded[place]
            return series_column(f"column {frame.labels[place]!r}", frame.series(place))

        if isinstance(places, int):
            return column_at(places)
        if not in_blocks or coded.keys() & places or (view := frame.block(places)) is None:
            return Stacked(list(map(column_at, places)))
        return Stacked([ArrayColumn(f"column {frame.labels[places[0]]!r}", view)])

    def _parse(self, spec: Any) -> Tree:
        """Where each field lies in the frame: at one place or, for a matrix, at a list of them."""
        if isinstance(spec, Mapping):
            if not spec:
                raise ValueError("an empty dict names no columns")
            return {key: self._parse(inner) for key, inner in spec.items()}
        if self._is_label(spec):
            return self._place(spec)
        if isinstance(spec, set | frozenset):
            raise TypeError("columns must be in an order, and a set has none; give a list")
        items = list(spec)
        if all(map(self._is_label, items)):
            return list(map(self._place, items))
        return tuple(self._parse(item) for item in items)

    def _named(self, name: Any) -> Column:
        if isinstance(name, list):
            return combinations([self._named(one) for one in name])
        frame = self._frame
        if name not in frame.labels and name in frame.index.names:
            values: Any = frame.index.get_level_values(name)
        else:
            values = frame.series(self._place(name))
        return ArrayColumn(f"column {name!r}", as_array(values).copy())
