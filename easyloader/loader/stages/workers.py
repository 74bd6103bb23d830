"""Running the user's code in torch's worker processes.

The workers are those of a private torch loader, so their seeds, their order, ``worker_init_fn`` and
``get_worker_info()`` are torch's. Its sampler is a feed that this process fills. For a sliced
dataset the feed gives each batch's blocks, already read, so workers never touch a file or a cache.
For any other it gives indices, and the workers read as they would under torch.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, repeat
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from easyloader.compat.torch_private import keep_workers, set_workers_dataset
from easyloader.dataset.table import Table
from easyloader.loader.stages.collate import Collation, Layout
from easyloader.loader.stages.messages import Message, Slots
from easyloader.loader.stages.read import Failed
from easyloader.tree import map_tree

#: A slot has room for bytes that come back as float32, unless that would be more than this.
_ROOMY_SLOT_BYTES = 1 << 22


class _Mapper(Dataset[Any]):
    """In a worker, makes a batch of the blocks that it is indexed with."""

    def __init__(self, dataset: Any, layout: Layout, collation: Collation, slots: Slots) -> None:
        self.dataset, self._layout, self._collation, self._slots = dataset, layout, collation, slots

    def __getitem__(self, message: tuple[int, Any]) -> Message:
        slot, item = message
        if item is not None:
            item = self._collation.of_item(self._layout, item)
        return Message(item, self._slots, slot)


def _unchanged(message: Any) -> Any:
    return message


def _collated(collation: Collation, slots: Slots, samples: Any) -> Message:
    return Message(collation.of_samples(samples), slots, 0)


def _start_worker(worker_init_fn: Callable[[int], None] | None, worker: int) -> None:
    info = get_worker_info()
    if info is not None and isinstance(info.dataset, _Mapper):
        set_workers_dataset(info.dataset.dataset)  # The user's code expects the user's dataset.
    if worker_init_fn is not None:
        worker_init_fn(worker)


class _Feed:
    """A sampler that yields whatever it was last given."""

    items: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return map(next, repeat(self.items))


def _copied_to_workers(table: Table, collation: Collation) -> Any:
    """What workers are given as they start. If it changes, persistent ones must be replaced."""
    shapes = map_tree(str, collation.layout(table).specs) if table.is_sliced else None
    return collation, table.process, shapes


class Workers:
    """One set of worker processes, which may persist from loop to loop."""

    def __init__(
        self,
        loader: Any,
        table: Table,
        collation: Collation,
        batch_size: int,
        persistent: bool,
        pins: bool,
    ) -> None:
        self._copied, self._orders = _copied_to_workers(table, collation), table.copied_orders
        self._feed, self._is_sliced = _Feed(), table.is_sliced
        #: The cursor of the loop that the workers are serving.
        self.client: object = None
        # torch sends the next batch just before it hands over a reply, so one more slot is needed.
        count = loader.num_workers * loader.prefetch_factor + 1
        batch_bytes = batch_size * sum(one.row_bytes for one in table.columns if table.is_sliced)
        self._slots = Slots(count, max(batch_bytes, min(4 * batch_bytes, _ROOMY_SLOT_BYTES)))
        dataset, collate = loader.dataset, partial(_collated, collation, self._slots)
        batches: dict[str, Any] = {"sampler": self._feed, "batch_size": None}
        if table.is_sliced:
            dataset = _Mapper(dataset, collation.layout(table), collation, self._slots)
        elif collation.batched:
            batches = {"batch_sampler": self._feed}
        self._loader = DataLoader(
            dataset,
            collate_fn=_unchanged if table.is_sliced else collate,
            worker_init_fn=partial(_start_worker, loader.worker_init_fn),
            num_workers=loader.num_workers,
            pin_memory=pins,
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
            keep_workers(self._loader, None)
            self.client = None

    def works_for(self, client: object) -> bool:
        return self.client is client

    def can_serve(self, table: Table, collation: Collation) -> bool:
        """Whether the workers' copies of the code, and of the dataset's order, are still right."""
        return (
            self._copied == _copied_to_workers(table, collation)
            and len(table.copied_orders) == len(self._orders)
            and all(
                mine is theirs or np.array_equal(mine.rows(), theirs.rows())
                for mine, theirs in zip(self._orders, table.copied_orders, strict=True)
            )
        )

    def batches(self, items: Iterator[Any], seeds: torch.Generator) -> Iterator[Any]:
        """The batch of each item, in order. A ``Failed`` item comes back in its turn."""
        failures: deque[Failed | None] = deque()
        self._feed.items, self._loader.generator = items, seeds
        if self._is_sliced:
            items = _messages(items, self._slots, failures)
            # A proxy, so that workers that persist do not keep the reader of a loop that was left.
            self._feed.items = weakref.proxy(items)
        return _Replies(iter(self._loader), items, failures)


def _messages(
    items: Iterator[Any], slots: Slots, failures: deque[Failed | None]
) -> Iterator[Message]:
    """A message for each item.

    Raising here would stop torch's loader. So an item that failed is sent as None, and its error is
    kept in ``failures`` until the loop reaches that batch.
    """
    for item, slot in zip(items, cycle(range(slots.count))):
        failure = item if type(item) is Failed else None
        try:
            message = Message((slot, None if failure else item), slots, slot)
        except Exception as error:
            message, failure = Message((slot, None), slots, slot), Failed(error)
        failures.append(failure)
        yield message


class _Replies:
    """What workers send back. Unlike a generator, it can go on after raising a worker's error."""

    def __init__(
        self, replies: Iterator[Any], messages: Iterator[Any], failures: deque[Failed | None]
    ) -> None:
        self._replies, self._messages, self._failures = replies, messages, failures

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        failure = self._failures.popleft() if self._failures else None
        reply = next(self._replies)
        return failure or reply
