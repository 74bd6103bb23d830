"""The ``categories`` option: columns of labels, given as int64 codes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Array, Column
from easyloader.columns.codes import Codebook, Recoding, encoded, sorted_labels
from easyloader.columns.converted import cast
from easyloader.columns.piecewise import Piecewise
from easyloader.dataset.arguments import is_a
from easyloader.dataset.labels import single_column
from easyloader.errors import listing
from easyloader.tree import Tree

if TYPE_CHECKING:
    import pandas as pd

_STEP_BYTES = 1 << 24


class Categories:
    """Applies the option column by column, and collects the labels for ``dataset.categories``.

    Args:
        option: The user's dict, or None.
        blank_is_missing: Whether the source stores missing text as ``""``.
    """

    def __init__(self, option: Any, *, blank_is_missing: bool = False) -> None:
        if option is not None and not isinstance(option, Mapping):
            raise TypeError(
                "categories must be a dict from a column or key to its labels, or to True, not "
                f"{option!r:.80}"
            )
        self.asked: dict[Any, Any] = dict(option or {})
        self._blank_is_missing = blank_is_missing
        self._respelt: set[Any] = set()
        self.labels: dict[Any, pd.Index[Any]] = {}

    def require_known(self, names: Any, coded_in_source: Iterable[Any] = ()) -> None:
        """Refuse labels that were given under a name that is not among ``names``.

        An entry of another dataset's ``.categories`` may name a column that this one lacks, but not
        while a column here keeps the source's own codes, since the labels may be meant for it.
        Such columns are those that ``apply`` has seen, and any in ``coded_in_source``.
        """
        unlabelled = [name for name in (*self.labels, *coded_in_source) if name not in self.asked]
        for name, given in self.asked.items():
            if name in names or name in self._respelt:
                continue
            if not _is_from_a_dataset(name, given):
                there = listing(dict.fromkeys(names))
                raise ValueError(f"categories names {name!r}, but there are {there}")
            if unlabelled:
                raise ValueError(
                    f"categories has labels for {name!r}, which this dataset lacks, and none for "
                    f"{listing(unlabelled)}, whose codes could then mean other labels; give the "
                    f"labels under the name that is used here, or leave {name!r} out"
                )

    def respell(self, name: Any, means_it: Callable[[Any], bool]) -> None:
        """If the option has an entry whose key ``means_it``, apply that entry to ``name``."""
        if name in self.asked:
            return
        for spelling in filter(means_it, list(self.asked)):
            self.asked[name] = self.asked[spelling]
            self._respelt.add(spelling)
            return

    def apply(self, name: Any, field: Tree, own: list[Any] | None = None) -> Tree:
        """The field as codes if the option names it, and otherwise unchanged.

        If the source stores the field as codes already, ``own`` has the labels that they stand for.
        """
        if name not in self.asked:
            if own is not None:
                self.labels[name] = _index(name, own)
            return field
        column = single_column(field, name)
        labels = self._labels(name, lambda: self._distinct_values(column) if own is None else own)
        self.labels[name] = _index(name, labels)
        codebook = Codebook(column.name, labels, self._blank_is_missing and own is None)
        if own is not None:
            return Piecewise(column, [len(column)], [Recoding(own, codebook)])
        codes = encoded(column, codebook)
        if column.spec.shape or column.spec.nests:
            return codes
        # A code for each row takes little room, and spares every batch a loop over its labels.
        narrow = np.min_scalar_type(-len(labels) - 1)
        held = np.concatenate([block.astype(narrow) for block in _blocks(codes)])
        return cast(ArrayColumn(column.name, held), np.dtype(np.int64))

    def _labels(self, name: Any, values: Callable[[], list[Any]]) -> list[Any]:
        """The labels that the option gives or, for True, the column's ``values``, sorted."""
        given = self.asked[name]
        if given is True:
            return sorted_labels(values())
        if isinstance(given, str | bytes | set | frozenset | Mapping) or not np.iterable(given):
            raise TypeError(
                f"categories must give {name!r} True or a list of labels, in the order of their "
                f"codes, not {given!r:.80}"
            )
        return given.tolist() if hasattr(given, "tolist") else list(given)

    def _distinct_values(self, column: Column) -> list[Any]:
        found: set[Any] = set()
        for block in _blocks(column):
            for values in block.ravel() if column.spec.nests else [block]:
                distinct = np.unique(values) if values.dtype.kind in "biuf" else values.ravel()
                found.update(distinct.tolist())
        return list(found - {""} if self._blank_is_missing else found)


def _blocks(column: Column) -> Iterator[Array]:
    step = max(1, _STEP_BYTES // column.row_bytes)
    for start in range(0, max(len(column), 1), step):
        yield column.take(np.arange(start, min(start + step, len(column))))


def _is_from_a_dataset(name: Any, labels: Any) -> bool:
    """Each entry of a dataset's ``.categories`` is an index that is named after its column."""
    return is_a(labels, "pandas", "Index") and labels.name == name


def _index(name: Any, labels: list[Any]) -> "pd.Index[Any]":
    import pandas as pd  # Imported late, because it is slow to import.

    # Left to itself, pandas would make NaN of None, and refuse text that is not UTF-8.
    is_plain = len(set(map(type, labels))) == 1 and not isinstance(labels[0], str | None)
    return pd.Index(labels, dtype=None if is_plain else object, name=name, tupleize_cols=False)
