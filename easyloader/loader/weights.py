"""Sampling weights, which stay with their rows however the dataset is reordered."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from easyloader.columns.base import Array
from easyloader.dataset.base import EasyDataset
from easyloader.dataset.labels import codes_of, is_name, one_per_row, refuse_after_shuffle
from easyloader.dataset.table import Table
from easyloader.order.orders import Order


def _checked(values: Any) -> NDArray[np.float64]:
    try:
        weights = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"weights must be numbers: {error}") from None
    if weights.ndim != 1:
        raise ValueError(f"weights must be one number for each row, not of shape {weights.shape}")
    unusable = ~np.isfinite(weights) | (weights < 0)
    if unusable.any():
        raise ValueError(
            f"weights must be finite and not negative, but one is {weights[unusable][0]}"
        )
    return weights


class Weights:
    """The option ``weights``, or ``balance``, whose labels give each class the same total."""

    def __init__(
        self, option: Literal["weights", "balance"], given: Any, dataset: Any, table: Table
    ) -> None:
        self._option, self._dataset, self._name = option, dataset, None
        order = table.order
        if isinstance(dataset, EasyDataset) and dataset._is_name(given):
            self._name = given
        elif is_name(given):
            raise ValueError(f"this dataset has no column {given!r}; give {option} for each row")
        else:
            refuse_after_shuffle(table.is_shuffled, option)
            self._rows = order.sorted()
            self._values = one_per_row(given, len(order), option)[order.ranking().rows()]
        self._latest: tuple[Order, NDArray[np.float64]] | None = None
        self.totals(order)

    def totals(self, order: Order) -> NDArray[np.float64]:
        """Running totals over an order's rows, in source order."""
        if self._latest is None or self._latest[0] is not order:
            values = self._of(order.sorted())
            if self._option == "balance":
                classes = codes_of(values)
                values = 1 / np.bincount(classes)[classes]
            weights = _checked(values)
            if len(weights) and not weights.any():
                raise ValueError("weights must not all be zero")
            self._latest = order, np.cumsum(weights / (weights.max(initial=0) or 1))
        return self._latest[1]

    def _of(self, order: Order) -> Array:
        """The weight or label of each row of an order that is in source order."""
        if self._name is not None:
            return self._dataset._values(self._name, self._option, order)
        rows, known = order.rows(), self._rows.rows()
        if np.array_equal(rows, known):
            return self._values
        if not np.isin(rows, known).all():
            raise ValueError(
                f"the dataset now has rows that it lacked when {self._option} was given"
            )
        return self._values[known.searchsorted(rows)]
