"""Sampling weights, which stay with their rows however the dataset is reordered."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from easyloader.dataset.base import EasyDataset
from easyloader.dataset.labels import is_name, one_per_row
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
    def __init__(self, given: Any, dataset: Any, order: Order) -> None:
        easy = isinstance(dataset, EasyDataset)
        self._dataset, self._name = dataset, None
        if easy and dataset._is_name(given):
            self._name = given
        elif is_name(given):
            raise ValueError(f"this dataset has no column {given!r}; give a weight for each row")
        else:
            self._rows = order.sorted()
            self._values = _checked(one_per_row(given, len(order), "weights"))[
                order.ranking().rows()
            ]
        self._latest: tuple[Order, NDArray[np.float64]] | None = None
        self.totals(order)

    def totals(self, order: Order) -> NDArray[np.float64]:
        """Running totals over an order's rows, in source order."""
        if self._latest is None or self._latest[0] is not order:
            weights = self._of(order.sorted())
            if len(weights) and not weights.any():
                raise ValueError("weights must not all be zero")
            self._latest = order, np.cumsum(weights / (weights.max(initial=0) or 1))
        return self._latest[1]

    def _of(self, order: Order) -> NDArray[np.float64]:
        if self._name is not None:
            return _checked(self._dataset._values(self._name, "weights", order))
        rows, known = order.rows(), self._rows.rows()
        if np.array_equal(rows, known):
            return self._values
        if not np.isin(rows, known).all():
            raise ValueError("the dataset now has rows that it lacked when weights were given")
        return self._values[known.searchsorted(rows)]
