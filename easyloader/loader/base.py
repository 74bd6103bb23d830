"""torch's DataLoader, with batches sliced wherever the dataset allows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Generic, Literal, TypeVar, cast

import torch
from torch.utils.data import DataLoader, DistributedSampler, Sampler, SequentialSampler

from easyloader.columns.base import Array
from easyloader.compat import lightning
from easyloader.compat.draws import Draws
from easyloader.compat.torch_datasets import table_of
from easyloader.compat.torch_private import keep_workers, kept_workers
from easyloader.dataset.base import EasyDataset
from easyloader.dataset.table import Table
from easyloader.errors import whole_number
from easyloader.loader import options
from easyloader.loader.cursor import Cursor
from easyloader.loader.explain import explain
from easyloader.loader.fingerprint import batches_differ, fingerprint, require_same, saved_ordering
from easyloader.loader.history import History
from easyloader.loader.loop import Loop
from easyloader.loader.ordering import OrderOptions
from easyloader.loader.progress import Progress
from easyloader.loader.samplers import (
    OwnSampler,
    Shielded,
    own_sampler,
    sampler_of,
    shard_predictions,
)
from easyloader.loader.sampling import Sampling
from easyloader.loader.stages.collate import Collation
from easyloader.loader.stages.deliver import Delivery
from easyloader.loader.stages.workers import Workers
from easyloader.loader.state import State
from easyloader.order.seeds import Seed, is_distributed, settle
from easyloader.signatures import redirects

Batch = TypeVar("Batch", covariant=True)
Value = TypeVar("Value")


class _assignable_property(Generic[Value]):
    """A property that gives way to an instance's own attribute of the same name.

    A subclass that was written for torch's loader may use our properties' names for its own ends.
    """

    def __init__(self, getter: Callable[[Any], Value]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, loader: Any, owner: type | None = None) -> Value:
        return cast(Value, self) if loader is None else self._getter(loader)


class EasyDataLoader(DataLoader[Batch]):
    """A ``torch.utils.data.DataLoader`` that slices whole batches.

    It slices any :class:`~easyloader.EasyDataset` and ``TensorDataset``, a dataset whose own
    ``__getitem__`` only indexes and applies exact steps to each row, and ``Subset``,
    ``ConcatDataset`` and ``StackDataset`` of those. Any other is indexed row by row. The arguments
    up to ``in_order`` are torch's, and with only those it gives torch's batches.

    Args:
        num_workers: The processes that run your code: ``sample_transform``, ``collate_fn``,
            ``transform`` or a dataset that is not sliced. Without any such code, none is started.
        shuffle_seed: Makes each epoch's order a function of this seed and the epoch alone. By
            default, the dataset's.
        shuffle_window: After grains are shuffled, shuffle rows within windows of this many. With
            ``grain_size="auto"``, the default is what the memory budget holds.
        return_ids: Yield ``(batch, ids)``.
        sample_transform: Called on each sample, which holds tensors unless ``output="numpy"``. The
            results are collated as torch would collate them.
        transform: Called once on each batch, before it moves to ``device``.
        pad_value: Pad each ragged field with this, giving :class:`Padded`.
        sparse: Give fields that are stored as sparse rows as CSR tensors, not dense ones.
        weights: A column's name or a weight for each row, by which rows are drawn with replacement.
        balance: A column's name or a label for each row. Rows are drawn as for ``weights``, with
            every class equally likely.
        epoch_size: The rows in an epoch, over all ranks; by default ``len(dataset)``. Without
            ``weights`` or ``balance`` it needs ``shuffle=True``, and the rows are distinct.
        device: Where batches arrive. IDs stay on the CPU.
        output: ``"numpy"`` yields arrays.
        distributed: Give each rank of ``torch.distributed`` its own whole grains.
        rank: With ``world_size``, shard without ``torch.distributed``.
        world_size: The number of ranks.
        even_batches: When sharding, repeat rows so that all ranks take the same number of steps.
            False gives each row exactly once.
        vectorize: False leaves a dataset's own ``__getitem__`` to be called row by row.
    """

    @redirects(EasyDataset.__init__, "is an option of the dataset, so give it when building that")
    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        shuffle_seed: Seed | None = None,
        shuffle_window: int | None = None,
        return_ids: bool = False,
        sample_transform: Callable[[Any], Any] | None = None,
        transform: Callable[[Any], Any] | None = None,
        pad_value: complex | None = None,
        sparse: bool = False,
        weights: Any = None,
        balance: Any = None,
        epoch_size: int | None = None,
        device: torch.device | str | int | None = None,
        output: Literal["torch", "numpy"] = "torch",
        distributed: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        even_batches: bool = True,
        vectorize: bool = True,
    ) -> None:
        self._given = SimpleNamespace(
            shuffle_seed=settle(shuffle_seed), shuffle_window=shuffle_window, weights=weights,
            balance=balance, epoch_size=epoch_size, sample_transform=sample_transform,
            transform=transform, return_ids=return_ids, pad_value=pad_value, sparse=sparse,
            device=None if device is None else torch.device(device), output=output,
            distributed=distributed or rank is not None or world_size is not None, rank=rank,
            world_size=world_size, even_batches=even_batches, vectorize=vectorize,
        )  # fmt: skip
        # Lightning rebuilds a loader from its attributes, so each option is one under its own name.
        for name, value in vars(self._given).items():
            if not hasattr(self, name):
                setattr(self, name, value)
        self._history = History()
        table, original = table_of(dataset), lightning.loader_being_rebuilt()
        options.check(self._options, table)
        if isinstance(original, EasyDataLoader) and original.dataset is dataset:
            sampler = self._take_over_from(original, sampler)
        else:
            self._order: OrderOptions = options.order_options(
                self._options, dataset, table, bool(shuffle)
            )
        is_ours = sampler is None and batch_sampler is None and self._needs_own_sampler(table)
        if is_ours:
            sampler, shuffle = own_sampler(dataset, self._order, generator, batch_size), None
        shard_predictions(batch_sampler)
        with lightning.unrecorded(self):
            super().__init__(
                dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn,
                pin_memory, drop_last, timeout, worker_init_fn, multiprocessing_context, generator,
                prefetch_factor=prefetch_factor, persistent_workers=persistent_workers,
                pin_memory_device=pin_memory_device, in_order=in_order,
            )  # fmt: skip
        self._progress = Progress(sampler_of(self))
        #: The sampler's ``foreign_loops`` when this loader's latest loop began.
        self._foreign_loops = 0
        if table is not None:
            options.check_sampler(self, Sampling.of(self, table, self._order))
            if is_ours and self.batch_sampler is not None and not self._order.are_torchs(table):
                lightning.set_sampler(self.batch_sampler, Shielded(sampler_of(self)))
        self._set_collate_fn(table)

    @property
    def _options(self) -> Any:
        """An object whose attributes are the options that torch's loader lacks.

        For our own classes that is the loader, so assigning to an option takes effect. A user's
        subclass may use those names for other things, so it gets the constructor's values.
        """
        return self if type(self).__module__.startswith("easyloader.") else self._given

    def _take_over_from(self, original: "EasyDataLoader[Any]", sampler: Any) -> Any:
        """Set this loader up as the copy that Lightning runs in place of the original.

        The two share one history, so that ``original.ids`` follows the copy's loops. Returns the
        sampler to use, or None for one of our own.
        """
        self._order, original._history = original._order, self._history
        if type(sampler) is SequentialSampler and isinstance(original.sampler, OwnSampler):
            # overfit_batches wants the same batches in every epoch.
            self._order = replace(self._order, shuffle=False, weights=None, epoch_size=None)
            return None
        if type(sampler) is DistributedSampler and self._order.shuffle:
            sampler.shuffle = True  # Lightning cannot tell that from a shielded sampler.
        return sampler

    def _needs_own_sampler(self, table: Table | None) -> bool:
        """Whether torch's default samplers will not do, given the dataset and the options."""
        if table is None:
            return False
        has_options = options.given_order_options(self._options) or self._options.return_ids
        return bool(table.is_sliced or table.resources or has_options)

    def _set_collate_fn(self, table: Table | None) -> None:
        """Check how batches will be collated, and put that in ``collate_fn`` if it is not torch's.

        Accelerate keeps only a loader's dataset, batch sampler and ``collate_fn``, so options such
        as ``transform`` have to travel in the last of those.
        """
        collation = options.collation_of(self)
        if table is not None:
            is_checkable = table.is_sliced or collation.pad_value is not None or collation.sparse
            if is_checkable and (sampling := self._sampling()) is not None:
                collation.check(sampling.table)
            collation = replace(collation, trusts_blocks=table.is_sliced and collation.batched)
        is_plain = collation == Collation(collation.collate_fn, batched=collation.batched)
        if not is_plain or (table and table.resources and collation.collate_fn is None):
            self.collate_fn = collation

    def _table(self, indices: Any = ()) -> Table | None:
        return table_of(self.dataset, options.needs_of(self, indices))

    def _sampling(self, table: Table | None = None) -> Sampling | None:
        table = table or self._table()
        return None if table is None else Sampling.of(self, table, self._order)

    def _bare_sampling(self) -> Sampling | None:
        """Enough to count and compare rows, without looking into a dataset's own code."""
        return self._sampling(table_of(self.dataset))

    def __len__(self) -> int:
        sampler = sampler_of(self)
        shards = type(sampler) is DistributedSampler or (
            self._options.distributed and sampler is not None
        )
        sampling = self._bare_sampling() if shards else None
        return super().__len__() if sampling is None else len(sampling)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        sampling = self._sampling()
        if sampling is None or (not self.in_order and not self._needs_own_sampler(sampling.table)):
            self._progress.pending = None
            if isinstance(kept_workers(self), Workers):
                keep_workers(self, None)
            delivery = Delivery.of(self._options.device, pin=False)
            return super().__iter__() if delivery is None else map(delivery, super().__iter__())
        if self.timeout and not self.num_workers:
            raise AssertionError("timeout needs num_workers above 0")  # The type that torch raises.
        if self.num_workers and not self.prefetch_factor:
            raise AssertionError("prefetch_factor must be above 0 when there are workers")
        self._foreign_loops = getattr(sampling.sampler, "foreign_loops", 0)
        return Loop(self, Cursor(self, sampling, self._progress), options.collation_of(self))

    @_assignable_property
    def is_sliced(self) -> bool:
        """Whether the next loop reads whole batches, and not row by row."""
        sampling = self._sampling()
        return sampling is not None and sampling.table.is_sliced

    def explain(self) -> str:
        """How each field is read or, if the loader does not slice, why not and what would help."""
        sampling = self._sampling()
        return explain(None if sampling is None else sampling.table, options.collation_of(self))

    def _latest_rows(self) -> tuple[Table, Array]:
        """The source rows of the latest loop, or of the dataset if there has been no loop."""
        cursor, sampler = self._history.current(), sampler_of(self)
        # Whether another loader, such as Accelerate's, has taken the sampler or looped over it.
        is_lent = sampler is not self._progress.sampler or (
            getattr(sampler, "foreign_loops", 0) != self._foreign_loops
        )
        if cursor is not None and (not is_lent or cursor.ordering is None):
            epoch = cursor.begin()
            return epoch.table, epoch.all_rows()
        sampling = self._bare_sampling()
        if sampling is None:
            raise AttributeError("torch reads this dataset, so its rows are not tracked")
        is_in_order = isinstance(sampler, SequentialSampler) and not (is_lent and is_distributed())
        if not is_in_order and (is_lent or not isinstance(sampler, OwnSampler)):
            raise AttributeError(
                "this loader has not run the latest loop itself, so it does not know that loop's "
                "order; pass return_ids=True to get the IDs with each batch"
            )
        return sampling.table, sampling.table.order.rows()

    @_assignable_property
    def index(self) -> Array:
        """The latest loop's source positions, in delivery order; at first, the dataset's."""
        return _read_only(self._latest_rows()[1])

    @_assignable_property
    def ids(self) -> Array:
        """The IDs of the latest loop's rows, in delivery order; at first, the dataset's."""
        table, rows = self._latest_rows()
        return _read_only(table.ids.take(rows))

    def set_epoch(self, epoch: int) -> None:
        """Pick the next loop's epoch. Without this, each loop moves on by one."""
        epoch = whole_number("epoch", epoch, minimum=0)
        if (cursor := self._history.current()) is not None:
            cursor.settle()
        self._progress.set_epoch(epoch)
        if cursor is not None:
            cursor.place.is_over = True

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, as small, plain data."""
        lightning.recount_epochs()
        progress, cursor = self._progress, self._history.current()
        if progress.pending is not None:
            return progress.pending.to_dict()
        if cursor is not None and not cursor.place.is_over:
            return cursor.state().to_dict()
        sampling = self._bare_sampling()
        facts = {} if sampling is None else fingerprint(sampling, sampling.ordering)
        return replace(progress.state_between_loops(), loader=facts).to_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Have the next loop resume from a state, without reading the batches before it.

        The batch size and the number of ranks may differ from those of the run that saved it.
        """
        state, sampling = State.from_dict(state_dict), self._bare_sampling()
        if sampling is not None:
            facts = require_same(state.loader, sampling, has_begun=state.draws is not None)
            ordering = saved_ordering(state.loader, sampling.ordering)
            if (
                ordering is not None
                and state.draws is not None
                and batches_differ(state.loader, facts)
            ):
                # The rest of the epoch now has another number of batches.
                rest, _ = sampling.planned(ordering, state.epoch, Draws(state.draws), state)
                lightning.recount_batches(len(sampling), rest.count - state.batch)
                state = replace(state, spent=rest.count == state.batch)
        self._history.forget()
        self._progress.load(state)


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
