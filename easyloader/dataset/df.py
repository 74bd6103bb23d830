"""A dataset over a DataFrame."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Column, whole
from easyloader.columns.composed import Stacked
from easyloader.columns.objects import as_array
from easyloader.dataset.base import Contents, DatasetOptions, EasyDataset
from easyloader.dataset.dtypes import with_dtypes
from easyloader.dataset.labels import id_column, is_name
from easyloader.dataset.tensors import TensorColumn
from easyloader.errors import listing
from easyloader.signatures import forwards_to
from easyloader.tree import Tree, map_tree

if TYPE_CHECKING:
    import pandas as pd


def _converted(column: Column) -> Column:
    """The column's values, converted once into row-major memory of their own."""
    if column.spec.nests:
        return column
    if isinstance(column, Stacked):
        block = column.join([part.select(np.asarray) for part in column.parts])  # type: ignore[misc]
    else:
        block = whole(column)
    if isinstance(block, np.ndarray):
        return ArrayColumn(column.name, block, column.spec)
    return TensorColumn(column.name, block)


class DFDataset(EasyDataset):
    """Rows of a DataFrame, as it is when the dataset is built.

    A column that ``stratify``, ``groups`` or ``weights`` names is read when it is named.

    Args:
        df: The frame.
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
        self,
        df: "pd.DataFrame",
        columns: Any = None,
        ids: Any = None,
        **options: Unpack[DatasetOptions],
    ) -> None:
        import pandas as pd  # Here, so that other backends do not wait for it.

        if not isinstance(df, pd.DataFrame):
            raise TypeError(f"df must be a pandas DataFrame, not {type(df).__name__}")
        self._frame = df.copy(deep=False)
        categories: dict[Hashable, pd.Index[Any]] = {
            label: dtype.categories
            for label, dtype in zip(df.columns, df.dtypes, strict=True)
            if isinstance(dtype, pd.CategoricalDtype)
        }
        ids_named = ids is not None and self._is_name(ids)
        if ids is None:
            index = df.index
            ids = (
                range(index.start, index.stop, index.step)
                if isinstance(index, pd.RangeIndex)
                else index
            )
        id_values = self._named(ids) if ids_named else id_column(ids, len(df), self._named)
        if columns is None:
            id_place = self._place(ids) if ids_named and ids in df.columns else None
            places = [place for place in range(df.shape[1]) if place != id_place]
        else:
            places = self._parse(columns)
        is_encoded = options.get("decode") is not None  # Then dtype is for the pixels.
        fields = self._fields_at(places, None if is_encoded else options.pop("dtype", None))
        super().__init__(Contents(fields, id_values, categories=categories), **options)

    def _fields_at(self, places: Tree, dtype: Any) -> Tree:
        def build(in_blocks: bool) -> Tree:
            fields = map_tree(partial(self._field_at, in_blocks=in_blocks), places)
            return map_tree(_converted, with_dtypes(fields, dtype))

        if dtype is not None:
            with suppress(ValueError):
                return build(in_blocks=True)
        # Column by column, a cast that fails names the column at fault.
        return build(in_blocks=dtype is None)

    def _is_name(self, given: Any) -> bool:
        if isinstance(given, tuple):
            labels = self._frame.columns
            return any(isinstance(label, tuple) and label == given for label in labels)
        return is_name(given)

    def _place(self, label: Any) -> int:
        labels = self._frame.columns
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

    def _column_at(self, place: int) -> Column:
        from easyloader.dataset.series import series_column

        return series_column(f"column {self._frame.columns[place]!r}", self._frame.iloc[:, place])

    def _field_at(self, places: int | list[int], in_blocks: bool) -> Column:
        from easyloader.dataset.series import block_view

        if isinstance(places, int):
            return self._column_at(places)
        if not in_blocks or (view := block_view(self._frame, places)) is None:
            return Stacked([self._column_at(place) for place in places])
        return Stacked([ArrayColumn(f"column {self._frame.columns[places[0]]!r}", view)])

    def _parse(self, spec: Any) -> Tree:
        """Where each field lies in the frame: at one place or, for a matrix, at a list of them."""
        if isinstance(spec, Mapping):
            if not spec:
                raise ValueError("an empty dict names no columns")
            return {key: self._parse(inner) for key, inner in spec.items()}
        if self._is_name(spec):
            return self._place(spec)
        if isinstance(spec, set | frozenset):
            raise TypeError("columns must be in an order, and a set has none; give a list")
        items = list(spec)
        if all(map(self._is_name, items)):
            return list(map(self._place, items))
        return tuple(self._parse(item) for item in items)

    def _named(self, name: Any) -> Column:
        frame = self._frame
        if name not in frame.columns and name in frame.index.names:
            values: Any = frame.index.get_level_values(name)
        else:
            values = frame.iloc[:, self._place(name)]
        return ArrayColumn(f"column {name!r}", as_array(values).copy())
