"""Handing a schedule to torch's own machinery, to run the user's Python in its processes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from easyloader.dataset.table import Table
from easyloader.loader.collation import Collation
from easyloader.loader.parcels import Parcel
from easyloader.loader.schedules import END, Schedule
from easyloader.order.grid import Ints
from easyloader.order.orders import Whole


class _Reader(Dataset[Any]):
    """Gives the batch of some source rows, which stay right however the dataset is reordered."""

    def __init__(self, dataset: Any, table: Table, collation: Collation) -> None:
        self.dataset, self._collation = dataset, collation
        self._table = replace(table, order=Whole(0))

    def __getitem__(self, rows: Ints) -> Any:
        return self._collation.whole(self._table, self._table.take(rows), len(rows))


def _finished(collate: Callable[[Any], Any] | None, in_worker: bool, data: Any) -> Any:
    batch = data if collate is None else collate(data)
    return Parcel(batch) if in_worker else batch


def _start_worker(worker_init_fn: Callable[[int], None] | None, worker: int) -> None:
    info = get_worker_info()
    assert info is not None
    if isinstance(info.dataset, _Reader):  # The user's code expects the user's dataset.
        object.__setattr__(info, "dataset", info.dataset.dataset)
    if worker_init_fn is not None:
        worker_init_fn(worker)


class _Feed:
    """A sampler that yields whatever it was last given."""

    items: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.items


class Workers:
    """A torch loader that reads what a schedule says, in order."""

    def __init__(self, loader: Any, table: Table, collation: Collation, persistent: bool) -> None:
        self._feed, self._sliced, self._frozen = _Feed(), table.fields is not None, table.frozen
        self._user_code = collation.collate_fn, collation.transform, table.process
        #: The loop that it is working for.
        self.client: object = None
        batches: dict[str, Any] = {"sampler": self._feed, "batch_size": None}
        if loader.batch_sampler is not None and not self._sliced:
            batches = {"batch_sampler": self._feed}
        collate = None if self._sliced else collation.collate
        self._loader = DataLoader(
            _Reader(loader.dataset, table, collation) if self._sliced else loader.dataset,
            collate_fn=partial(_finished, collate, loader.num_workers > 0),
            worker_init_fn=partial(_start_worker, loader.worker_init_fn),
            num_workers=loader.num_workers,
            pin_memory=loader.pin_memory,
            timeout=loader.timeout,
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=loader.prefetch_factor,
            persistent_workers=persistent,
            **batches,
        )
        for resources in table.resources:
            resources.held.add(self)

    def close(self) -> None:
        """Stop persistent workers, which hold files open."""
        if self._loader.persistent_workers:
            self._loader._iterator = self.client = None

    def can_serve(self, table: Table, collation: Collation) -> bool:
        """Whether the workers' copies of the code, and of the orders, are still the loader's."""
        return (
            self._user_code == (collation.collate_fn, collation.transform, table.process)
            and len(table.frozen) == len(self._frozen)
            and all(
                mine is theirs or np.array_equal(mine.rows(), theirs.rows())
                for mine, theirs in zip(self._frozen, table.frozen, strict=True)
            )
        )

    def batches(self, schedule: Schedule, first: int, seeds: torch.Generator) -> Iterator[Any]:
        self._feed.items = _until_end(
            map(schedule.rows if self._sliced else schedule.indices, count(first))
        )
        self._loader.generator = seeds
        return iter(self._loader)


def _until_end(items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        if item is END:
            return
        yield item
