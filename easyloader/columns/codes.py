"""Labels as int64 codes. Code ``i`` stands for label ``i``, and -1 for a missing value."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from easyloader.columns.base import Array, Column, Spec
from easyloader.columns.converted import Elementwise, convert_values
from easyloader.errors import listing

MISSING, _UNKNOWN = -1, -2
_INT64 = np.dtype(np.int64)
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?")


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas' own.


def sorted_labels(values: Iterable[Any]) -> list[Any]:
    """The distinct values that are not missing, with numbers ahead of any text."""
    distinct = [value for value in dict.fromkeys(values) if not is_missing(value)]
    try:
        return sorted(distinct, key=lambda value: (isinstance(value, str), value))
    except TypeError:
        return sorted(distinct, key=repr)


def _as_text(label: Any) -> str:
    """One spelling for 1, 1.0 and "1.0", and one for True and "true"."""
    if isinstance(label, str) and (match := _DECIMAL.fullmatch(label)):
        label = float(label) if match[2] else int(label)
    text = str(int(label) if isinstance(label, float) and label.is_integer() else label)
    return text.lower() if text.lower() in ("true", "false") else text


def _spelled_as(own: Sequence[Any], labels: Sequence[Any]) -> list[Any]:
    """``own``, with 1 changed to "1", or the reverse, where ``labels`` has only the other form.

    Whether a file stores a label as a number or as text depends on its other labels, so two files
    can differ in this and still mean the same.
    """
    known = set(labels)
    if known.issuperset(own):
        return list(own)
    by_text = {
        (_as_text(one), isinstance(one, str)): one
        for one in labels
        if isinstance(one, str | int | float) and not is_missing(one)
    }

    def spelled(label: Any) -> Any:
        if label in known or not isinstance(label, str | int | float) or is_missing(label):
            return label
        if str(label) in known:
            return str(label)
        return by_text.get((_as_text(label), not isinstance(label, str)), label)

    return list(map(spelled, own))


def united(label_lists: Sequence[list[Any]]) -> list[Any]:
    """One list of labels for several files.

    It is a file's own list if that has every label, and otherwise all the labels, sorted. If some
    are numbers and some are text, all become text.
    """
    distinct = dict.fromkeys(label for labels in label_lists for label in labels)
    texts = [label for label in distinct if isinstance(label, str)]
    numbers = [label for label in distinct if isinstance(label, int | float)]
    if texts and numbers:
        as_text = {
            number: twin if isinstance(twin, str) or is_missing(twin) else _as_text(number)
            for number, twin in zip(numbers, _spelled_as(numbers, texts), strict=True)
        }
        label_lists = [[as_text.get(label, label) for label in labels] for labels in label_lists]
    every = sorted_labels(label for labels in label_lists for label in labels)
    return next((labels for labels in label_lists if len(labels) == len(every)), every)


class Codebook:
    """Looks up the codes of labels.

    If the labels hold None, its code is also given to every missing or unknown value.
    """

    def __init__(self, name: str, labels: Sequence[Any], blank_is_missing: bool = False) -> None:
        self.name, self.labels = name, labels
        self._codes = {None if is_missing(one) else one: code for code, one in enumerate(labels)}
        if len(self._codes) < len(labels):
            raise ValueError(f"the labels of {name} repeat: {listing(labels)}")
        self._unknown = self._codes.get(None, _UNKNOWN)
        self._codes.setdefault(None, MISSING)
        if blank_is_missing:
            self._codes.setdefault("", self._codes[None])

    def look_up(self, values: Sequence[Any]) -> Array:
        """The code of each value, or ``_UNKNOWN`` where it has none."""
        codes = self._codes
        try:
            found = np.array([codes.get(value, _UNKNOWN) for value in values], _INT64)
        except TypeError as error:
            raise ValueError(f"the values of {self.name} cannot be labels: {error}") from None
        for place in np.flatnonzero(found == _UNKNOWN).tolist():
            found[place] = codes[None] if is_missing(values[place]) else self._unknown
        return found

    def refusal(self, value: Any) -> ValueError:
        return ValueError(
            f"{self.name} holds {value!r}, which is not among its categories: "
            f"{listing(self.labels)}; add None to them for a code that stands for any other value"
        )

    def encode(self, block: Array) -> Array:
        values, places = block.ravel(), None
        if values.dtype.kind in "biuf":
            values, places = np.unique(values, return_inverse=True)
        listed = values.tolist()
        codes = self.look_up(listed)
        if (codes < MISSING).any():
            raise self.refusal(listed[codes.argmin()])
        return (codes if places is None else codes[places]).reshape(block.shape)


class Recoding:
    """Translates the codes that a file stores, which stand for ``labels``, into a codebook's."""

    dtype = _INT64

    def __init__(self, labels: Sequence[Any], codebook: Codebook) -> None:
        self._labels, self._codebook = labels, codebook
        # None comes last, so that -1 finds the code for a missing value.
        self._table = codebook.look_up([*_spelled_as(labels, codebook.labels), None])

    def __call__(self, stored: Array, out: Array) -> None:
        if not stored.size:
            return
        low, high = stored.min(), stored.max()
        if low < MISSING or high >= len(self._labels):
            raise ValueError(
                f"{self._codebook.name} holds the code {low if low < MISSING else high}, but has "
                f"{len(self._labels)} labels"
            )
        out[...] = self._table[stored]
        if out.min() < MISSING:
            raise self._codebook.refusal(self._labels[stored.flat[out.argmin()]])


def encoded(column: Column, codebook: Codebook) -> Column:
    """The code of each of a column's values."""
    if column.spec.nests:
        return convert_values(column, codebook.encode, _INT64)
    return Elementwise(column, codebook.encode, Spec.plain(_INT64, column.spec.shape))
